// The shape of an attention step: infer__attention in src/model/plan.h.

layout(constant_id = K_HEAD_SIZE) const uint HEAD_SIZE = 32;
layout(constant_id = K_LATENT_SIZE) const uint LATENT_SIZE = 0;
layout(constant_id = K_GROUP) const uint GROUP = 1;
layout(constant_id = K_KV_HEADS) const uint KV_HEADS = 1;
layout(constant_id = K_WINDOW) const uint WINDOW = 0;
layout(constant_id = K_QUERY_AT) const uint QUERY_AT = 0;
layout(constant_id = K_QUERY_STRIDE) const uint QUERY_STRIDE = 32;

const bool DECODING = HAS(ATTENTION_DECODING), IS_LATENT = LATENT_SIZE != 0;
const uint VALUE_SIZE = IS_LATENT ? LATENT_SIZE : HEAD_SIZE;
const uint SLICES = DIVIDE_UP(HEAD_SIZE, 32); // a head is padded to these
const float LOG2_E = 1.4426950408889634;      // scores are in powers of two

// In quads. All tables but the sinks are as long as a padded head.
const uint FREQUENCIES_AT = 0, LONG_FREQUENCIES_AT = SLICES * 8, NORMS_AT = SLICES * 16, SINKS_AT = SLICES * 40;

// In quads, in the step's input.
uint query_index(uint row, uint head) {
    return (row * args.qkv_stride + QUERY_AT + head * QUERY_STRIDE) / 4;
}
