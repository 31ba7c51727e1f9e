// Arithmetic on the two halves of a word: in f16 if the includer defines HALF_MATH, otherwise in f32.

uint move_bits(uint word, uint from, uint to) {
    return from >= to ? word >> (from - to) : word << (to - from);
}

// An integer put in the mantissa of the f16 1024 adds itself to it: a conversion in one logic operation. An instruction
// holds one constant, which the mask needs, so this one is disguised until the compiler keeps it in a register.
#define UNSEEN_ZERO ((args.first_group >> 31) * gl_LocalInvocationIndex)
#define HALVES_OF_1024 (0x64006400u + UNSEEN_ZERO)
#define HALVES_OF_64 (0x54005400u + UNSEEN_ZERO * 3)

// See weights.glsl for TINY and the boosts.
#ifdef HALF_MATH
#define real2 f16vec2
#define from_halves unpackFloat2x16
#define from_scale_halves unpackFloat2x16
#define TINY (1.0 / 16777216)
#define tiny_integers unpackFloat2x16
#define tiny_negative(integer) unpackFloat2x16((0x8000u | (integer)) * 0x10001u)
// Denormals are rounded already.
#define whole(values) (values)
#define negated_where(values, sign_bits) unpackFloat2x16(packFloat2x16(values) ^ (sign_bits))
#define boosted(scales, unit) ((scales) * from_halves(args.boosts[0]) * from_halves(args.boosts[1]))
#define boosted_float(scale, unit)                                                                                     \
    f16vec2(min((scale) * unpackHalf2x16(args.boosts[0]).x * unpackHalf2x16(args.boosts[1]).x, 65504))
#else
#define real2 vec2
#define from_halves unpackHalf2x16
#define TINY 1.0
#define tiny_integers(fields) (unpackHalf2x16((fields) | HALVES_OF_1024) - 1024)
#define tiny_negative(integer) vec2(-float(integer))
#define whole round
#define boosted(scales, unit) ((scales) * (unit))
#define boosted_float(scale, unit) vec2((scale) * (unit))

vec2 negated_where(vec2 values, uint sign_bits) {
    return uintBitsToFloat(floatBitsToUint(values) ^ uvec2(sign_bits << 16, sign_bits & 0x80000000u));
}

// Scales are often denormal in f16, which a device may flush. Lifting them into the normal range and back is exact.
vec2 from_scale_halves(uint bits) {
    const uint lift = ((bits & 0x7c00u) == 0 ? 0x0400u : 0u) | ((bits & 0x7c000000u) == 0 ? 0x04000000u : 0u);
    return unpackHalf2x16(bits | lift) - unpackHalf2x16(bits & 0x80008000u | lift);
}
#endif
