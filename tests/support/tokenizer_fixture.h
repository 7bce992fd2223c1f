/* Small tokenizers and prompts for cmocka tests. Whatever goes wrong here fails the running test.
 * JSON is written with ` in place of the double quote. */
#pragma once

#include "lib/text/tokenizer.h"

/* NULL, with the reason, if the file is refused. */
struct tokenizer *tokenizer_fixture_try(const char *json, struct error *err);
struct tokenizer *tokenizer_fixture(const char *json);

/* Each byte is the token with its own value as id, under a Llama 2 decoder. Then come these. */
enum { FIXTURE_SPACE_HI = 256, FIXTURE_FIRST_ADDED };
/* `added` are added tokens, NULL-terminated; the first `special_count` of them are special. */
struct tokenizer *tokenizer_fixture_bytes(const char *const *added, size_t special_count);

/* A prompt in which the user wrote what stands between { and }. */
struct prompt_text tokenizer_fixture_prompt(const char *marked);
