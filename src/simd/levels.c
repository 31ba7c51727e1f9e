/* Compiles the kernels for each level, and chooses one. */

#define INFER__FLOATS INFER__V(floats)
#define INFER__LANES ((size_t)INFER__V(lanes))
#define INFER__HELPER INFER__TARGET INFER__INLINE
#define INFER__KERNEL INFER__TARGET static

#define INFER__V(name) infer__v4_##name
#define INFER__TARGET
#include "simd/vectors.c"
#include "simd/float_tiles.c"
#undef INFER__V
#undef INFER__TARGET

/* The levels of both families share their text, since no build has both families. INFER__TELLS says whether a range
 * is a kind that the level has a kernel for; it treats the others as INFER__CODES_TO_15. With INFER__NARROW_SUMS, a
 * level adds products up in 16 bits. */
#ifdef INFER__CODE_KERNELS

#define INFER__V(name) infer__v8_##name
#define INFER__TARGET INFER__V8_TARGET
#ifdef INFER__X86
#define INFER__K(name) infer__avx2_##name
#define INFER__TELLS(range, kind) ((range) == (kind))
#define INFER__NARROW_SUMS
#else
#define INFER__K(name) infer__dotprod_##name
#define INFER__TELLS(range, kind) ((kind) == INFER__CODES_SIGNED && (range) == INFER__CODES_SIGNED)
#endif
#include "simd/vectors.c"
#include "simd/float_tiles.c"
#include "simd/code_tiles.c"
#undef INFER__K
#undef INFER__NARROW_SUMS

#ifdef INFER__X86
#undef INFER__TELLS
#define INFER__TELLS(range, kind) 0
#ifdef INFER__AVX_VNNI
#undef INFER__TARGET
#define INFER__TARGET INFER__VNNI_TARGET
#define INFER__K(name) infer__avxvnni_##name
#include "simd/code_tiles.c"
#undef INFER__K
#else
#define infer__avxvnni_multiply_codes NULL
#endif
#undef INFER__V
#undef INFER__TARGET
#define INFER__V(name) infer__v16_##name
#define INFER__TARGET INFER__V16_TARGET
#define INFER__K(name) infer__avx512_##name
#include "simd/float_tiles.c"
#else
#define INFER__K(name) infer__i8mm_##name
#endif
#include "simd/code_tiles.c"

#else
#define infer__simd_support() 0u
#endif

/* The levels that this processor has, from the least at 0. NULL past the last. */
static const infer__simd *infer__simd_level(uint32_t index) {
    static const infer__simd levels[] = {
        {"cpu-portable", "CPU", &infer__v4_arithmetic, infer__v4_multiply_floats, NULL, NULL},
#if defined(INFER__X86)
        {"cpu-avx2", "CPU with AVX2", &infer__v8_arithmetic, infer__v8_multiply_floats, infer__avx2_multiply_codes,
         infer__avx2_arrange_codes},
        {"cpu-avxvnni", "CPU with AVX-VNNI", &infer__v8_arithmetic, infer__v8_multiply_floats,
         infer__avxvnni_multiply_codes, infer__vnni_arrange_codes},
        {"cpu-avx512", "CPU with AVX-512 VNNI", &infer__v8_arithmetic, infer__v16_multiply_floats,
         infer__avx512_multiply_codes, infer__vnni_arrange_codes},
#elif defined(INFER__ARM)
        {"cpu-dotprod", "CPU with NEON dot products", &infer__v8_arithmetic, infer__v8_multiply_floats,
         infer__dotprod_multiply_codes, NULL},
        {"cpu-i8mm", "CPU with NEON i8mm", &infer__v8_arithmetic, infer__v8_multiply_floats, infer__i8mm_multiply_codes,
         infer__i8mm_arrange_codes},
#endif
    };
    const uint32_t supported = infer__simd_support() << 1 | 1;
    for (uint32_t i = 0; i < INFER__COUNT(levels); i++) {
        const int is_built = !i || levels[i].multiply_codes;
        if (is_built && supported >> i & 1 && !index--) return &levels[i];
    }
    return NULL;
}

/* "cpu" is the best level. NULL if the processor has none of that name. */
static const infer__simd *infer__simd_named(const char *id) {
    const infer__simd *found = NULL, *level;
    for (uint32_t i = 0; (level = infer__simd_level(i)) != NULL; i++) {
        if (!strcmp(id, "cpu") || !strcmp(id, level->id)) found = level;
    }
    return found;
}
