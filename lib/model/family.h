/* A family turns config.json into a description, and names the tensors. It holds no maths. */
#pragma once

#include "lib/model/description.h"

/* A module's tensors are NAME.weight and NAME.bias. */
enum module {
    MODULE_EMBEDDING,
    MODULE_FINAL_NORM,
    MODULE_HEAD,
    /* These stand under "layers.N." */
    MODULE_MIXER_NORM,
    MODULE_MIXER_POST_NORM,
    MODULE_Q,
    MODULE_K,
    MODULE_V,
    MODULE_QKV, /* a family that names this stores the three above as one */
    MODULE_Q_NORM,
    MODULE_K_NORM,
    MODULE_OUT,
    MODULE_FFN_NORM,
    MODULE_FFN_POST_NORM,
    MODULE_GATE,
    MODULE_UP,
    MODULE_GATE_UP, /* likewise, the two above */
    MODULE_DOWN,
    MODULE_COUNT
};

/* What stands before the names of the head and of all other modules. */
struct layout {
    const char *trunk, *head;
};

struct family {
    const char *model_type;
    const char *nested;   /* the key under which a multimodal config holds the text model's */
    const char *defaults; /* a JSON object: transformers' values for absent keys */
    void (*describe)(const struct config *config, struct description *description);

    struct layout layouts[2];        /* in the order tried; with none, Llama's */
    const char *names[MODULE_COUNT]; /* those that differ from Llama's */
    const char *unused[4];           /* prefixes of tensors that text does not need */
};

/* Finds the family of a parsed config.json and fills the zeroed `description`. */
bool family_describe(const cJSON *config, struct description *description, struct error *err);

/* NULL if the family has no such module. */
const char *family_module_name(const struct family *family, enum module module);

enum { MODULE_PATH_SIZE = 112 };
/* The module's whole name. A negative `layer` is for the modules outside the layers. */
void family_module_path(const struct family *family, struct layout layout, int layer,
                        enum module module, char path[MODULE_PATH_SIZE]);
