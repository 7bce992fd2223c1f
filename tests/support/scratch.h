/* Temporary folders and files for cmocka tests. Whatever goes wrong here fails the running test. */
#pragma once

#include <stddef.h>

struct scratch;

struct scratch *scratch_new(void);
/* Removes the folder and all in it. */
void scratch_free(struct scratch *scratch);
/* The same two as cmocka fixtures, with the scratch folder in `*state`. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

/* The paths that these return live as long as the scratch folder. */
const char *scratch_root(const struct scratch *scratch);
const char *scratch_path(struct scratch *scratch, const char *name);
/* Creates or replaces a file, and the folders that lead to it. */
const char *scratch_write(struct scratch *scratch, const char *name, const void *bytes,
                          size_t length);
const char *scratch_write_text(struct scratch *scratch, const char *name, const char *text);
/* A safetensors file with this JSON header and data, neither of them checked. */
const char *scratch_write_safetensors(struct scratch *scratch, const char *name, const char *header,
                                      const void *data, size_t length);
