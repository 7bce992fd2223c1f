#include <float.h>

#include "kernels/elementary.h"
#include "tests/kernels/check.h"

/* A finite code's value, from the definition of a binary float. */
static double value_of(unsigned code, int fraction_bits) {
    int bias = (1 << (14 - fraction_bits)) - 1, exponent = (int)(code & 0x7FFF) >> fraction_bits;
    unsigned fraction = code & ((1U << fraction_bits) - 1);
    double magnitude = exponent ? ldexp(fraction + (1U << fraction_bits), exponent - bias)
                                : ldexp(fraction, 1 - bias);
    return ldexp(code & 0x8000 ? -magnitude : magnitude, -fraction_bits);
}

/* Every finite code decodes exactly, and values between two round to the nearer, or the even. */
static bool codec_is_exact(float (*decode)(uint16_t), uint16_t (*encode)(float),
                           int fraction_bits) {
    unsigned largest = (0x7FFF >> fraction_bits << fraction_bits) - 1;
    for (unsigned sign = 0; sign <= 0x8000; sign += 0x8000)
        for (unsigned code = sign; code < sign + largest; code++) {
            float low = (float)value_of(code, fraction_bits);
            float high = (float)value_of(code + 1, fraction_bits), tie = low / 2 + high / 2;
            if (decode((uint16_t)code) != low || encode(low) != code ||
                encode(tie) != code + code % 2 || encode(nextafterf(tie, low)) != code ||
                encode(nextafterf(tie, high)) != code + 1)
                return false;
        }
    return true;
}

/* The same for a format of a few bits, which saturates at its code `largest`. */
static bool minifloat_is_exact(float (*decode)(uint8_t), uint8_t (*encode)(float),
                               int exponent_bits, int fraction_bits, int largest) {
    const int sign = 1 << (exponent_bits + fraction_bits), bias = (1 << (exponent_bits - 1)) - 1;
    float low = 0;
    for (int code = 1; code <= largest; code++) {
        int exponent = code >> fraction_bits, fraction = code % (1 << fraction_bits);
        float high = ldexpf((float)(fraction + (exponent ? 1 << fraction_bits : 0)),
                            (exponent ? exponent : 1) - bias - fraction_bits);
        float tie = (low + high) / 2;
        if (decode((uint8_t)code) != high || decode((uint8_t)(code + sign)) != -high ||
            encode(-high) != code + sign || encode(tie) != code - code % 2 ||
            encode(nextafterf(tie, low)) != code - 1 || encode(nextafterf(tie, high)) != code)
            return false;
        low = high;
    }
    return encode(INFINITY) == largest && encode(-1e9f) == largest + sign;
}

void check_scalars(uint64_t seed) {
    report(codec_is_exact(f16_decode, f16_encode, 10), "f16 codec");
    report(codec_is_exact(bf16_decode, bf16_encode, 7), "bf16 codec");
    report(minifloat_is_exact(fp8_decode, fp8_encode, 4, 3, 126), "fp8 codec");
    report(minifloat_is_exact(fp4_decode, fp4_encode, 2, 1, 7), "fp4 codec");
    report(f16_decode(f16_encode(1e9f)) == 65504 && f16_decode(f16_encode(-FLT_MAX)) == -65504 &&
               isnan(f16_decode(f16_encode(NAN))),
           "f16 saturates, and keeps NaN");

    double exp_error = 0, log_error = 0, angle_error = 0;
    for (int i = 0; i < 200000; i++) {
        float x = 64 * random_float(&seed), sine, cosine;
        exp_error = fmax(exp_error, fabs(elementary_exp(x) / exp((double)x) - 1));
        log_error = fmax(log_error, fabs(elementary_log(exp((double)x)) - x));
        float angle = ldexpf(random_float(&seed), random_int(&seed, 0, 26));
        elementary_sincos(angle, &sine, &cosine);
        angle_error = fmax(angle_error, fabs(sine - sin((double)angle)));
        angle_error = fmax(angle_error, fabs(cosine - cos((double)angle)));
    }
    report(exp_error < 3e-7 && elementary_exp(0) == 1 && elementary_exp(-INFINITY) == 0,
           "exp, relative error %.1e", exp_error);
    report(log_error < 1e-13 && elementary_log(1) == 0, "log, error %.1e", log_error);
    report(angle_error < 0x1p-24, "sine and cosine, error %.1e", angle_error);
}
