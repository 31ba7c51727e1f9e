// What every kernel starts with: the host's definitions, and typed views of device addresses.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#ifdef HAS_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif

// See fragment.glsl. A software driver would take minutes to compile all those barriers unrolled.
#ifdef EMULATED
#define unroll dont_unroll
#endif

#define uint32_t uint
#define device_address uvec2
#include <shader_interface.h>

layout(local_size_x_id = K_THREADS) in;
const uint THREADS = gl_WorkGroupSize.x;

layout(constant_id = K_FLAGS) const uint FLAGS = 0;
#define HAS(what) ((FLAGS & (what)) != 0)

layout(constant_id = K_EPSILON) const float EPSILON = 0;

layout(push_constant) uniform Arguments {
    ARGUMENTS args;
};

#define VIEW(name, type, size)                                                                                         \
    layout(buffer_reference, buffer_reference_align = size) buffer name {                                              \
        type at[];                                                                                                     \
    };                                                                                                                 \
    layout(buffer_reference, buffer_reference_align = size) restrict readonly buffer Const##name {                     \
        type at[];                                                                                                     \
    }

VIEW(Words, uint, 4);
VIEW(Words2, uvec2, 8);
VIEW(Words4, uvec4, 16);
VIEW(Floats, float, 4);
VIEW(Floats2, vec2, 8);
VIEW(Floats4, vec4, 16);

// Macros, so that they can size arrays from specialisation constants.
#define DIVIDE_UP(value, divisor) (((value) + (divisor) - 1) / (divisor))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

uint workgroup_index() {
    return args.first_group + gl_WorkGroupID.x;
}

// 64-bit integers are optional in Vulkan.
uvec2 advance(uvec2 address, uint bytes) {
#ifdef HAS_INT64
    return unpackUint2x32(packUint2x32(address) + bytes);
#else
    uint carry;
    const uint low = uaddCarry(address.x, bytes, carry);
    return uvec2(low, address.y + carry);
#endif
}

// Element `varying + fixed`. Indices wrap at 32 bits, so only when it is added apart can the fixed part go into the
// load instruction, and neighbouring loads share one address.
#define LOAD(view, bytes, address, varying, fixed) view(advance(address, (varying) * (bytes))).at[fixed]

float sum_of(vec4 values) {
    return (values.x + values.y) + (values.z + values.w);
}

float largest_of(vec4 values) {
    return max(max(values.x, values.y), max(values.z, values.w));
}

// Saturates, so that no infinity reaches a product.
uvec2 pack_halves(in vec4 values) {
    values = clamp(values, -65504.0, 65504.0);
    return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
}

vec4 unpack_halves(uvec2 bits) {
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}

// Four fused operations, where `sum + dot(a, b)` would be five.
float add_products(vec4 a, vec4 b, float sum) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
