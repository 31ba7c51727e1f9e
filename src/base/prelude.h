/* The C library's headers, and the small helpers that every layer uses. */

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h> /* snprintf alone under INFER_NO_STDIO */
#include <stdlib.h>
#include <string.h>

#ifdef __GNUC__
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
