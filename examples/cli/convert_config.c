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
    model_layout layout;
    int classifies;
} family;

static const family families[] = {
    {"LlamaForCausalLM", "llama", .context_length = 2048, .interleaves_rope = 1},
    {"MistralForCausalLM", "llama", .context_length = 131072, .window = 4096, .interleaves_rope = 1},
    {"Qwen2ForCausalLM", "qwen2", .context_length = 32768, .window = 4096, .window_switch = "use_sliding_window"},
    {"Qwen3ForCausalLM", "qwen3", .context_length = 32768, .window = 4096, .window_switch = "use_sliding_window",
     .head_size = 128, .has_head_norms = 1},
    {"GPT2LMHeadModel", "gpt2", .context_length = 1024, .layout = LAYOUT_GPT2},
    {"BertModel", "bert", .context_length = 512, .layout = LAYOUT_BERT},
    {"BertForSequenceClassification", "bert", .context_length = 512, .layout = LAYOUT_BERT, .classifies = 1},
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
    cli_fail("architecture '%s' cannot be converted; Llama, Mistral, Qwen2, Qwen3, GPT-2 and BERT can", name);
}

static void require_text(const infer_json *config, const char *key, const char *wanted, const char *synonym) {
    const char *text = json_text(config, key, wanted);
    if (strcmp(text, wanted) != 0 && strcmp(text, synonym) != 0)
        cli_fail("config.json: %s '%s' is not supported", key, text);
}

static void require_flag(const infer_json *config, const char *key, int wanted) {
    if (json_flag(config, key, wanted) != wanted)
        cli_fail("config.json: %s must be %s", key, wanted ? "true" : "false");
}

static void read_shape(model_shape *model, const infer_json *config, const family *kind) {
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

/* ---- Layouts. Each returns the context length. ---- */

static uint32_t read_llama(conversion *job, const family *kind) {
    const infer_json *config = job->config;
    const char *prefix = kind->architecture;
    require_text(config, "hidden_act", "silu", "swish");
    read_shape(&job->model, config, kind);
    if (job->model.head_size % 2)
        cli_fail("config.json: head_dim must be even, not %u", (unsigned)job->model.head_size);
    put_float(job, convert_format(job, "%s.attention.layer_norm_rms_epsilon", prefix),
              positive(config, "rms_norm_eps", 1e-6));
    const uint32_t length = put_rope(job, prefix, size_of(config, "max_position_embeddings", kind->context_length));
    return limit_to_window(config, kind, length);
}

static uint32_t read_gpt2(conversion *job, const family *kind) {
    const infer_json *config = job->config;
    model_shape *model = &job->model;
    require_text(config, "activation_function", "gelu_new", "gelu_pytorch_tanh");
    require_flag(config, "scale_attn_weights", 1);
    require_flag(config, "scale_attn_by_inverse_layer_idx", 0);
    model->layers = size_of(config, "n_layer", REQUIRED);
    model->width = size_of(config, "n_embd", REQUIRED);
    model->hidden_width = size_of(config, "n_inner", 4 * model->width);
    model->vocabulary = size_of(config, "vocab_size", REQUIRED);
    model->heads = model->kv_heads = size_of(config, "n_head", REQUIRED);
    model->head_size = model->width / model->heads;
    if (model->width % model->heads) cli_fail("config.json: n_head must divide n_embd");
    model->ties_embeddings = json_flag(config, "tie_word_embeddings", 1);
    put_float(job, "gpt2.attention.layer_norm_epsilon", positive(config, "layer_norm_epsilon", 1e-5));
    return model->positions = size_of(config, "n_positions", kind->context_length);
}

/* GGUF's number for what a Sentence Transformers folder asks for; without that, the mean. */
static uint32_t read_pooling(conversion *job) {
    static const char *const modes[][2] = {{"mean", "pooling_mode_mean_tokens"},
                                           {"cls", "pooling_mode_cls_token"},
                                           {"lasttoken", "pooling_mode_lasttoken"}};
    if (convert_has_file(job, "2_Dense/config.json")) cli_fail("the Dense module after pooling is not supported");
    if (!convert_has_file(job, "modules.json") && !convert_has_file(job, "1_Pooling/config.json")) return 1;
    const infer_json *settings = convert_json(job, "1_Pooling/config.json");
    size_t chosen = 0;
    for (size_t i = 0; i < settings->count; i++) {
        const infer_json *item = &settings->items[i];
        chosen += strstr(item->key.data, "pooling_mode") == item->key.data && (item->integer || item->string.data);
    }
    for (uint32_t i = 0; chosen == 1 && i < CLI_COUNT(modes); i++) {
        if (!strcmp(json_text(settings, "pooling_mode", ""), modes[i][0]) || json_flag(settings, modes[i][1], 0)) {
            return i + 1;
        }
    }
    cli_fail("1_Pooling/config.json must choose one of the mean, the first token and the last token");
}

static uint32_t read_bert(conversion *job, const family *kind) {
    enum { POOLING_RANK = 4 };
    const infer_json *config = job->config, *labels = json_member(config, "id2label", INFER_JSON_OBJECT);
    model_shape *model = &job->model;
    require_text(config, "hidden_act", "gelu", "gelu_python");
    require_text(config, "position_embedding_type", "absolute", "absolute");
    require_flag(config, "is_decoder", 0);
    read_shape(model, config, kind);
    model->token_types = size_of(config, "type_vocab_size", 2);
    if (kind->classifies) model->labels = labels && labels->count ? (uint32_t)labels->count : 2;
    put_float(job, "bert.attention.layer_norm_epsilon", positive(config, "layer_norm_eps", 1e-12));
    put_flag(job, "bert.attention.causal", 0);
    put_u32(job, "bert.pooling_type", kind->classifies ? POOLING_RANK : read_pooling(job));
    put_u32(job, "tokenizer.ggml.token_type_count", model->token_types);
    return model->positions = size_of(config, "max_position_embeddings", kind->context_length);
}

void convert_config(conversion *job) {
    static uint32_t (*const readers[])(conversion *, const family *) = {
        [LAYOUT_LLAMA] = read_llama, [LAYOUT_GPT2] = read_gpt2, [LAYOUT_BERT] = read_bert};
    job->config = convert_json(job, "config.json");
    const family *kind = find_family(job->config);
    const char *prefix = kind->architecture;
    if (json_member(job->config, "quantization_config", INFER_JSON_OBJECT)) {
        cli_fail("config.json has a quantization_config; convert the model that it was quantised from");
    }
    put_text(job, "general.architecture", prefix);
    job->model.layout = kind->layout;
    const uint32_t context_length = readers[kind->layout](job, kind);
    const struct {
        const char *key;
        uint32_t value;
    } sizes[] = {
        {"context_length", context_length},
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
}
