/* The library is compiled once, here. */
#define INFER_IMPLEMENTATION
#include "infer.h"
