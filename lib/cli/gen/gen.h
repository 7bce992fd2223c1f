/* What met-gen does with one prompt. Each works on a local model, or on the server if one is named.
 */
#pragma once

#include "lib/cli/cli.h"

cli_body gen_answer;                   /* answer.c */
cli_body gen_tokenize, gen_detokenize; /* convert.c */
