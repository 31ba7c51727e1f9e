/* Unpacks one block of a quantised type, at any address. Every such type is small integer codes, with a scale and a
 * minimum for each group of 16 weights:
 *
 *     weight[i] = scales[i / 16] * codes[i] - minimums[i / 16]
 *
 * The product is exact, so this is bit for bit what other readers of the format give. The caller zeroes `minimums`,
 * which only Q4_1, Q5_1, Q2_K, Q4_K and Q5_K write. This file has the types whose codes are stored one by one. */

enum { INFER__GROUP_WEIGHTS = 16, INFER__MOST_BLOCK_WEIGHTS = 256 };

#define INFER__UNPACKER(name)                                                                                          \
    static void infer__unpack_##name(const uint8_t *__restrict block, int8_t *__restrict codes,                        \
                                     float *__restrict scales, INFER__MAYBE_UNUSED float *__restrict minimums)

static inline void infer__fill_groups(float *groups, size_t count, float value) {
    for (size_t i = 0; i < count; i++) groups[i] = value;
}

/* Field `index` of an array of `bits`-bit fields, the first in the lowest bits. `bits` divides 8. */
static inline int infer__bit_field(const uint8_t *bytes, size_t index, int bits) {
    return bytes[index * (size_t)bits / 8] >> (index * (size_t)bits % 8) & ((1 << bits) - 1);
}

/* 16 bytes whose low halves are the first 16 codes. */
static inline void infer__unpack_nibbles(const uint8_t *__restrict bytes, int centre, int8_t *__restrict codes) {
    for (size_t i = 0; i < 16; i++) {
        codes[i] = (int8_t)((bytes[i] & 15) - centre);
        codes[i + 16] = (int8_t)((bytes[i] >> 4) - centre);
    }
}

static inline void infer__add_fifth_bits(const uint8_t *__restrict bits, int8_t *__restrict codes) {
    for (size_t i = 0; i < 32; i++) codes[i] = (int8_t)(codes[i] + 16 * infer__bit_field(bits, i, 1));
}

/* An f16 scale, and 4-bit codes centred on zero. */
INFER__UNPACKER(q4_0) {
    infer__fill_groups(scales, 2, infer__load_half(block));
    infer__unpack_nibbles(block + 2, 8, codes);
}

/* An f16 scale, an f16 to add, and 4-bit codes. */
INFER__UNPACKER(q4_1) {
    infer__fill_groups(scales, 2, infer__load_half(block));
    infer__fill_groups(minimums, 2, -infer__load_half(block + 2));
    infer__unpack_nibbles(block + 4, 0, codes);
}

/* As Q4_0, with each code's fifth bit ahead of the nibbles. */
INFER__UNPACKER(q5_0) {
    infer__fill_groups(scales, 2, infer__load_half(block));
    infer__unpack_nibbles(block + 6, 16, codes);
    infer__add_fifth_bits(block + 2, codes);
}

/* Likewise for Q4_1. */
INFER__UNPACKER(q5_1) {
    infer__fill_groups(scales, 2, infer__load_half(block));
    infer__fill_groups(minimums, 2, -infer__load_half(block + 2));
    infer__unpack_nibbles(block + 8, 0, codes);
    infer__add_fifth_bits(block + 4, codes);
}

/* An f16 scale and 32 signed bytes. */
INFER__UNPACKER(q8_0) {
    infer__fill_groups(scales, 2, infer__load_half(block));
    memcpy(codes, block + 2, 32);
}

/* An f16 scale and 128 signs, set where the weight is positive. */
INFER__UNPACKER(q1_0) {
    infer__fill_groups(scales, 8, infer__load_half(block));
    for (size_t i = 0; i < 128; i++) codes[i] = (int8_t)(2 * infer__bit_field(block + 2, i, 1) - 1);
}

/* The K types lay 256 codes out in runs of 32: run r is the same bits of 32 consecutive bytes, and takes the next
 * bytes when those are full. Adds `weight` times each field to the codes. */
static inline void infer__add_runs(const uint8_t *__restrict bytes, int bits, int weight, int8_t *__restrict codes) {
    for (int run = 0; run < 8; run++, codes += 32) {
        const uint8_t *from = bytes + (size_t)(run * bits / 8) * 32;
        const int shift = run * bits % 8;
        for (size_t i = 0; i < 32; i++) codes[i] = (int8_t)(codes[i] + weight * (from[i] >> shift & ((1 << bits) - 1)));
    }
}

/* 16 bytes that each hold a group's scale and, above it, its minimum; 2-bit runs; an f16 unit for the scales and one
 * for the minimums. */
INFER__UNPACKER(q2_k) {
    const float scale_unit = infer__load_half(block + 80), minimum_unit = infer__load_half(block + 82);
    for (size_t group = 0; group < 16; group++) {
        scales[group] = scale_unit * (float)(block[group] & 15);
        minimums[group] = minimum_unit * (float)(block[group] >> 4);
    }
    memset(codes, 0, 256);
    infer__add_runs(block + 16, 2, 1, codes);
}

/* Runs of third bits; 2-bit runs; 16 scales of 6 bits, as 8 bytes of low nibbles and 4 of high pairs; an f16 unit. */
INFER__UNPACKER(q3_k) {
    const float unit = infer__load_half(block + 108);
    for (size_t group = 0; group < 16; group++) {
        const int low = block[96 + group % 8] >> (group / 8 * 4) & 15;
        const int high = block[104 + group % 4] >> (group / 4 * 2) & 3;
        scales[group] = unit * (float)((low | high << 4) - 32);
    }
    memset(codes, -4, 256);
    infer__add_runs(block, 1, 4, codes);
    infer__add_runs(block + 32, 2, 1, codes);
}

/* Q4_K and Q5_K begin with an f16 unit for the scales, one for the minimums, and 12 bytes that hold a 6-bit scale and
 * minimum for each run. The last four runs keep their top two bits above the first four's six. */
static void infer__unpack_run_scales(const uint8_t *block, float *scales, float *minimums) {
    const float scale_unit = infer__load_half(block), minimum_unit = infer__load_half(block + 2);
    for (size_t run = 0; run < 8; run++) {
        const uint8_t *packed = block + 4 + run % 4;
        const int scale = run < 4 ? packed[0] & 63 : (packed[8] & 15) | (packed[0] >> 6) << 4;
        const int minimum = run < 4 ? packed[4] & 63 : packed[8] >> 4 | (packed[4] >> 6) << 4;
        infer__fill_groups(scales + 2 * run, 2, scale_unit * (float)scale);
        infer__fill_groups(minimums + 2 * run, 2, minimum_unit * (float)minimum);
    }
}

INFER__UNPACKER(q4_k) {
    infer__unpack_run_scales(block, scales, minimums);
    memset(codes, 0, 256);
    infer__add_runs(block + 16, 4, 1, codes);
}

INFER__UNPACKER(q5_k) {
    infer__unpack_run_scales(block, scales, minimums);
    memset(codes, 0, 256);
    infer__add_runs(block + 16, 1, 16, codes);
    infer__add_runs(block + 48, 4, 1, codes);
}

/* For each half of the block, 64 bytes whose low nibbles come first; 2-bit runs of high bits; 16 signed scales; an f16
 * unit. */
INFER__UNPACKER(q6_k) {
    const float unit = infer__load_half(block + 208);
    for (size_t group = 0; group < 16; group++) scales[group] = unit * (float)(int8_t)block[192 + group];
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < 64; i++) {
            codes[half * 128 + i] = (int8_t)((block[half * 64 + i] & 15) - 32);
            codes[half * 128 + 64 + i] = (int8_t)((block[half * 64 + i] >> 4) - 32);
        }
    }
    infer__add_runs(block + 128, 2, 16, codes);
}

/* Each of `width` bytes is a fraction whose first digits in base 3 are codes, `width` apart. */
static inline void infer__unpack_trits(const uint8_t *__restrict bytes, size_t width, size_t digits,
                                       int8_t *__restrict codes) {
    for (size_t digit = 0, power = 1; digit < digits; digit++, power *= 3, codes += width) {
        for (size_t i = 0; i < width; i++) codes[i] = (int8_t)(((uint8_t)(bytes[i] * power) * 3 >> 8) - 1);
    }
}

INFER__UNPACKER(tq1_0) {
    infer__fill_groups(scales, 16, infer__load_half(block + 52));
    infer__unpack_trits(block, 32, 5, codes);
    infer__unpack_trits(block + 32, 16, 5, codes + 160);
    infer__unpack_trits(block + 48, 4, 4, codes + 240);
}

/* 2-bit runs and an f16 scale. */
INFER__UNPACKER(tq2_0) {
    infer__fill_groups(scales, 16, infer__load_half(block + 64));
    memset(codes, -1, 256);
    infer__add_runs(block, 2, 1, codes);
}
