#version 460
// Multiplies one pair of fragments that the host dealt to the lanes, so that it can check lib/fragment.glsl's contract.
#define ARGUMENTS copy_arguments
#include "lib/common.glsl"
#include "lib/fragment.glsl"

void main() {
    // The multiplication shows whether f16 arithmetic keeps denormals, which block scales need.
    uvec4 left = ConstWords4(args.from).at[LANE];
    const uvec4 right = ConstWords4(args.from).at[32 + LANE];
    left.x = packFloat2x16(unpackFloat2x16(left.x) * unpackFloat2x16(right.z));
    Floats4(args.to).at[LANE] = multiply_add(left, right.xy, vec4(0));
}
