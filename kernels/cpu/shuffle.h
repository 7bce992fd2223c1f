/* Shuffles of the 16-byte registers that every 64-bit CPU has. */
#pragma once

#include <stdint.h>

typedef uint8_t sixteen_bytes __attribute__((vector_size(16), aligned(1), may_alias));

/* The listed elements of `a` and then `b`, two vectors of `type`. */
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, (type){__VA_ARGS__})
#endif
