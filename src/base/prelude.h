/* The C library's headers, and the small helpers that every layer uses. */

/* The library tests for NaN and infinity, and rounds by adding, so it opts out of the program's fast arithmetic. */
#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#if defined(__clang__) || defined(_MSC_VER)
#pragma float_control(precise, on, push)
#define INFER__RESTORE_ARITHMETIC _Pragma("float_control(pop)")
#else
#pragma GCC push_options
#pragma GCC optimize("no-fast-math", "no-finite-math-only")
#define INFER__RESTORE_ARITHMETIC _Pragma("GCC pop_options")
#endif
#else
#define INFER__RESTORE_ARITHMETIC
#endif

/* C++20 frowns on arithmetic between C's constants, which are enums. No vector crosses a call, so its ABI is moot. */
#ifdef __GNUC__
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wpsabi"
#endif
#if defined(__cplusplus) && __cplusplus >= 202002L
#pragma GCC diagnostic ignored "-Wdeprecated-enum-enum-conversion"
#pragma GCC diagnostic ignored "-Wdeprecated-enum-float-conversion"
#ifdef __clang__
#pragma GCC diagnostic ignored "-Wdeprecated-anon-enum-enum-conversion"
#endif
#endif
#define INFER__RESTORE_SETTINGS _Pragma("GCC diagnostic pop") INFER__RESTORE_ARITHMETIC
#else
#define INFER__RESTORE_SETTINGS INFER__RESTORE_ARITHMETIC
#endif

/* Code between these two takes too little of a program's time to repay the whole optimiser. Before version 12, gcc
 * forgets the command line's other options at such a pragma. */
#if defined(__OPTIMIZE__) && defined(__GNUC__) && __clang_major__ >= 10
#pragma GCC diagnostic ignored "-Wpragma-clang-attribute" /* feature macros may leave nothing between them */
#define INFER__BEGIN_COLD _Pragma("clang attribute push(__attribute__((minsize)), apply_to = function)")
#define INFER__END_COLD _Pragma("clang attribute pop")
#elif defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__) && __GNUC__ >= 12 && !defined(__EDG__)
#define INFER__BEGIN_COLD _Pragma("GCC push_options") _Pragma("GCC optimize(\"Og\")")
#define INFER__END_COLD _Pragma("GCC pop_options")
#else
#define INFER__BEGIN_COLD
#define INFER__END_COLD
#endif

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h> /* snprintf alone under INFER_NO_STDIO */
#include <stdlib.h>
#include <string.h>

#if defined(__GNUC__) || defined(__clang__)
#define INFER__PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define INFER__MAYBE_UNUSED __attribute__((unused)) /* for what only some feature macros call */
#else
#define INFER__PRINTF(format_at, first_at)
#define INFER__MAYBE_UNUSED
#endif

#define INFER__COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define INFER__MIN(a, b) ((a) < (b) ? (a) : (b))
#define INFER__MAX(a, b) ((a) > (b) ? (a) : (b))
#define INFER__DIVIDE_UP(value, divisor) (((value) + (divisor)-1) / (divisor))
#define INFER__ROUND_UP(value, multiple) (INFER__DIVIDE_UP(value, multiple) * (multiple))
#define INFER__ZERO(object) memset(&(object), 0, sizeof(object))

/* C++'s isfinite and isnan are functions, which the program may have compiled already with fast arithmetic. */
static inline int infer__is_finite(double value) {
    return fabs(value) <= DBL_MAX;
}

static inline int infer__is_nan(double value) {
    return !(value <= 0) && !(value > 0);
}
