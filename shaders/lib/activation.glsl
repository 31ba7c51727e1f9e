// The activations of src/model/plan.h, under its numbers. Exponents are bounded because some drivers turn an overflow
// into NaN.

layout(constant_id = K_LIMIT) const float LIMIT = 0;
layout(constant_id = K_ACTIVATION) const uint ACTIVATION = 0;

const uint SILU = 1, GELU_TANH = 2, GELU = 3, RELU_SQUARED = 4, TANH = 5, CLAMPED_SILU = 6;

vec4 sigmoid(vec4 x) {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

vec4 silu(vec4 x) {
    return x / (1.0 + exp(min(-x, 80.0)));
}

vec4 soft_limit(vec4 x, float limit) {
    return limit * (2 * sigmoid(x * (2 / limit)) - 1);
}

// The normal distribution's integral, by formula 7.1.26 of Abramowitz and Stegun: within 1e-7.
vec4 normal_integral(vec4 x) {
    const vec4 t = 1.0 / (1.0 + 0.2316419 * abs(x));
    const vec4 series = t * (0.127414796 + t * (-0.142248368 + t * (0.7107068705 + t * (-0.7265760135 + t * 0.5307027145))));
    const vec4 tail = series * exp(max(-0.5 * x * x, -80.0));
    return mix(1 - tail, tail, lessThan(x, vec4(0)));
}

// `y` is 1 without a gate.
vec4 activate(in vec4 x, vec4 y) {
    if (ACTIVATION == SILU) return silu(x) * y;
    if (ACTIVATION == GELU_TANH) return x * sigmoid(x * (1.5957691216 + 0.0713548163 * x * x)) * y;
    if (ACTIVATION == GELU) return x * normal_integral(x) * y;
    if (ACTIVATION == RELU_SQUARED) return x * max(x, 0) * y;
    if (ACTIVATION == TANH) return soft_limit(x, LIMIT) * y;
    if (ACTIVATION != CLAMPED_SILU) return x * y;
    x = min(x, LIMIT);
    return x * sigmoid(1.702 * x) * (clamp(y, -LIMIT, LIMIT) + 1);
}
