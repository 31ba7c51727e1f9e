/* The architectures, as departures from a pre-norm decoder with RMS norms, rotary attention and a gated network. What a
 * file shows by itself needs no mention here: biases, tied heads, fused tensors, experts, scales and pooling, and which
 * layers are recurrent or latent. */

enum {
    INFER__SPLIT_HALVES = 1 << 0, /* as in infer__rope. Converters reorder llama's heads so that pairs are adjacent */
    INFER__NO_ROPE = 1 << 1,
    INFER__LEARNED_POSITIONS = 1 << 2,
    INFER__HEAD_NORMS = 1 << 3, /* each query and key head is normed before it turns */
    INFER__VALUE_NORM = 1 << 4, /* values are too, without weights, and scores are not scaled */
    INFER__GATED_ATTENTION = 1 << 5,
    INFER__LAYER_NORMS = 1 << 6,
    INFER__SANDWICH_NORMS = 1 << 7, /* a part's result is normed too, and embeddings are scaled by the width's root */
    INFER__ENCODER = 1 << 8,        /* bidirectional; the residual is normed after each part, and nothing before it */
    INFER__UNGATED_NETWORK = 1 << 9,
    INFER__ONE_PART_LAYERS = 1 << 10, /* a layer mixes positions or has a network, never both */
    INFER__RAW_ROUTING = 1 << 11,     /* chosen experts' weights are not normalised, unless the file says so */
    INFER__PLAIN_WINDOWS = 1 << 12,   /* layers with a window have a rope of their own, which is never scaled */
    INFER__SMOOTH_YARN = 1 << 13,     /* the ends of YaRN's ramp are not rounded, unless the file says so */

    INFER__QWEN3 = INFER__SPLIT_HALVES | INFER__HEAD_NORMS,
    INFER__GEMMA = INFER__QWEN3 | INFER__SANDWICH_NORMS | INFER__PLAIN_WINDOWS,
    INFER__GPT2 = INFER__NO_ROPE | INFER__LEARNED_POSITIONS | INFER__LAYER_NORMS | INFER__UNGATED_NETWORK,
    INFER__NEMOTRON = INFER__NO_ROPE | INFER__UNGATED_NETWORK | INFER__ONE_PART_LAYERS | INFER__RAW_ROUTING,

    INFER__NEVER = 1 << 30 /* a period that no model reaches */
};

typedef struct infer__architecture {
    const char *name; /* general.architecture, and the prefix of the model's keys */
    uint32_t traits;
    infer__activation activation;
    uint32_t full_period;     /* if not 0, every layer has a window but each of this many */
    uint32_t ropeless_period; /* if not 0, each of this many layers has no rope */
} infer__architecture;

static const infer__architecture infer__architectures[] = {
    {"bert", INFER__GPT2 | INFER__ENCODER, INFER__ACTIVATION_GELU, 0, 0},
    {"deepseek2", INFER__RAW_ROUTING, INFER__ACTIVATION_SILU, 0, 0},
    {"gemma2", INFER__SPLIT_HALVES | INFER__SANDWICH_NORMS, INFER__ACTIVATION_GELU_TANH, 2, 0},
    {"gemma3", INFER__GEMMA, INFER__ACTIVATION_GELU_TANH, 6, 0},
    {"gemma4", INFER__GEMMA | INFER__VALUE_NORM, INFER__ACTIVATION_GELU_TANH, 6, 0},
    {"gpt-oss", INFER__SPLIT_HALVES | INFER__SMOOTH_YARN, INFER__ACTIVATION_CLAMPED_SILU, 2, 0},
    {"gpt2", INFER__GPT2, INFER__ACTIVATION_GELU_TANH, 0, 0},
    {"granite", 0, INFER__ACTIVATION_SILU, 0, 0},
    {"lfm2", INFER__QWEN3, INFER__ACTIVATION_SILU, INFER__NEVER, 0},
    {"lfm2moe", INFER__QWEN3, INFER__ACTIVATION_SILU, 0, 0},
    {"llama", 0, INFER__ACTIVATION_SILU, 0, 0},
    {"mistral3", 0, INFER__ACTIVATION_SILU, 0, 0},
    {"nemotron_h", INFER__NEMOTRON, INFER__ACTIVATION_RELU_SQUARED, 0, 0},
    {"nemotron_h_moe", INFER__NEMOTRON, INFER__ACTIVATION_RELU_SQUARED, 0, 0},
    {"nomic-bert", INFER__SPLIT_HALVES | INFER__LAYER_NORMS | INFER__ENCODER, INFER__ACTIVATION_SILU, 0, 0},
    {"phi3", INFER__SPLIT_HALVES, INFER__ACTIVATION_SILU, INFER__NEVER, 0},
    {"qwen2", INFER__SPLIT_HALVES, INFER__ACTIVATION_SILU, 0, 0},
    {"qwen3", INFER__QWEN3, INFER__ACTIVATION_SILU, 0, 0},
    {"qwen35", INFER__QWEN3 | INFER__GATED_ATTENTION, INFER__ACTIVATION_SILU, 0, 0},
    {"qwen35moe", INFER__QWEN3 | INFER__GATED_ATTENTION, INFER__ACTIVATION_SILU, 0, 0},
    {"qwen3moe", INFER__QWEN3, INFER__ACTIVATION_SILU, 0, 0},
    {"smollm3", 0, INFER__ACTIVATION_SILU, 0, 4},
};

static const infer__architecture *infer__find_architecture(const infer_gguf *gguf, infer_error *err) {
    const char *name = "";
    char known[256] = "";
    if (!infer__gguf_string(gguf, "general.architecture", INFER__REQUIRED, &name, err)) return NULL;
    for (size_t i = 0; i < INFER__COUNT(infer__architectures); i++) {
        if (!strcmp(infer__architectures[i].name, name)) return &infer__architectures[i];
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, " %s", infer__architectures[i].name);
    }
    infer__fail(err, INFER_ERROR_UNSUPPORTED, "architecture '%.24s' is not supported; these are:%s", name, known);
    return NULL;
}
