/* The layers for AVX2 and AVX-512. portable.c says what the operations on floats do. */

#include <immintrin.h>
#if defined(_MSC_VER) && defined(__clang__) /* which leaves out what its flags do not enable */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
#include <avx512vnniintrin.h>
#elif __GNUC__ >= 11 || __clang_major__ >= 13 || _MSC_VER >= 1930
#define INFER__AVX_VNNI
#endif

#if defined(__GNUC__) || defined(__clang__)
#define INFER__V8_TARGET __attribute__((target("avx2,fma,f16c")))
#define INFER__VNNI_TARGET __attribute__((target("avx2,fma,f16c,avxvnni")))
#define INFER__V16_TARGET __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#define INFER__CPUID(leaf, part, to) \
    __asm__("cpuid" : "=a"((to)[0]), "=b"((to)[1]), "=c"((to)[2]), "=d"((to)[3]) : "a"(leaf), "c"(part))
/* Hides a vector's origin from the compiler, which would otherwise regroup chains of additions until it runs out of
 * registers, and take two instructions to compare with a constant. */
#define INFER__PIN(vector) __asm__("" : "+v"(vector))
static uint32_t infer__saved_registers(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#else
#define INFER__V8_TARGET
#define INFER__VNNI_TARGET
#define INFER__V16_TARGET
#define INFER__CPUID(leaf, part, to) __cpuidex((int *)(to), leaf, part)
#define INFER__PIN(vector) ((void)0)
#define infer__saved_registers() ((uint32_t)_xgetbv(0))
#endif

/* Which levels both the processor and the system support: bit 0 for AVX2, 1 for its VNNI, and 2 for AVX-512. */
static uint32_t infer__simd_support(void) {
    const uint32_t fma_xsave_avx_f16c = 1u << 12 | 1u << 27 | 1u << 28 | 1u << 29, avx2 = 1u << 5;
    const uint32_t f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31, vnni = 1u << 11, avx_vnni = 1u << 4;
    uint32_t basic[4], extended[4], later[4];
    INFER__CPUID(1, 0, basic);
    if (~basic[2] & fma_xsave_avx_f16c) return 0;
    INFER__CPUID(7, 0, extended);
    INFER__CPUID(7, 1, later);
    const uint32_t unsaved = ~infer__saved_registers();
    if (unsaved & 0x06 || ~extended[1] & avx2) return 0;
    const int lacks_512 = unsaved & 0xe0 || ~extended[1] & f_dq_bw_vl || ~extended[2] & vnni;
    return 1u | (extended[0] && later[0] & avx_vnni ? 2 : 0) | (lacks_512 ? 0 : 4);
}

#define INFER__V8 INFER__V8_TARGET INFER__INLINE
#define INFER__V16 INFER__V16_TARGET INFER__INLINE

/* ---- Eight floats ---- */

typedef __m256 infer__v8_floats;
typedef __m256i infer__v8_ints; /* eight of 32 bits, or 32 bytes */
enum { infer__v8_lanes = 8 };

INFER__V8 __m128i infer__load_8_bytes(const void *from) { return _mm_loadl_epi64((const __m128i *)from); }
INFER__V8 __m128i infer__load_16_bytes(const void *from) { return _mm_loadu_si128((const __m128i *)from); }
INFER__V8 __m256i infer__v8_load_ints(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }
INFER__V8 __m256 infer__v8_to_floats(__m256i a) { return _mm256_cvtepi32_ps(a); }
INFER__V8 __m256 infer__v8_load(const void *from) { return _mm256_loadu_ps((const float *)from); }
INFER__V8 void infer__v8_store(float *to, __m256 a) { _mm256_storeu_ps(to, a); }
INFER__V8 __m256 infer__v8_splat(float value) { return _mm256_set1_ps(value); }
INFER__V8 __m256 infer__v8_add(__m256 a, __m256 b) { return _mm256_add_ps(a, b); }
INFER__V8 __m256 infer__v8_sub(__m256 a, __m256 b) { return _mm256_sub_ps(a, b); }
INFER__V8 __m256 infer__v8_mul(__m256 a, __m256 b) { return _mm256_mul_ps(a, b); }
INFER__V8 __m256 infer__v8_div(__m256 a, __m256 b) { return _mm256_div_ps(a, b); }
INFER__V8 __m256 infer__v8_fma(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
INFER__V8 __m256 infer__v8_greater(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
INFER__V8 __m256 infer__v8_lesser(__m256 a, __m256 b) { return _mm256_min_ps(a, b); }
INFER__V8 __m256 infer__v8_join(__m256 low, __m256 high) { return _mm256_blend_ps(low, high, 0xf0); }
INFER__V8 __m256 infer__v8_load_f16(const void *from) { return _mm256_cvtph_ps(infer__load_16_bytes(from)); }
INFER__V8 void infer__v8_store_f16(void *to, __m256 a) { _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(a, 0)); }

INFER__V8 __m256 infer__v8_load_bf16(const uint8_t *from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(infer__load_16_bytes(from)), 16));
}

INFER__V8 __m256 infer__v8_load_i8(const void *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(infer__load_8_bytes(from)));
}

INFER__V8 __m256 infer__v8_load_u4(const uint8_t *from, int shift) {
    const __m256i bytes = _mm256_cvtepu8_epi32(infer__load_8_bytes(from));
    return _mm256_cvtepi32_ps(_mm256_and_si256(_mm256_srli_epi32(bytes, shift), _mm256_set1_epi32(15)));
}

INFER__V8 __m256 infer__v8_to_exponent(__m256 a) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a), 23));
}

INFER__V8 __m256 infer__v8_exponent_of(__m256 a) {
    return _mm256_fmsub_ps(_mm256_cvtepi32_ps(_mm256_castps_si256(a)), _mm256_set1_ps(1.0f / (1 << 23)),
                           _mm256_set1_ps(127));
}

INFER__V8 float infer__v8_sum(__m256 a) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

INFER__V8 float infer__v8_greatest(__m256 a) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

INFER__V8 void infer__v8_sum_four(const __m256 *vectors, float *sums) {
    const __m256 all = _mm256_hadd_ps(_mm256_hadd_ps(vectors[0], vectors[1]), _mm256_hadd_ps(vectors[2], vectors[3]));
    _mm_storeu_ps(sums, _mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1)));
}

/* Halves are exchanged by the loads, which spares the port that shuffles. */
INFER__V8 void infer__v8_transpose(const float *from, size_t from_stride, float *to, size_t to_stride) {
    INFER__EACH (half, 2) {
        __m256 rows[4];
        INFER__EACH (i, 4) {
            const float *low = from + i * from_stride + 4 * half;
            rows[i] =
                _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(low)), _mm_loadu_ps(low + 4 * from_stride), 1);
        }
        const __m256 low_01 = _mm256_unpacklo_ps(rows[0], rows[1]), high_01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        const __m256 low_23 = _mm256_unpacklo_ps(rows[2], rows[3]), high_23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(to + (4 * half + 0) * to_stride, _mm256_shuffle_ps(low_01, low_23, 0x44));
        _mm256_storeu_ps(to + (4 * half + 1) * to_stride, _mm256_shuffle_ps(low_01, low_23, 0xee));
        _mm256_storeu_ps(to + (4 * half + 2) * to_stride, _mm256_shuffle_ps(high_01, high_23, 0x44));
        _mm256_storeu_ps(to + (4 * half + 3) * to_stride, _mm256_shuffle_ps(high_01, high_23, 0xee));
    }
}

/* ---- 32 bytes, for reading blocks ---- */

INFER__V8 void infer__v8_store_ints(void *to, __m256i a) { _mm256_storeu_si256((__m256i *)to, a); }
INFER__V8 __m256i infer__v8_splat_int(uint32_t value) { return _mm256_set1_epi32((int)value); }
INFER__V8 __m256i infer__v8_load_twice(const void *from) {
    return _mm256_broadcastsi128_si256(infer__load_16_bytes(from));
}
INFER__V8 __m256i infer__v8_load_halves(const void *low, const void *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(infer__load_16_bytes(low)), infer__load_16_bytes(high), 1);
}
/* The low half of each, or the high. */
INFER__V8 __m256i infer__v8_same_halves(__m256i a, __m256i b, size_t half) {
    return half ? _mm256_permute2x128_si256(a, b, 0x31) : _mm256_permute2x128_si256(a, b, 0x20);
}
INFER__V8 __m256i infer__v8_and(__m256i a, __m256i b) { return _mm256_and_si256(a, b); }
INFER__V8 __m256i infer__v8_or(__m256i a, __m256i b) { return _mm256_or_si256(a, b); }
INFER__V8 __m256i infer__v8_xor(__m256i a, __m256i b) { return _mm256_xor_si256(a, b); }
INFER__V8 __m256i infer__v8_add_bytes(__m256i a, __m256i b) { return _mm256_add_epi8(a, b); }
INFER__V8 __m256i infer__v8_sub_bytes(__m256i a, __m256i b) { return _mm256_sub_epi8(a, b); }
INFER__V8 __m256i infer__v8_equal_bytes(__m256i a, __m256i b) { return _mm256_cmpeq_epi8(a, b); }
INFER__V8 __m256i infer__v8_greater_bytes(__m256i a, __m256i b) {
    INFER__PIN(a);
    return _mm256_cmpgt_epi8(a, b);
}
INFER__V8 __m256i infer__v8_lesser_bytes(__m256i a, __m256i b) { return _mm256_min_epu8(a, b); } /* without signs */
INFER__V8 __m256i infer__v8_load_u16(const uint8_t *from) { return _mm256_cvtepu16_epi32(infer__load_16_bytes(from)); }
INFER__V8 __m256i infer__v8_shift_each(__m256i a, __m256i right) { return _mm256_srlv_epi32(a, right); }
/* Each half looks in its own half of the table. An index of -1 gives 0. */
INFER__V8 __m256i infer__v8_look_up(__m256i table, __m256i indices) { return _mm256_shuffle_epi8(table, indices); }
INFER__V8 __m256 infer__v8_from_bits(__m256i a) { return _mm256_castsi256_ps(a); }

/* Negates the bytes whose signs are negative. No sign is 0. */
INFER__V8 __m256i infer__v8_apply_signs(__m256i a, __m256i signs) { return _mm256_sign_epi8(a, signs); }

/* Shifts words to the right, or to the left by a negative count. */
INFER__V8 __m256i infer__v8_shift(__m256i a, int right) {
    return right > 0 ? _mm256_srli_epi32(a, right) : right < 0 ? _mm256_slli_epi32(a, -right) : a;
}

INFER__V8 __m256i infer__v8_from_quarters(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    return _mm256_set_epi64x((int64_t)d, (int64_t)c, (int64_t)b, (int64_t)a);
}

/* Lane i is the word at `indices[i]` of a table. Loads that fill a vector spare the ports that shuffle. */
INFER__V8 __m256i infer__v8_gather_words(const uint8_t *table, const size_t *indices) {
    __m256i words[8];
    INFER__EACH (i, 8) words[i] = infer__v8_splat_int(infer__load_u32(table + 4 * indices[i]));
    INFER__EACH (i, 4) words[i] = _mm256_blend_epi32(words[2 * i], words[2 * i + 1], 0xaa);
    return _mm256_blend_epi32(_mm256_blend_epi32(words[0], words[1], 0xcc),
                              _mm256_blend_epi32(words[2], words[3], 0xcc), 0xf0);
}

INFER__V8 __m256i infer__v8_gather_quarters(const uint8_t *table, const size_t *indices) {
    __m128 halves[2];
    INFER__EACH (i, 2) {
        halves[i] = _mm_loadh_pi(_mm_castsi128_ps(infer__load_8_bytes(table + 8 * indices[2 * i])),
                                 (const __m64 *)(const void *)(table + 8 * indices[2 * i + 1]));
    }
    return _mm256_castps_si256(_mm256_insertf128_ps(_mm256_castps128_ps256(halves[0]), halves[1], 1));
}

INFER__V8 __m256 infer__v8_splat_f16(const uint8_t *from) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)infer__load_u16(from)));
}

INFER__V8 __m256 infer__v8_gather_f16(const uint8_t *from, size_t stride) {
#define INFER__WITH_HALF(halves, i) _mm_insert_epi16(halves, (short)infer__load_u16(from + (i)*stride), i)
    __m128i halves = INFER__WITH_HALF(_mm_cvtsi32_si128((int)infer__load_u32(from)), 1);
    halves = INFER__WITH_HALF(INFER__WITH_HALF(INFER__WITH_HALF(halves, 2), 3), 4);
    return _mm256_cvtph_ps(INFER__WITH_HALF(INFER__WITH_HALF(INFER__WITH_HALF(halves, 5), 6), 7));
}

/* The greater magnitude, or NaN if either is. `a` is not negative. */
INFER__V8 __m256 infer__v8_wider(__m256 a, __m256 b) {
    const __m256i magnitude = _mm256_and_si256(_mm256_castps_si256(b), _mm256_set1_epi32(INT32_MAX));
    return _mm256_castsi256_ps(_mm256_max_epi32(_mm256_castps_si256(a), magnitude));
}

/* Rounds four vectors to bytes. */
INFER__V8 __m256i infer__v8_to_bytes(const __m256 *vectors) {
    const __m256i low = _mm256_packs_epi32(_mm256_cvtps_epi32(vectors[0]), _mm256_cvtps_epi32(vectors[1]));
    const __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(vectors[2]), _mm256_cvtps_epi32(vectors[3]));
    return _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* A word of partial sums is the sum of some products: as two halves of 16 bits that wrap around, or once it is wide, as
 * one integer. This starts it with four products, of inputs above -128. */
INFER__V8 __m256i infer__v8_multiply_bytes(int is_signed, __m256i codes, __m256i inputs) {
    if (!is_signed) return _mm256_maddubs_epi16(codes, inputs);
    return _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes));
}

INFER__V8 __m256i infer__v8_widen_sums(__m256i a) { return _mm256_madd_epi16(a, _mm256_set1_epi16(1)); }
INFER__V8 __m256i infer__v8_negate_sums(__m256i a) { return _mm256_sub_epi16(_mm256_setzero_si256(), a); }

INFER__V8 __m256i infer__v8_add_sums(int is_wide, __m256i a, __m256i b) {
    return is_wide ? _mm256_add_epi32(a, b) : _mm256_add_epi16(a, b);
}

/* A first fold of two pairs of vectors, and a second of the results, leave in word i of each half the total of that
 * half of vector i. */
INFER__V8 __m256i infer__v8_fold_sums(int is_wide, int is_second, __m256i a, __m256i b) {
    if (is_second) return infer__v8_add_sums(is_wide, _mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
    return infer__v8_add_sums(is_wide, _mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

/* ---- Sixteen floats ---- */

typedef __m512 infer__v16_floats;
typedef __m512i infer__v16_ints;
enum { infer__v16_lanes = 16 };

/* Some forms take a mask of all lanes, since g++ 12 warns inside those that take none. */
#define INFER__ALL ((__mmask16)0xffff)

INFER__V16 __m512i infer__v16_load_ints(const void *from) { return _mm512_loadu_si512(from); }
INFER__V16 __m512i infer__v16_splat_int(uint32_t value) { return _mm512_set1_epi32((int)value); }
INFER__V16 __m512 infer__v16_to_floats(__m512i a) { return _mm512_maskz_cvtepi32_ps(INFER__ALL, a); }
INFER__V16 __m512 infer__v16_load(const void *from) { return _mm512_loadu_ps(from); }
INFER__V16 void infer__v16_store(float *to, __m512 a) { _mm512_storeu_ps(to, a); }
INFER__V16 __m512 infer__v16_splat(float value) { return _mm512_set1_ps(value); }
INFER__V16 __m512 infer__v16_mul(__m512 a, __m512 b) { return _mm512_mul_ps(a, b); }
INFER__V16 __m512 infer__v16_fma(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }

INFER__V16 __m512 infer__v16_load_f16(const uint8_t *from) {
    return _mm512_maskz_cvtph_ps(INFER__ALL, infer__v8_load_ints(from));
}

/* ---- Tiles of codes. A step takes two words from each of two vectors' worth of rows, and adds their products with
 * eight codes of four inputs to the sums. After a group's steps, the sums are settled into one integer a row. ---- */

/* AVX2 multiplies a byte without a sign by one with. A negative code keeps its magnitude and flips the input's bits,
 * which gives the product less that magnitude. So the tile gains masks, and the sums start from what they will lack. */
enum { INFER__TILE_MASKS = sizeof(infer__span) / sizeof(float) * INFER__TILE_ROWS };

INFER__V8_TARGET static void infer__avx2_arrange_codes(infer__span_form form, float *tile) {
    if (form.range != INFER__CODES_SIGNED) return;
    for (size_t group = 0; group < form.groups; group++) {
        float *starts =
            tile + (INFER__SPAN / 4 + form.groups + infer__factor_place(form.groups, group)) * INFER__TILE_ROWS;
        __m256i lacking[4];
        INFER__EACH (i, 4) lacking[i] = _mm256_setzero_si256();
        for (size_t at = 0; at < INFER__SPAN / form.groups; at += 4) {
            float *word = tile + infer__code_place(form.groups, group, at) * (INFER__TILE_ROWS / 4);
            INFER__EACH (i, 4) {
                const __m256i codes = infer__v8_load_ints(word + 8 * i), magnitudes = _mm256_abs_epi8(codes);
                const __m256i masks = _mm256_cmpgt_epi8(_mm256_setzero_si256(), codes);
                lacking[i] = _mm256_add_epi16(lacking[i], _mm256_maddubs_epi16(magnitudes, masks));
                infer__v8_store_ints(word + 8 * i, magnitudes);
                infer__v8_store_ints(word + INFER__TILE_MASKS + 8 * i, masks);
            }
        }
        INFER__EACH (i, 4) infer__v8_store_ints(starts + 8 * i, _mm256_madd_epi16(lacking[i], _mm256_set1_epi16(-1)));
    }
}

INFER__V8 void infer__avx2_step(infer__code_range range, __m256i sums[][2], const float *tile,
                                const int8_t *const *inputs, size_t at) {
    const int is_signed = range == INFER__CODES_SIGNED;
    INFER__EACH (word, 2)
        INFER__EACH (j, INFER__TILE_INPUTS)
            INFER__EACH (i, 2) {
                const float *codes = tile + word * INFER__TILE_ROWS + 8 * i;
                __m256i input = infer__v8_splat_int(infer__load_u32((const uint8_t *)inputs[j] + at + 4 * word));
                if (is_signed) input = _mm256_xor_si256(input, infer__v8_load_ints(codes + INFER__TILE_MASKS));
                const __m256i pairs = _mm256_maddubs_epi16(infer__v8_load_ints(codes), input);
                sums[j][i] = infer__v8_add_sums(is_signed, sums[j][i], is_signed ? infer__v8_widen_sums(pairs) : pairs);
                INFER__PIN(sums[j][i]);
            }
}

INFER__V8 __m256i infer__avx2_settle(infer__code_range range, __m256i sums[][2], size_t input, size_t vector) {
    return range == INFER__CODES_SIGNED ? sums[input][vector] : infer__v8_widen_sums(sums[input][vector]);
}

#define INFER__VNNI_LEVEL(target, level, layer, add_products) \
    target INFER__INLINE void infer__##level##_step(infer__code_range range, infer__##layer##_ints sums[][2], \
                                                    const float *tile, const int8_t *const *inputs, size_t at) { \
        (void)range; \
        INFER__EACH (word, 2) \
            INFER__EACH (j, INFER__TILE_INPUTS) \
                INFER__EACH (i, 2) { \
                    const float *codes = tile + word * INFER__TILE_ROWS + infer__##layer##_lanes * i; \
                    const uint32_t input = infer__load_u32((const uint8_t *)inputs[j] + at + 4 * word); \
                    sums[j][i] = add_products(sums[j][i], infer__##layer##_load_ints(codes), \
                                              infer__##layer##_splat_int(input)); \
                } \
    } \
    target INFER__INLINE infer__##layer##_ints infer__##level##_settle( \
        infer__code_range range, infer__##layer##_ints sums[][2], size_t input, size_t vector) { \
        (void)range; \
        return sums[input][vector]; \
    }

INFER__VNNI_LEVEL(INFER__V16_TARGET, avx512, v16, _mm512_dpbusd_epi32)
#ifdef INFER__AVX_VNNI
INFER__VNNI_LEVEL(INFER__VNNI_TARGET, avxvnni, v8, _mm256_dpbusd_avx_epi32)
#endif

/* VNNI takes codes without a sign, so 128 moves from the offsets to the codes. */
INFER__V8_TARGET static void infer__vnni_arrange_codes(infer__span_form form, float *tile) {
    float *scales = tile + (size_t)INFER__SPAN / 4 * INFER__TILE_ROWS;
    const size_t scale_count = (size_t)form.groups * INFER__TILE_ROWS;
    if (form.range != INFER__CODES_SIGNED) return;
    for (; tile < scales; tile += INFER__TILE_ROWS) {
        INFER__EACH (i, 4)
            infer__v8_store_ints(tile + 8 * i,
                                 infer__v8_xor(infer__v8_load_ints(tile + 8 * i), infer__v8_splat_int(0x80808080)));
    }
    for (size_t i = 0; i < scale_count; i += 8)
        infer__v8_store(scales + scale_count + i, infer__v8_mul(infer__v8_load(scales + i), infer__v8_splat(-128)));
}
