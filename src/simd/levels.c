/* Compiles the kernels for each level, and chooses one. The lesser and the greater level of a family share their text,
 * since no build has two families. */

#define INFER__FLOATS INFER__V(floats)
#define INFER__LANES ((size_t)INFER__V(lanes))
#define INFER__SQUARE INFER__MIN(INFER__LANES, 8) /* the side of what `transpose` turns */

#define INFER__K(name) infer__plain_##name
#define INFER__V(name) infer__v4_##name
#define INFER__TARGET
#define INFER__LEVEL_NAMES "cpu-portable", "CPU"
#define INFER__ARITHMETIC infer__v4_arithmetic
#include "simd/vectors.c"
#include "simd/kernels.c"

#ifdef INFER__CODE_KERNELS

/* INFER__RANGES gives the range that the level's kernel treats another as. With INFER__HAS_STARTS, the sums of
 * signed codes start from integers that are in the offsets' place. */
#define INFER__V(name) infer__v8_##name
#define INFER__TARGET INFER__V8_TARGET
#ifdef INFER__X86
#define INFER__K(name) infer__avx2_##name
#define INFER__LEVEL_NAMES "cpu-avx2", "CPU with AVX2"
#define INFER__RANGES(range) (range)
#define INFER__ARRANGE infer__avx2_arrange_codes
#define INFER__HAS_STARTS
#else
#define INFER__K(name) infer__dotprod_##name
#define INFER__LEVEL_NAMES "cpu-dotprod", "CPU with NEON dot products"
#define INFER__RANGES(range) ((range) == INFER__CODES_SIGNED ? INFER__CODES_SIGNED : INFER__CODES_TO_63)
#define INFER__ARRANGE NULL
#endif
#define INFER__ARITHMETIC infer__v8_arithmetic
#include "simd/vectors.c"
#include "simd/kernels.c"

#ifdef INFER__X86
#define INFER__K(name) infer__avx512_##name
#define INFER__V(name) infer__v16_##name
#define INFER__TARGET INFER__V16_TARGET
#define INFER__LEVEL_NAMES "cpu-avx512", "CPU with AVX-512 VNNI"
#define INFER__RANGES(range) INFER__CODES_TO_63
#else
#define INFER__K(name) infer__i8mm_##name
#define INFER__V(name) infer__v8_##name
#define INFER__TARGET
#define INFER__LEVEL_NAMES "cpu-i8mm", "CPU with NEON i8mm"
#define INFER__RANGES(range) ((range) == INFER__CODES_SIGNED ? INFER__CODES_SIGNED : INFER__CODES_TO_63)
#endif
#define INFER__ARRANGE INFER__K(arrange_codes)
#define INFER__ARITHMETIC infer__v8_arithmetic
#include "simd/kernels.c"

#endif

/* The levels that this processor has, from the least at 0. NULL past the last. */
static const infer__simd *infer__simd_level(uint32_t index) {
    if (index == 0) return &infer__plain_level;
#if defined(INFER__X86)
    if (index <= infer__simd_support()) return index == 1 ? &infer__avx2_level : &infer__avx512_level;
#elif defined(INFER__ARM)
    if (index <= infer__simd_support()) return index == 1 ? &infer__dotprod_level : &infer__i8mm_level;
#endif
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
