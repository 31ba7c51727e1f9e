/* The layer for 64-bit ARM: pairs of NEON's registers. portable.c and x86.c say what the operations do. */

#include <arm_neon.h>
#if defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(_WIN32)
#include <windows.h>
#endif

#define INFER__V8_TARGET
#define INFER__V8 INFER__INLINE

/* Compilers and assemblers disagree on how one function may use a later processor's instructions, so these three are
 * given by their encodings. The assembler's loop names the number of each register. */
#if defined(__GNUC__) || defined(__clang__)
#define INFER__ENCODED(opcode, sums, a, b) \
    __asm__(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
            ".set .Linfer_v\\n, \\n\n.endr\n" \
            ".inst (" opcode ") + .Linfer_%0 + .Linfer_%1 * 32 + .Linfer_%2 * 65536" \
            : "+w"(sums) \
            : "w"(a), "w"(b))
#define INFER__DOT(sums, a, b) INFER__ENCODED("0x4e809400", sums, a, b) /* sdot */
#define INFER__DOT_BY_WORD(sums, a, b, word) INFER__ENCODED("0x4f80e000 + 0x200000 * " #word, sums, a, b)
#define INFER__MULTIPLY_SQUARE(sums, a, b) INFER__ENCODED("0x4e80a400", sums, a, b) /* smmla */
#else
#define INFER__DOT(sums, a, b) ((sums) = vdotq_s32(sums, a, b))
#define INFER__DOT_BY_WORD(sums, a, b, word) ((sums) = vdotq_lane_s32(sums, a, b, word))
#define INFER__MULTIPLY_SQUARE(sums, a, b) ((void)(a), (void)(b)) /* never chosen */
#endif

/* Bit 0 for dot products, and bit 1 for i8mm. */
static uint32_t infer__simd_support(void) {
    int has_dot = 0, has_i8mm = 0;
#if defined(__linux__)
    has_dot = getauxval(AT_HWCAP) >> 20 & 1;
    has_i8mm = getauxval(AT_HWCAP2) >> 13 & 1;
#elif defined(__APPLE__)
    size_t size = sizeof has_i8mm;
    sysctlbyname("hw.optional.arm.FEAT_DotProd", &has_dot, &size, NULL, 0);
    sysctlbyname("hw.optional.arm.FEAT_I8MM", &has_i8mm, &size, NULL, 0);
#elif defined(_WIN32)
    has_dot = IsProcessorFeaturePresent(43); /* PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE, which old headers lack */
#endif
    return !has_dot ? 0 : has_i8mm ? 3 : 1;
}

typedef struct infer__v8_floats {
    float32x4_t half[2];
} infer__v8_floats;

typedef struct infer__v8_ints {
    uint32x4_t half[2];
} infer__v8_ints;

enum { infer__v8_lanes = 8 };

/* Defines an operation by what it gives in half h. */
#define INFER__BY_HALF(type, name, parameters, value) \
    INFER__V8 infer__v8_##type infer__v8_##name parameters { \
        infer__v8_##type result; \
        INFER__EACH (h, 2) result.half[h] = (value); \
        return result; \
    }
#define INFER__OF_TWO(type, name, value) INFER__BY_HALF(type, name, (infer__v8_##type a, infer__v8_##type b), value)
#define INFER__ON_BYTES(operation, a, b) \
    vreinterpretq_u32_u8(operation(vreinterpretq_u8_u32(a), vreinterpretq_u8_u32(b)))

/* clang-format off */
INFER__V8 uint32x4_t infer__load_16_bytes(const void *from) { return vreinterpretq_u32_u8(vld1q_u8((const uint8_t *)from)); }
INFER__V8 uint16x4_t infer__load_8_bytes(const uint8_t *from) { return vreinterpret_u16_u8(vld1_u8(from)); }
INFER__V8 float32x4_t infer__widen_halves(uint16x4_t halves) { return vcvt_f32_f16(vreinterpret_f16_u16(halves)); }

INFER__V8 float32x4_t infer__widen_bytes(int8x8_t bytes, size_t half) {
    return vcvtq_f32_s32(half ? vmovl_high_s16(vmovl_s8(bytes)) : vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
}

INFER__BY_HALF(floats, load, (const void *from), vreinterpretq_f32_u32(infer__load_16_bytes((const uint8_t *)from + 16 * h)))
INFER__BY_HALF(floats, splat, (float value), vdupq_n_f32(value))
INFER__BY_HALF(floats, splat_f16, (const uint8_t *from), infer__widen_halves(vdup_n_u16(infer__load_u16(from))))
INFER__BY_HALF(floats, load_f16, (const uint8_t *from), infer__widen_halves(infer__load_8_bytes(from + 8 * h)))
INFER__BY_HALF(floats, load_bf16, (const uint8_t *from), vreinterpretq_f32_u32(vshll_n_u16(infer__load_8_bytes(from + 8 * h), 16)))
INFER__BY_HALF(floats, load_i8, (const void *from), infer__widen_bytes(vld1_s8((const int8_t *)from), h))
INFER__BY_HALF(floats, load_u4, (const uint8_t *from, int shift),
               infer__widen_bytes(vand_s8(vshl_s8(vld1_s8((const int8_t *)from), vdup_n_s8((int8_t)-shift)), vdup_n_s8(15)), h))
INFER__BY_HALF(floats, to_floats, (infer__v8_ints a), vcvtq_f32_s32(vreinterpretq_s32_u32(a.half[h])))
INFER__BY_HALF(floats, from_bits, (infer__v8_ints a), vreinterpretq_f32_u32(a.half[h]))
INFER__BY_HALF(floats, to_exponent, (infer__v8_floats a), vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a.half[h]), 23)))
INFER__BY_HALF(floats, exponent_of, (infer__v8_floats a),
               vsubq_f32(vcvtq_n_f32_s32(vreinterpretq_s32_f32(a.half[h]), 23), vdupq_n_f32(127)))
INFER__BY_HALF(floats, fma, (infer__v8_floats a, infer__v8_floats b, infer__v8_floats c), vfmaq_f32(c.half[h], a.half[h], b.half[h]))
INFER__OF_TWO(floats, join, h ? b.half[1] : a.half[0])
INFER__OF_TWO(floats, add, vaddq_f32(a.half[h], b.half[h]))
INFER__OF_TWO(floats, sub, vsubq_f32(a.half[h], b.half[h]))
INFER__OF_TWO(floats, mul, vmulq_f32(a.half[h], b.half[h]))
INFER__OF_TWO(floats, div, vdivq_f32(a.half[h], b.half[h]))
INFER__OF_TWO(floats, greater, vbslq_f32(vcgtq_f32(a.half[h], b.half[h]), a.half[h], b.half[h]))
INFER__OF_TWO(floats, lesser, vbslq_f32(vcltq_f32(a.half[h], b.half[h]), a.half[h], b.half[h]))
INFER__OF_TWO(floats, wider, vmaxq_f32(a.half[h], vabsq_f32(b.half[h])))

INFER__BY_HALF(ints, load_ints, (const void *from), infer__load_16_bytes((const uint8_t *)from + 16 * h))
INFER__BY_HALF(ints, load_twice, (const void *from), infer__load_16_bytes(from))
INFER__BY_HALF(ints, load_halves, (const void *low, const void *high), infer__load_16_bytes(h ? high : low))
INFER__BY_HALF(ints, same_halves, (infer__v8_ints a, infer__v8_ints b, size_t half), h ? b.half[half] : a.half[half])
INFER__BY_HALF(ints, gather_quarters, (const uint8_t *table, const size_t *indices),
               vreinterpretq_u32_u8(vcombine_u8(vld1_u8(table + 8 * indices[2 * h]), vld1_u8(table + 8 * indices[2 * h + 1]))))
INFER__BY_HALF(ints, splat_int, (uint32_t value), vdupq_n_u32(value))
INFER__BY_HALF(ints, from_quarters, (uint64_t a, uint64_t b, uint64_t c, uint64_t d),
               vcombine_u32(vcreate_u32(h ? c : a), vcreate_u32(h ? d : b)))
INFER__BY_HALF(ints, shift, (infer__v8_ints a, int right), right ? vshlq_u32(a.half[h], vdupq_n_s32(-right)) : a.half[h])
INFER__OF_TWO(ints, shift_each, vshlq_u32(a.half[h], vnegq_s32(vreinterpretq_s32_u32(b.half[h]))))
INFER__OF_TWO(ints, and, vandq_u32(a.half[h], b.half[h]))
INFER__OF_TWO(ints, or, vorrq_u32(a.half[h], b.half[h]))
INFER__OF_TWO(ints, xor, veorq_u32(a.half[h], b.half[h]))
INFER__OF_TWO(ints, add_bytes, INFER__ON_BYTES(vaddq_u8, a.half[h], b.half[h]))
INFER__OF_TWO(ints, sub_bytes, INFER__ON_BYTES(vsubq_u8, a.half[h], b.half[h]))
INFER__OF_TWO(ints, equal_bytes, INFER__ON_BYTES(vceqq_u8, a.half[h], b.half[h]))
INFER__OF_TWO(ints, greater_bytes, vreinterpretq_u32_u8(vcgtq_s8(vreinterpretq_s8_u32(a.half[h]), vreinterpretq_s8_u32(b.half[h]))))
INFER__OF_TWO(ints, lesser_bytes, INFER__ON_BYTES(vminq_u8, a.half[h], b.half[h]))
INFER__BY_HALF(ints, load_u16, (const uint8_t *from), vmovl_u16(infer__load_8_bytes(from + 8 * h)))
INFER__OF_TWO(ints, look_up, INFER__ON_BYTES(vqtbl1q_u8, a.half[h], b.half[h]))

INFER__V8 float infer__v8_sum(infer__v8_floats a) { return vaddvq_f32(vaddq_f32(a.half[0], a.half[1])); }
INFER__V8 float infer__v8_greatest(infer__v8_floats a) { return vmaxvq_f32(vmaxq_f32(a.half[0], a.half[1])); }
/* clang-format on */

INFER__V8 void infer__v8_store(float *to, infer__v8_floats a) {
    INFER__EACH (h, 2) vst1q_u8((uint8_t *)(to + 4 * h), vreinterpretq_u8_f32(a.half[h]));
}

INFER__V8 void infer__v8_store_ints(void *to, infer__v8_ints a) {
    INFER__EACH (h, 2) vst1q_u8((uint8_t *)to + 16 * h, vreinterpretq_u8_u32(a.half[h]));
}

INFER__V8 void infer__v8_store_f16(uint8_t *to, infer__v8_floats a) {
    INFER__EACH (h, 2) vst1_u8(to + 8 * h, vreinterpret_u8_f16(vcvt_f16_f32(a.half[h])));
}

INFER__V8 infer__v8_ints infer__v8_apply_signs(infer__v8_ints a, infer__v8_ints signs) {
    const infer__v8_ints masks = infer__v8_greater_bytes(infer__v8_splat_int(0), signs);
    return infer__v8_sub_bytes(infer__v8_xor(a, masks), masks);
}

INFER__V8 infer__v8_ints infer__v8_gather_words(const uint8_t *table, const size_t *indices) {
    infer__v8_ints result = infer__v8_splat_int(0);
    uint32_t words[8];
    INFER__EACH (i, 8) words[i] = infer__load_u32(table + 4 * indices[i]);
    INFER__EACH (h, 2) {
        result.half[h] = vsetq_lane_u32(words[4 * h + 1], vdupq_n_u32(words[4 * h]), 1);
        result.half[h] = vsetq_lane_u32(words[4 * h + 3], vsetq_lane_u32(words[4 * h + 2], result.half[h], 2), 3);
    }
    return result;
}

INFER__V8 infer__v8_floats infer__v8_gather_f16(const uint8_t *from, size_t stride) {
    uint16_t halves[8];
    INFER__EACH (i, 8) halves[i] = infer__load_u16(from + i * stride);
    return infer__v8_load_f16((const uint8_t *)halves);
}

INFER__V8 void infer__v8_sum_four(const infer__v8_floats *vectors, float *sums) {
    float32x4_t folded[4];
    INFER__EACH (i, 4) folded[i] = vaddq_f32(vectors[i].half[0], vectors[i].half[1]);
    vst1q_f32(sums, vpaddq_f32(vpaddq_f32(folded[0], folded[1]), vpaddq_f32(folded[2], folded[3])));
}

INFER__V8 void infer__v8_transpose(const float *from, size_t from_stride, float *to, size_t to_stride) {
    INFER__EACH (down, 2)
        INFER__EACH (across, 2) {
            uint32x4_t rows[4];
            INFER__EACH (i, 4) rows[i] = infer__load_16_bytes(from + (4 * down + i) * from_stride + 4 * across);
            INFER__EACH (i, 2) {
                const uint32x4_t even = i ? vzip2q_u32(rows[0], rows[2]) : vzip1q_u32(rows[0], rows[2]);
                const uint32x4_t odd = i ? vzip2q_u32(rows[1], rows[3]) : vzip1q_u32(rows[1], rows[3]);
                float *first = to + (4 * across + 2 * i) * to_stride + 4 * down;
                vst1q_u8((uint8_t *)first, vreinterpretq_u8_u32(vzip1q_u32(even, odd)));
                vst1q_u8((uint8_t *)(first + to_stride), vreinterpretq_u8_u32(vzip2q_u32(even, odd)));
            }
        }
}

INFER__V8 infer__v8_ints infer__v8_to_bytes(const infer__v8_floats *vectors) {
    int8x8_t bytes[4];
    infer__v8_ints result;
    INFER__EACH (i, 4) {
        const int16x4_t low = vqmovn_s32(vcvtnq_s32_f32(vectors[i].half[0]));
        bytes[i] = vqmovn_s16(vqmovn_high_s32(low, vcvtnq_s32_f32(vectors[i].half[1])));
    }
    INFER__EACH (h, 2) result.half[h] = vreinterpretq_u32_s8(vcombine_s8(bytes[2 * h], bytes[2 * h + 1]));
    return result;
}

/* Partial sums are always wide here. */
INFER__V8 infer__v8_ints infer__v8_multiply_bytes(int is_signed, infer__v8_ints codes, infer__v8_ints inputs) {
    infer__v8_ints sums = infer__v8_splat_int(0);
    (void)is_signed;
    INFER__EACH (h, 2) INFER__DOT(sums.half[h], codes.half[h], inputs.half[h]);
    return sums;
}

/* clang-format off */
INFER__V8 infer__v8_ints infer__v8_widen_sums(infer__v8_ints a) { return a; }
INFER__BY_HALF(ints, negate_sums, (infer__v8_ints a), vsubq_u32(vdupq_n_u32(0), a.half[h]))
INFER__BY_HALF(ints, add_sums, (INFER__MAYBE_UNUSED int is_wide, infer__v8_ints a, infer__v8_ints b), vaddq_u32(a.half[h], b.half[h]))
INFER__BY_HALF(ints, fold_sums, (INFER__MAYBE_UNUSED int is_wide, INFER__MAYBE_UNUSED int is_second, infer__v8_ints a, infer__v8_ints b),
               vpaddq_u32(a.half[h], b.half[h]))
/* clang-format on */

/* ---- Tiles of codes ---- */

INFER__V8 void infer__dotprod_step(infer__code_range range, infer__v8_ints sums[][2], const float *tile,
                                   const int8_t *const *inputs, size_t at) {
    (void)range;
    INFER__EACH (j, INFER__TILE_INPUTS)
        INFER__EACH (i, 4) {
            const int8x8_t input = vld1_s8(inputs[j] + at);
            INFER__DOT_BY_WORD(sums[j][i / 2].half[i % 2], infer__load_16_bytes(tile + 4 * i), input, 0);
            INFER__DOT_BY_WORD(sums[j][i / 2].half[i % 2], infer__load_16_bytes(tile + INFER__TILE_ROWS + 4 * i), input,
                               1);
        }
}

INFER__V8 infer__v8_ints infer__dotprod_settle(infer__code_range range, infer__v8_ints sums[][2], size_t input,
                                               size_t vector) {
    (void)range;
    return sums[input][vector];
}

/* i8mm multiplies eight codes of two inputs by those of two rows. So of each four rows' two words, the first vector
 * gets both of the first two rows, and the second vector the rest. */
static void infer__i8mm_arrange_codes(infer__span_form form, float *tile) {
    (void)form;
    for (size_t word = 0; word < INFER__SPAN / 4; word += 2) {
        for (size_t row = 0; row < INFER__TILE_ROWS; row += 4) {
            float *at = tile + word * INFER__TILE_ROWS + row;
            const uint32x4_t first = infer__load_16_bytes(at), second = infer__load_16_bytes(at + INFER__TILE_ROWS);
            vst1q_u8((uint8_t *)at, vreinterpretq_u8_u32(vzip1q_u32(first, second)));
            vst1q_u8((uint8_t *)(at + INFER__TILE_ROWS), vreinterpretq_u8_u32(vzip2q_u32(first, second)));
        }
    }
}

INFER__V8 void infer__i8mm_step(infer__code_range range, infer__v8_ints sums[][2], const float *tile,
                                const int8_t *const *inputs, size_t at) {
    (void)range;
    INFER__EACH (j, INFER__TILE_INPUTS)
        INFER__EACH (i, 4) {
            const int8x16_t pair = vcombine_s8(vld1_s8(inputs[j / 2 * 2] + at), vld1_s8(inputs[j / 2 * 2 + 1] + at));
            INFER__MULTIPLY_SQUARE(sums[j][i / 2].half[i % 2], pair,
                                   infer__load_16_bytes(tile + j % 2 * INFER__TILE_ROWS + 4 * i));
        }
}

INFER__V8 infer__v8_ints infer__i8mm_settle(infer__code_range range, infer__v8_ints sums[][2], size_t input,
                                            size_t vector) {
    infer__v8_ints result;
    (void)range;
    INFER__EACH (h, 2) {
        const uint64x2_t first = vreinterpretq_u64_u32(sums[input / 2 * 2][vector].half[h]);
        const uint64x2_t second = vreinterpretq_u64_u32(sums[input / 2 * 2 + 1][vector].half[h]);
        result.half[h] = vreinterpretq_u32_u64(input % 2 ? vzip2q_u64(first, second) : vzip1q_u64(first, second));
    }
    return result;
}
