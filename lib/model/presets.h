/* The schemes that met writes, and the compressed-tensors config that declares each. */
#pragma once

#include "lib/base/json.h"
#include "lib/model/description.h"

struct preset {
    const char *name;   /* as --scheme spells it */
    const char *layout; /* compressed-tensors' name for the tensors' arrangement */
    enum format format; /* of the codes */
    int group;          /* inputs per scale at most; 0: the whole row */
    int least_group;    /* `group` may be halved down to this */
    int block_rows;     /* outputs per scale */
    bool rounds_inputs; /* to `format`, with a scale per group */
};

/* NULL if there is none of that name. */
const struct preset *preset_find(const char *name);

/* NVFP4 keeps its scales in FP8, under one FP32 scale for a whole matrix or input. */
static inline bool preset_has_global_scale(const struct preset *preset) {
    return preset->format == FORMAT_FP4;
}

enum { NO_GROUP_FITS = -1 };

/* The largest of the preset's groups that divides `width`, or NO_GROUP_FITS. */
int preset_group_for(const struct preset *preset, int width);
/* The largest that divides the input width of every projection, or NO_GROUP_FITS. */
int preset_default_group(const struct preset *preset, const struct description *d);

/* The value of `quantization_config`. Every linear module that is left as it is must be among the
 * `ignored`, which end with NULL; the head always is. NULL when memory runs out. */
cJSON *preset_config(const struct preset *preset, int group, const char *const *ignored);
