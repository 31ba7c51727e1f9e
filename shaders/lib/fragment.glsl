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
#define from_lane_xor subgroupShuffleXor
#define fused fma
#define keep_loads_here subgroupBarrier

// Drivers number the left's four registers in two ways.
layout(constant_id = K_LEFT_BY_ROWS) const bool LEFT_BY_ROWS = false;

// Elements are named by literals: with a loop, however short, the compiler may put a matrix in memory.
#define SET_PAIR(matrix, first, word)                                                                                  \
    matrix[first] = unpackFloat2x16(word).x, matrix[first + 1] = unpackFloat2x16(word).y

vec4 multiply_add(in uvec4 left_words, uvec2 right_words, vec4 old_sums) {
    coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> left;
    coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB> right;
    coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator> sums;
    if (LEFT_BY_ROWS) left_words = left_words.xzyw;
    SET_PAIR(left, 0, left_words.x), SET_PAIR(left, 2, left_words.y);
    SET_PAIR(left, 4, left_words.z), SET_PAIR(left, 6, left_words.w);
    SET_PAIR(right, 0, right_words.x), SET_PAIR(right, 2, right_words.y);
    sums[0] = old_sums.x, sums[1] = old_sums.y, sums[2] = old_sums.z, sums[3] = old_sums.w;
    sums = coopMatMulAdd(left, right, sums);
    return vec4(sums[0], sums[1], sums[2], sums[3]);
}

#else

// Every team must make every call, since these use workgroup barriers.
const bool TEAMS_IN_LOCKSTEP = true;

#define LANE (gl_LocalInvocationIndex % 32)
#define TEAM (gl_LocalInvocationIndex / 32)
#define keep_loads_here()

// A software driver's fma rounds twice. Adding 1.5 * 2^23 of f16's last place rounds an f32 as f16 would.
f16vec2 fused(f16vec2 a, f16vec2 b, f16vec2 c) {
    const vec2 exact = vec2(a) * vec2(b) + vec2(c);
    const vec2 shift = max(uintBitsToFloat(floatBitsToUint(exact) & 0x7f800000u), 1.0 / 16384) * 12288;
    precise vec2 rounded = exact + shift - shift;
    return f16vec2(rounded);
}

shared uvec4 lanes_left[THREADS];
shared uvec2 lanes_right[THREADS];

vec4 multiply_add(uvec4 left, uvec2 right, in vec4 sums) {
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

float from_lane_xor(in float value, uint mask) {
    lanes_right[gl_LocalInvocationIndex].x = floatBitsToUint(value);
    barrier();
    value = uintBitsToFloat(lanes_right[gl_LocalInvocationIndex ^ mask].x);
    barrier();
    return value;
}

#endif
