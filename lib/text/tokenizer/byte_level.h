/* GPT-2's alphabet, which spells every byte as one visible character. Bytes that are visible in
 * Latin-1 stand for themselves, and the other 68 take U+0100 onwards, in order. */
#pragma once

#include <stdint.h>

static inline int32_t byte_level_code(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

/* The byte that `code` spells, or -1. */
static inline int byte_level_byte(int32_t code) {
    int byte = code < 0x100   ? code
               : code < 0x121 ? code - 0x100
               : code < 0x143 ? code - 0x121 + 0x7F
                              : 0xAD;
    return byte_level_code((uint8_t)byte) == code ? byte : -1;
}
