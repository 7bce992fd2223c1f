/* What a checkpoint says about generating: its sampling defaults and its end tokens. */
#pragma once

#include "lib/settings/settings.h"
#include "lib/text/tokenizer.h"

/* Applies generation_config.json to the settings, refusing keys that met cannot follow, and adds
 * its end tokens, or else those of `config` (config.json), to `end_tokens`. */
bool generation_config_read(struct source *source, const cJSON *config, struct settings *settings,
                            struct token_list *end_tokens, struct error *err);
