// A 16x16 by 16x8 matrix product whose operands are put together in registers by a team of 32 lanes. Lane 4g + t holds
//   of the left:   rows g and g + 8 at columns 2t and 2t + 1, then the same at 2t + 8 and 2t + 9, in four words
//   of the right:  column g at rows 2t and 2t + 1, then at 2t + 8 and 2t + 9, in two words
//   of the sums:   row g at columns 2t and 2t + 1, then row g + 8
// Vulkan promises no such layout, so probe.comp checks it before any kernel relies on it.
//
// With EMULATED, the same contract runs through shared memory, so that a software driver can test these kernels.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#ifndef EMULATED
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_shuffle : require

const bool TEAMS_IN_LOCKSTEP = false;

#define LANE gl_SubgroupInvocationID
#define TEAM gl_SubgroupID
#define Left coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>
#define multiply_add coopMatMulAdd
#define from_lane_xor subgroupShuffleXor

// Drivers number the same four registers in two ways.
layout(constant_id = K_LEFT_BY_ROWS) const bool LEFT_BY_ROWS = false;

Left make_left(uvec4 words) {
    if (LEFT_BY_ROWS) words = words.xzyw;
    Left left;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        const f16vec2 pair = unpackFloat2x16(words[i]);
        left[2 * i] = pair.x;
        left[2 * i + 1] = pair.y;
    }
    return left;
}

Right make_right(uvec2 words) {
    Right right;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        const f16vec2 pair = unpackFloat2x16(words[i]);
        right[2 * i] = pair.x;
        right[2 * i + 1] = pair.y;
    }
    return right;
}

#else

// Every team must make every call, since these use workgroup barriers.
const bool TEAMS_IN_LOCKSTEP = true;

#define LANE (gl_LocalInvocationIndex % 32)
#define TEAM (gl_LocalInvocationIndex / 32)
#define Left uvec4
#define Right uvec2
#define Sums vec4
#define make_left uvec4
#define make_right uvec2

shared uvec4 lanes_left[THREADS];
shared uvec2 lanes_right[THREADS];

Sums multiply_add(Left left, Right right, Sums sums) {
    const uint thread = gl_LocalInvocationIndex;
    lanes_left[thread] = left;
    lanes_right[thread] = right;
    barrier();
    [[unroll]] for (uint t = 0; t < 4; t++) {
        const uvec4 rows = lanes_left[thread / 4 * 4 + t];
        const uint first_column = TEAM * 32 + thread % 4 * 8 + t;
        const mat2x4 columns = mat2x4(unpack_halves(lanes_right[first_column]),
                                      unpack_halves(lanes_right[first_column + 4]));
        sums += vec4(unpack_halves(rows.xz) * columns, unpack_halves(rows.yw) * columns);
    }
    barrier();
    return sums;
}

float from_lane_xor(float value, uint mask) {
    lanes_right[gl_LocalInvocationIndex].x = floatBitsToUint(value);
    barrier();
    value = uintBitsToFloat(lanes_right[gl_LocalInvocationIndex ^ mask].x);
    barrier();
    return value;
}

#endif
