/* Memory for weights, activations and the cache: zeroed, in huge pages where the system allows,
 * resident only once touched, and released all at once. A zeroed object is ready. */
#pragma once

#include <stddef.h>

struct memory {
    struct mapping *mappings;
    char *next; /* the unused end of the newest mapping */
    size_t left;
};

/* Aligned to a cache line. NULL when memory runs out. */
void *memory_take(struct memory *memory, size_t bytes);
/* Gives the system back what it can of a range whose contents no longer matter. */
void memory_forget(void *start, size_t bytes);
void memory_release(struct memory *memory);
