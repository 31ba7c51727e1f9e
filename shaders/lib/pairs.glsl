// Arithmetic on the two halves of a word: in f16 if the includer defines HALF_MATH, otherwise in f32.

#ifdef HALF_MATH
#define real2 f16vec2
#define from_halves unpackFloat2x16
#define from_scale_halves unpackFloat2x16
#else
#define real2 vec2
#define from_halves unpackHalf2x16

// Scales are often denormal in f16, which a device may flush. Lifting them into the normal range and back is exact.
vec2 from_scale_halves(uint bits) {
    const uint lift = ((bits & 0x7c00u) == 0 ? 0x0400u : 0u) | ((bits & 0x7c000000u) == 0 ? 0x04000000u : 0u);
    return unpackHalf2x16(bits | lift) - unpackHalf2x16(bits & 0x80008000u | lift);
}
#endif

uint move_bits(uint word, uint from, uint to) {
    return from >= to ? word >> (from - to) : word << (to - from);
}

// An integer put in the mantissa of the f16 1024 adds itself to it: a conversion in one logic operation. An instruction
// holds one constant, which the mask needs, so this one is disguised until the compiler keeps it in a register.
#define HALVES_OF_1024 (0x64006400u + args.unseen_zero * gl_LocalInvocationIndex)
#define HALVES_OF_64 (0x54005400u + args.unseen_zero * 3 * gl_LocalInvocationIndex)
