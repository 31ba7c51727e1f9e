/* The weight types: their block sizes, and the scalar decoders that every faster path is checked against. Blocks may
 * lie at any address. */

typedef struct infer__type {
    const char *name;
    uint32_t block_weights, block_bytes;
    /* `weight_count` is whole blocks. NULL for a type that we can list and cannot compute. */
    void (*dequantize)(const void *blocks, float *out, size_t weight_count);
    /* One block: see infer__unpack. NULL also for the types of floats. */
    void (*unpack)(const uint8_t *block, int8_t *codes, float *scales, float *minimums);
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

/* Whole blocks of a quantised type, in the form that unpack.c describes. */
static void infer__unpack(const infer__type *type, const void *blocks, size_t weight_count, int8_t *codes,
                          float *scales, float *minimums) {
    const uint8_t *block = (const uint8_t *)blocks;
    memset(minimums, 0, weight_count / INFER__GROUP_WEIGHTS * sizeof *minimums);
    for (size_t done = 0; done < weight_count; done += type->block_weights, block += type->block_bytes) {
        type->unpack(block, codes + done, scales + done / INFER__GROUP_WEIGHTS, minimums + done / INFER__GROUP_WEIGHTS);
    }
}

static const infer__type *infer__type_info(uint32_t type);

static void infer__dequantize_blocks(infer_type type, const void *blocks, float *__restrict out, size_t weight_count) {
    enum { PIECE = INFER__MOST_BLOCK_WEIGHTS };
    const infer__type *info = infer__type_info(type);
    const size_t piece_bytes = (size_t)PIECE / info->block_weights * info->block_bytes;
    int8_t codes[PIECE];
    float scales[PIECE / INFER__GROUP_WEIGHTS], minimums[PIECE / INFER__GROUP_WEIGHTS];
    for (size_t done = 0; done < weight_count; done += PIECE) {
        const size_t count = INFER__MIN(weight_count - done, (size_t)PIECE);
        infer__unpack(info, (const uint8_t *)blocks + done / PIECE * piece_bytes, count, codes, scales, minimums);
        for (size_t group = 0; group < count / INFER__GROUP_WEIGHTS; group++, out += INFER__GROUP_WEIGHTS) {
            for (size_t i = 0; i < INFER__GROUP_WEIGHTS; i++) {
                out[i] = scales[group] * (float)codes[group * INFER__GROUP_WEIGHTS + i] - minimums[group];
            }
        }
    }
}

#define INFER__DEQUANTIZER(name, type)                                                                                 \
    static void infer__dequantize_##name(const void *blocks, float *out, size_t weight_count) {                        \
        infer__dequantize_blocks(type, blocks, out, weight_count);                                                     \
    }
INFER__DEQUANTIZER(q4_0, INFER_TYPE_Q4_0)
INFER__DEQUANTIZER(q4_1, INFER_TYPE_Q4_1)
INFER__DEQUANTIZER(q5_0, INFER_TYPE_Q5_0)
INFER__DEQUANTIZER(q5_1, INFER_TYPE_Q5_1)
INFER__DEQUANTIZER(q8_0, INFER_TYPE_Q8_0)
INFER__DEQUANTIZER(q2_k, INFER_TYPE_Q2_K)
INFER__DEQUANTIZER(q3_k, INFER_TYPE_Q3_K)
INFER__DEQUANTIZER(q4_k, INFER_TYPE_Q4_K)
INFER__DEQUANTIZER(q5_k, INFER_TYPE_Q5_K)
INFER__DEQUANTIZER(q6_k, INFER_TYPE_Q6_K)
INFER__DEQUANTIZER(iq2_xxs, INFER_TYPE_IQ2_XXS)
INFER__DEQUANTIZER(iq2_xs, INFER_TYPE_IQ2_XS)
INFER__DEQUANTIZER(iq3_xxs, INFER_TYPE_IQ3_XXS)
INFER__DEQUANTIZER(iq1_s, INFER_TYPE_IQ1_S)
INFER__DEQUANTIZER(iq4_nl, INFER_TYPE_IQ4_NL)
INFER__DEQUANTIZER(iq3_s, INFER_TYPE_IQ3_S)
INFER__DEQUANTIZER(iq2_s, INFER_TYPE_IQ2_S)
INFER__DEQUANTIZER(iq4_xs, INFER_TYPE_IQ4_XS)
INFER__DEQUANTIZER(iq1_m, INFER_TYPE_IQ1_M)
INFER__DEQUANTIZER(tq1_0, INFER_TYPE_TQ1_0)
INFER__DEQUANTIZER(tq2_0, INFER_TYPE_TQ2_0)
INFER__DEQUANTIZER(mxfp4, INFER_TYPE_MXFP4)
INFER__DEQUANTIZER(nvfp4, INFER_TYPE_NVFP4)
INFER__DEQUANTIZER(q1_0, INFER_TYPE_Q1_0)

/* NULL if GGUF has no such type. */
static const infer__type *infer__type_info(uint32_t type) {
    static const infer__type types[] = {
        /*  0 */ {"F32", 1, 4, infer__dequantize_f32, NULL},
        /*  1 */ {"F16", 1, 2, infer__dequantize_f16, NULL},
        /*  2 */ {"Q4_0", 32, 18, infer__dequantize_q4_0, infer__unpack_q4_0},
        /*  3 */ {"Q4_1", 32, 20, infer__dequantize_q4_1, infer__unpack_q4_1},
        /*  4 */ {NULL, 0, 0, NULL, NULL},
        /*  5 */ {NULL, 0, 0, NULL, NULL},
        /*  6 */ {"Q5_0", 32, 22, infer__dequantize_q5_0, infer__unpack_q5_0},
        /*  7 */ {"Q5_1", 32, 24, infer__dequantize_q5_1, infer__unpack_q5_1},
        /*  8 */ {"Q8_0", 32, 34, infer__dequantize_q8_0, infer__unpack_q8_0},
        /*  9 */ {"Q8_1", 32, 36, NULL, NULL},
        /* 10 */ {"Q2_K", 256, 84, infer__dequantize_q2_k, infer__unpack_q2_k},
        /* 11 */ {"Q3_K", 256, 110, infer__dequantize_q3_k, infer__unpack_q3_k},
        /* 12 */ {"Q4_K", 256, 144, infer__dequantize_q4_k, infer__unpack_q4_k},
        /* 13 */ {"Q5_K", 256, 176, infer__dequantize_q5_k, infer__unpack_q5_k},
        /* 14 */ {"Q6_K", 256, 210, infer__dequantize_q6_k, infer__unpack_q6_k},
        /* 15 */ {"Q8_K", 256, 292, NULL, NULL},
        /* 16 */ {"IQ2_XXS", 256, 66, infer__dequantize_iq2_xxs, infer__unpack_iq2_xxs},
        /* 17 */ {"IQ2_XS", 256, 74, infer__dequantize_iq2_xs, infer__unpack_iq2_xs},
        /* 18 */ {"IQ3_XXS", 256, 98, infer__dequantize_iq3_xxs, infer__unpack_iq3_xxs},
        /* 19 */ {"IQ1_S", 256, 50, infer__dequantize_iq1_s, infer__unpack_iq1_s},
        /* 20 */ {"IQ4_NL", 32, 18, infer__dequantize_iq4_nl, infer__unpack_iq4_nl},
        /* 21 */ {"IQ3_S", 256, 110, infer__dequantize_iq3_s, infer__unpack_iq3_s},
        /* 22 */ {"IQ2_S", 256, 82, infer__dequantize_iq2_s, infer__unpack_iq2_s},
        /* 23 */ {"IQ4_XS", 256, 136, infer__dequantize_iq4_xs, infer__unpack_iq4_xs},
        /* 24 */ {"I8", 1, 1, NULL, NULL},
        /* 25 */ {"I16", 1, 2, NULL, NULL},
        /* 26 */ {"I32", 1, 4, NULL, NULL},
        /* 27 */ {"I64", 1, 8, NULL, NULL},
        /* 28 */ {"F64", 1, 8, NULL, NULL},
        /* 29 */ {"IQ1_M", 256, 56, infer__dequantize_iq1_m, infer__unpack_iq1_m},
        /* 30 */ {"BF16", 1, 2, infer__dequantize_bf16, NULL},
        /* 31 */ {NULL, 0, 0, NULL, NULL},
        /* 32 */ {NULL, 0, 0, NULL, NULL},
        /* 33 */ {NULL, 0, 0, NULL, NULL},
        /* 34 */ {"TQ1_0", 256, 54, infer__dequantize_tq1_0, infer__unpack_tq1_0},
        /* 35 */ {"TQ2_0", 256, 66, infer__dequantize_tq2_0, infer__unpack_tq2_0},
        /* 36 */ {NULL, 0, 0, NULL, NULL},
        /* 37 */ {NULL, 0, 0, NULL, NULL},
        /* 38 */ {NULL, 0, 0, NULL, NULL},
        /* 39 */ {"MXFP4", 32, 17, infer__dequantize_mxfp4, infer__unpack_mxfp4},
        /* 40 */ {"NVFP4", 64, 36, infer__dequantize_nvfp4, infer__unpack_nvfp4},
        /* 41 */ {"Q1_0", 128, 18, infer__dequantize_q1_0, infer__unpack_q1_0},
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
