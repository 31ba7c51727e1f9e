#include "simd/simd.h"
#include "simd/portable.c"
#ifdef INFER__X86
#include "simd/x86.c"
#endif
#ifdef INFER__ARM
#include "simd/arm.c"
#endif
#ifdef INFER__CODE_KERNELS
#include "simd/read.c"
#include "simd/read_codebook.c"
#include "simd/spans.c"
#endif
#include "simd/levels.c"
#include "simd/product.c"
#include "simd/attention.c"
