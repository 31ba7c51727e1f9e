/* The weight types: their block sizes, and the scalar decoders that every faster path is checked against. Blocks may
 * lie at any address. */

typedef struct infer__type {
    const char *name;
    uint32_t block_weights, block_bytes;
    /* `weight_count` is whole blocks. NULL for a type that we can list and cannot compute. */
    void (*dequantize)(const void *blocks, float *out, size_t weight_count);
} infer__type;

static void infer__dequantize_f32(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    memcpy(out, blocks, weight_count * sizeof *out);
}

static void infer__dequantize_f16(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    const uint8_t *bytes = (const uint8_t *)blocks;
    const size_t whole = weight_count / 8 * 8; /* gcc vectorises at -O2 only what needs no remainder loop */
    for (size_t i = 0; i < whole; i++) out[i] = infer__load_half(bytes + 2 * i);
    for (size_t i = whole; i < weight_count; i++) out[i] = infer__load_half(bytes + 2 * i);
}

static void infer__dequantize_bf16(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    for (size_t i = 0; i < weight_count; i++) {
        out[i] = infer__float_from_bits((uint32_t)infer__load_u16((const uint8_t *)blocks + 2 * i) << 16);
    }
}

/* The 4-bit and 5-bit blocks of 32: an f16 scale; an f16 offset, or else the codes are centred on zero; the fifth bit
 * of each code, if there is one; then 16 bytes whose low halves are the first 16 codes. */
static inline void infer__dequantize_nibbles(const void *__restrict blocks, float *__restrict out, size_t weight_count,
                                             int bits, int has_offset) {
    const uint8_t *at = (const uint8_t *)blocks;
    const int centre = has_offset ? 0 : 1 << (bits - 1);
    for (size_t done = 0; done < weight_count; done += 32) {
        const float scale = infer__load_half(at), offset = has_offset ? infer__load_half(at + 2) : 0.0f;
        at += has_offset ? 4 : 2;
        uint32_t fifth_bits = 0;
        if (bits == 5) {
            memcpy(&fifth_bits, at, sizeof fifth_bits);
            at += sizeof fifth_bits;
        }
        for (size_t i = 0; i < 16; i++) {
            const int first = (at[i] & 15) | (int)(fifth_bits >> i & 1) << 4;
            const int second = at[i] >> 4 | (int)(fifth_bits >> (i + 16) & 1) << 4;
            out[done + i] = scale * (float)(first - centre) + offset;
            out[done + i + 16] = scale * (float)(second - centre) + offset;
        }
        at += 16;
    }
}

static void infer__dequantize_q4_0(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    infer__dequantize_nibbles(blocks, out, weight_count, 4, 0);
}

static void infer__dequantize_q4_1(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    infer__dequantize_nibbles(blocks, out, weight_count, 4, 1);
}

static void infer__dequantize_q5_0(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    infer__dequantize_nibbles(blocks, out, weight_count, 5, 0);
}

static void infer__dequantize_q5_1(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    infer__dequantize_nibbles(blocks, out, weight_count, 5, 1);
}

/* An f16 scale and 32 signed bytes. */
static void infer__dequantize_q8_0(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    const uint8_t *block = (const uint8_t *)blocks;
    for (size_t done = 0; done < weight_count; done += 32, block += 34) {
        const float scale = infer__load_half(block);
        for (size_t i = 0; i < 32; i++) out[done + i] = scale * (float)(int8_t)block[2 + i];
    }
}

/* Q4_K and Q5_K, 8 groups of 32: an f16 for the scales and one for the minimums; 12 bytes of 6-bit scales and minimums;
 * 32 bytes of fifth bits, if any; 128 bytes in which each pair of groups shares 32. */
static inline void infer__dequantize_groups(const void *__restrict blocks, float *__restrict out, size_t weight_count,
                                            int bits) {
    const uint8_t *block = (const uint8_t *)blocks;
    for (size_t done = 0; done < weight_count; done += 256) {
        const float scale_unit = infer__load_half(block), minimum_unit = infer__load_half(block + 2);
        const uint8_t *fifth_bits = block + 16, *nibbles = block + (bits == 5 ? 48 : 16);
        for (size_t group = 0; group < 8; group++) {
            /* The last four groups keep their top two bits above the first four's six. */
            const uint8_t *packed = block + 4 + group % 4;
            const int scale_code = group < 4 ? packed[0] & 63 : (packed[8] & 15) | (packed[0] >> 6) << 4;
            const int minimum_code = group < 4 ? packed[4] & 63 : packed[8] >> 4 | (packed[4] >> 6) << 4;
            const float scale = scale_unit * (float)scale_code, minimum = minimum_unit * (float)minimum_code;
            for (size_t i = 0; i < 32; i++) {
                int code = nibbles[group / 2 * 32 + i] >> (group % 2 * 4) & 15;
                if (bits == 5) code |= (fifth_bits[i] >> group & 1) << 4;
                out[done + group * 32 + i] = scale * (float)code - minimum;
            }
        }
        block = nibbles + 128;
    }
}

static void infer__dequantize_q4_k(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    infer__dequantize_groups(blocks, out, weight_count, 4);
}

static void infer__dequantize_q5_k(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    infer__dequantize_groups(blocks, out, weight_count, 5);
}

/* 16 groups of 16: 128 bytes of low nibbles, 64 of high bit pairs, 16 signed scales and an f16 for those. Each half of
 * the block is four runs of 32 weights. */
static void infer__dequantize_q6_k(const void *__restrict blocks, float *__restrict out, size_t weight_count) {
    const uint8_t *block = (const uint8_t *)blocks;
    for (size_t done = 0; done < weight_count; done += 256, block += 210) {
        const float scale_unit = infer__load_half(block + 208);
        for (size_t group = 0; group < 16; group++) {
            const size_t half = group / 8, run = group % 8 / 2, start = group % 2 * 16;
            const uint8_t *low = block + half * 64 + run % 2 * 32 + start, *high = block + 128 + half * 32 + start;
            const float scale = scale_unit * (float)(int8_t)block[192 + group];
            for (size_t i = 0; i < 16; i++) {
                const int code = (low[i] >> (run / 2 * 4) & 15) | (high[i] >> (run * 2) & 3) << 4;
                out[done + group * 16 + i] = scale * (float)(code - 32);
            }
        }
    }
}

/* NULL if GGUF has no such type. */
static const infer__type *infer__type_info(uint32_t type) {
    static const infer__type types[] = {
        /*  0 */ {"F32", 1, 4, infer__dequantize_f32},
        /*  1 */ {"F16", 1, 2, infer__dequantize_f16},
        /*  2 */ {"Q4_0", 32, 18, infer__dequantize_q4_0},
        /*  3 */ {"Q4_1", 32, 20, infer__dequantize_q4_1},
        /*  4 */ {NULL, 0, 0, NULL},
        /*  5 */ {NULL, 0, 0, NULL},
        /*  6 */ {"Q5_0", 32, 22, infer__dequantize_q5_0},
        /*  7 */ {"Q5_1", 32, 24, infer__dequantize_q5_1},
        /*  8 */ {"Q8_0", 32, 34, infer__dequantize_q8_0},
        /*  9 */ {"Q8_1", 32, 36, NULL},
        /* 10 */ {"Q2_K", 256, 84, NULL},
        /* 11 */ {"Q3_K", 256, 110, NULL},
        /* 12 */ {"Q4_K", 256, 144, infer__dequantize_q4_k},
        /* 13 */ {"Q5_K", 256, 176, infer__dequantize_q5_k},
        /* 14 */ {"Q6_K", 256, 210, infer__dequantize_q6_k},
        /* 15 */ {"Q8_K", 256, 292, NULL},
        /* 16 */ {"IQ2_XXS", 256, 66, NULL},
        /* 17 */ {"IQ2_XS", 256, 74, NULL},
        /* 18 */ {"IQ3_XXS", 256, 98, NULL},
        /* 19 */ {"IQ1_S", 256, 50, NULL},
        /* 20 */ {"IQ4_NL", 32, 18, NULL},
        /* 21 */ {"IQ3_S", 256, 110, NULL},
        /* 22 */ {"IQ2_S", 256, 82, NULL},
        /* 23 */ {"IQ4_XS", 256, 136, NULL},
        /* 24 */ {"I8", 1, 1, NULL},
        /* 25 */ {"I16", 1, 2, NULL},
        /* 26 */ {"I32", 1, 4, NULL},
        /* 27 */ {"I64", 1, 8, NULL},
        /* 28 */ {"F64", 1, 8, NULL},
        /* 29 */ {"IQ1_M", 256, 56, NULL},
        /* 30 */ {"BF16", 1, 2, infer__dequantize_bf16},
        /* 31 */ {NULL, 0, 0, NULL},
        /* 32 */ {NULL, 0, 0, NULL},
        /* 33 */ {NULL, 0, 0, NULL},
        /* 34 */ {"TQ1_0", 256, 54, NULL},
        /* 35 */ {"TQ2_0", 256, 66, NULL},
        /* 36 */ {NULL, 0, 0, NULL},
        /* 37 */ {NULL, 0, 0, NULL},
        /* 38 */ {NULL, 0, 0, NULL},
        /* 39 */ {"MXFP4", 32, 17, NULL},
        /* 40 */ {"NVFP4", 64, 36, NULL},
        /* 41 */ {"Q1_0", 128, 18, NULL},
    };
    return type < INFER__COUNT(types) && types[type].name ? &types[type] : NULL;
}

INFER_API const char *infer_type_name(infer_type type) {
    const infer__type *info = infer__type_info(type);
    return info ? info->name : NULL;
}

INFER_API uint64_t infer_row_size(infer_type type, uint64_t weight_count) {
    const infer__type *info = infer__type_info(type);
    if (!info || weight_count % info->block_weights) return 0;
    const uint64_t blocks = weight_count / info->block_weights;
    return blocks <= UINT64_MAX / info->block_bytes ? blocks * info->block_bytes : 0;
}
