/* config.json becomes the architecture's metadata. A setting that GGUF cannot express is refused, never dropped. */
#include "convert.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { REQUIRED = 0, LARGEST_SIZE = 1 << 24 };

/* The numbers are Transformers' defaults. */
typedef struct family {
    const char *class_name, *architecture;
    uint32_t context_length;
    uint32_t head_size;        /* 0: the width over the heads */
    uint32_t window;           /* 0: it has no sliding window */
    const char *window_switch; /* the setting that turns the window on, if it needs one */
    int interleaves_rope, has_head_norms;
} family;

static const family families[] = {
    {"LlamaForCausalLM", "llama", .context_length = 2048, .interleaves_rope = 1},
    {"MistralForCausalLM", "llama", .context_length = 131072, .window = 4096, .interleaves_rope = 1},
    {"Qwen2ForCausalLM", "qwen2", .context_length = 32768, .window = 4096, .window_switch = "use_sliding_window"},
    {"Qwen3ForCausalLM", "qwen3", .context_length = 32768, .window = 4096, .window_switch = "use_sliding_window",
     .head_size = 128, .has_head_norms = 1},
};

static double positive(const infer_json *object, const char *key, double fallback) {
    const infer_json *member = json_member(object, key, INFER_JSON_NUMBER);
    if (!member && fallback == REQUIRED) cli_fail("config.json lacks '%s'", key);
    if (!member) return fallback;
    if (member->number < FLT_MIN || member->number > FLT_MAX) {
        cli_fail("config.json: '%s' must be a positive 32-bit number, not %g", key, member->number);
    }
    return member->number;
}

static uint32_t size_of(const infer_json *object, const char *key, uint32_t fallback) {
    const double size = positive(object, key, fallback);
    if (size != floor(size) || size > LARGEST_SIZE) {
        cli_fail("config.json: '%s' must be a whole number up to %d, not %g", key, LARGEST_SIZE, size);
    }
    return (uint32_t)size;
}

static const family *find_family(const infer_json *config) {
    const infer_json *list = json_member(config, "architectures", INFER_JSON_ARRAY);
    const char *name = list && list->count ? list->items[0].string.data : NULL;
    if (!name) cli_fail("config.json names no class in 'architectures'");
    for (size_t i = 0; i < CLI_COUNT(families); i++) {
        if (!strcmp(name, families[i].class_name)) return &families[i];
    }
    cli_fail("architecture '%s' cannot be converted; Llama, Mistral, Qwen2 and Qwen3 for causal LM can", name);
}

static void read_shape(model_shape *model, const infer_json *config, const family *kind) {
    if (json_member(config, "quantization_config", INFER_JSON_OBJECT)) {
        cli_fail("config.json has a quantization_config; convert the model that it was quantised from");
    }
    const char *activation = json_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0) {
        cli_fail("config.json: hidden_act '%s' is not supported", activation);
    }
    model->layers = size_of(config, "num_hidden_layers", REQUIRED);
    model->width = size_of(config, "hidden_size", REQUIRED);
    model->hidden_width = size_of(config, "intermediate_size", REQUIRED);
    model->vocabulary = size_of(config, "vocab_size", REQUIRED);
    model->heads = size_of(config, "num_attention_heads", REQUIRED);
    model->kv_heads = size_of(config, "num_key_value_heads", model->heads);
    model->head_size = size_of(config, "head_dim", kind->head_size ? kind->head_size : model->width / model->heads);
    model->ties_embeddings = json_flag(config, "tie_word_embeddings", 0);
    model->interleaves_rope = kind->interleaves_rope;
    model->has_head_norms = kind->has_head_norms;
    if (model->heads % model->kv_heads) cli_fail("config.json: num_key_value_heads must divide num_attention_heads");
    if (model->head_size % 2) cli_fail("config.json: head_dim must be even, not %u", (unsigned)model->head_size);
}

/* Llama 3 leaves fast pairs alone, slows slow ones by `factor`, and blends between them. */
static const float *llama3_factors(conversion *job, const infer_json *rope, double base, uint32_t trained_length) {
    const double full_turn = 2 * acos(-1.0), factor = positive(rope, "factor", REQUIRED);
    const double low = positive(rope, "low_freq_factor", REQUIRED), high = positive(rope, "high_freq_factor", REQUIRED);
    const uint32_t pairs = job->model.head_size / 2;
    float *factors = convert_allocate(job, pairs, sizeof *factors);
    for (uint32_t i = 0; i < pairs; i++) {
        const double turns = trained_length * pow(base, -(double)i / pairs) / full_turn;
        double kept = turns > low;
        if (turns > low && turns < high) kept = (turns - low) / (high - low);
        factors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
    return factors;
}

static double yarn_magnitude(double factor, double weight) {
    return factor > 1 ? 1 + 0.1 * weight * log(factor) : 1;
}

/* What the model wants of YaRN's magnitude, over what an engine applies by itself. */
static double yarn_correction(const infer_json *rope, double factor) {
    if (positive(rope, "beta_fast", 32) != 32 || positive(rope, "beta_slow", 1) != 1 ||
        !json_flag(rope, "truncate", 1)) {
        cli_fail("config.json: YaRN's beta_fast, beta_slow and truncate must keep their defaults");
    }
    const infer_json *above = json_member(rope, "mscale", INFER_JSON_NUMBER);
    const infer_json *below = json_member(rope, "mscale_all_dim", INFER_JSON_NUMBER);
    double wanted = yarn_magnitude(factor, 1);
    if (above && below && above->number > 0 && below->number > 0) {
        wanted = yarn_magnitude(factor, above->number) / yarn_magnitude(factor, below->number);
    }
    return positive(rope, "attention_factor", wanted) / yarn_magnitude(factor, 1);
}

/* Returns the context length, which YaRN may raise. */
static uint32_t put_rope(conversion *job, const char *prefix, uint32_t context_length) {
    const infer_json *config = job->config, *newer = json_member(config, "rope_parameters", INFER_JSON_OBJECT);
    const infer_json *rope = json_member(config, "rope_scaling", INFER_JSON_OBJECT);
    if (!rope || !rope->count) rope = newer;
    const double base =
        positive(rope, "rope_theta", positive(newer, "rope_theta", positive(config, "rope_theta", 1e4)));
    if (positive(rope, "partial_rotary_factor", positive(config, "partial_rotary_factor", 1)) != 1) {
        cli_fail("config.json: partial_rotary_factor is not supported");
    }
    put_u32(job, convert_format(job, "%s.rope.dimension_count", prefix), job->model.head_size);
    put_float(job, convert_format(job, "%s.rope.freq_base", prefix), base);

    const char *type = json_text(rope, "rope_type", json_text(rope, "type", "default"));
    const uint32_t trained_length = size_of(rope, "original_max_position_embeddings", context_length);
    if (!strcmp(type, "default")) return context_length;
    if (!strcmp(type, "llama3") && !strcmp(prefix, "llama")) {
        job->model.rope_factors = llama3_factors(job, rope, base, trained_length);
        return context_length;
    }
    const int is_yarn = !strcmp(type, "yarn");
    if (!is_yarn && strcmp(type, "linear") != 0)
        cli_fail("config.json: rope scaling '%s' is not supported for %s", type, prefix);
    const double factor = positive(rope, "factor", is_yarn ? (double)context_length / trained_length : REQUIRED);
    put_text(job, convert_format(job, "%s.rope.scaling.type", prefix), type);
    put_float(job, convert_format(job, "%s.rope.scaling.factor", prefix), factor);
    if (!is_yarn) return context_length;
    put_u32(job, convert_format(job, "%s.rope.scaling.original_context_length", prefix), trained_length);
    const double correction = yarn_correction(rope, factor);
    if (correction != 1) put_float(job, convert_format(job, "%s.rope.scaling.attn_factor", prefix), correction);
    return (uint32_t)fmin(fmax(context_length, trained_length * factor), LARGEST_SIZE);
}

/* These architectures have no sliding window in GGUF, so the file is right only for as long as the window hides
 * nothing. */
static uint32_t limit_to_window(const infer_json *config, const family *kind, uint32_t context_length) {
    if (!kind->window || (kind->window_switch && !json_flag(config, kind->window_switch, 0))) return context_length;
    const uint32_t fallback =
        infer_json_get(config, "sliding_window") ? context_length : kind->window; /* null is none */
    const uint32_t window = size_of(config, "sliding_window", fallback);
    if (window >= context_length) return context_length;
    fprintf(stderr, "note: the context length is set to the model's sliding window, %u tokens\n", (unsigned)window);
    return window;
}

void convert_config(conversion *job) {
    const infer_json *config = job->config = convert_json(job, "config.json");
    const family *kind = find_family(config);
    const char *prefix = kind->architecture;
    read_shape(&job->model, config, kind);
    put_text(job, "general.architecture", prefix);
    const uint32_t length = put_rope(job, prefix, size_of(config, "max_position_embeddings", kind->context_length));
    const struct {
        const char *key;
        uint32_t value;
    } sizes[] = {
        {"context_length", limit_to_window(config, kind, length)},
        {"block_count", job->model.layers},
        {"embedding_length", job->model.width},
        {"feed_forward_length", job->model.hidden_width},
        {"vocab_size", job->model.vocabulary},
        {"attention.head_count", job->model.heads},
        {"attention.head_count_kv", job->model.kv_heads},
        {"attention.key_length", job->model.head_size},
        {"attention.value_length", job->model.head_size},
    };
    for (size_t i = 0; i < CLI_COUNT(sizes); i++) {
        put_u32(job, convert_format(job, "%s.%s", prefix, sizes[i].key), sizes[i].value);
    }
    put_float(job, convert_format(job, "%s.attention.layer_norm_rms_epsilon", prefix),
              positive(config, "rms_norm_eps", 1e-6));
}
