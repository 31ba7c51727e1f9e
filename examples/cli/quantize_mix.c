/* Which type each tensor gets. The names and the mixes are llama.cpp's, so a name means the same size everywhere. */
#define _POSIX_C_SOURCE 200809L /* NOLINT */
#include "quantize.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The name, general.file_type, and the type of most tensors. */
/* clang-format off */
#define MIXES(X) \
    X(Q2_K_S, 21, Q2_K) X(Q2_K, 10, Q2_K) X(Q3_K_S, 11, Q3_K) X(Q3_K_M, 12, Q3_K) X(Q3_K_L, 13, Q3_K) \
    X(IQ4_XS, 30, IQ4_XS) X(IQ4_NL, 25, IQ4_NL) X(Q4_0, 2, Q4_0) X(Q4_1, 3, Q4_1) X(Q4_K_S, 14, Q4_K) \
    X(Q4_K_M, 15, Q4_K) X(Q5_0, 8, Q5_0) X(Q5_1, 9, Q5_1) X(Q5_K_S, 16, Q5_K) X(Q5_K_M, 17, Q5_K) \
    X(Q6_K, 18, Q6_K) X(Q8_0, 7, Q8_0) X(F16, 1, F16) X(BF16, 32, BF16) X(F32, 0, F32)
/* clang-format on */

#define NUMBER(name, file_type, type) name = (file_type),
#define ROW(name, file_type, type) {#name, name, INFER_TYPE_##type},
typedef enum mix_id { MIXES(NUMBER) } mix_id;

typedef struct named_mix {
    const char *name;
    mix_id id;
    infer_type type;
} named_mix;

static const named_mix mixes[] = {
    MIXES(ROW){"Q3_K", Q3_K_M, INFER_TYPE_Q3_K}, {"Q4_K", Q4_K_M, INFER_TYPE_Q4_K}, {"Q5_K", Q5_K_M, INFER_TYPE_Q5_K}};

static const named_mix *find_mix(const char *name) {
    char all[256] = "", number[16];
    for (size_t i = 0; i < CLI_COUNT(mixes); i++) {
        snprintf(number, sizeof number, "%d", (int)mixes[i].id);
        if (!strcasecmp(name, mixes[i].name) || !strcmp(name, number)) return &mixes[i];
        snprintf(all + strlen(all), sizeof all - strlen(all), " %s", mixes[i].name);
    }
    cli_fail("cannot quantize to '%s'; the types are%s", name, all);
}

uint32_t mix_file_type(const char *name) {
    return find_mix(name)->id;
}

static infer_type find_type(const char *option, const char *name) {
    for (size_t i = 0; i < CLI_COUNT(mixes); i++) {
        if (!strcasecmp(name, infer_type_name(mixes[i].type))) return mixes[i].type;
    }
    cli_fail("%s takes a type that can be written, such as q4_k, q8_0 or f16, not '%s'", option, name);
}

int is_float_type(infer_type type) {
    return type == INFER_TYPE_F32 || type == INFER_TYPE_F16 || type == INFER_TYPE_BF16;
}

uint64_t row_count(const infer_tensor *tensor) {
    return tensor->dimensions[1] * tensor->dimensions[2] * tensor->dimensions[3];
}

/* ---- What a tensor is ---- */

static int is_named(const infer_tensor *tensor, const char *part) {
    return strstr(tensor->name, part) != NULL;
}

/* Norms, routers, positions and convolutions are small, and sensitive or not used in products. */
static int may_change(const infer_tensor *tensor) {
    static const char *const kept[] = {"_norm.",      "ffn_gate_inp.", "position_embd", "token_types",
                                       "conv",        "altup",         "laurel",        "per_layer_model_proj",
                                       "attn_rel_b.", "time_mix_",     ".patch_embd",   ".patch_merger"};
    const size_t length = strlen(tensor->name), suffix = strlen("weight");
    if (row_count(tensor) == 1 || length < suffix || strcmp(tensor->name + length - suffix, "weight") != 0) return 0;
    for (size_t i = 0; i < CLI_COUNT(kept); i++) {
        if (is_named(tensor, kept[i])) return 0;
    }
    return is_float_type(tensor->type) || !infer_row_size(tensor->type, 1); /* not a table of integers */
}

static int makes_values(const infer_tensor *tensor) {
    return is_named(tensor, "attn_v.weight") || is_named(tensor, "attn_qkv.weight") ||
           is_named(tensor, "attn_kv_b.weight");
}

static long layer_of(const infer_tensor *tensor) {
    return strncmp(tensor->name, "blk.", 4) ? 0 : strtol(tensor->name + 4, NULL, 10) % INT32_MAX;
}

/* What the mixes ask of a model. */
typedef struct model_facts {
    const infer_gguf *gguf;
    const named_mix *mix;
    long layers, heads_per_key;
    int has_eight_experts, has_importance;
} model_facts;

/* The first layer's, if each has its own. */
static long read_size(const infer_gguf *gguf, const char *name, long otherwise) {
    const infer_value *architecture = infer_gguf_value(gguf, "general.architecture");
    if (!architecture || architecture->type != INFER_VALUE_STRING)
        cli_fail("the file names no architecture, so it is no model");
    char key[256];
    snprintf(key, sizeof key, "%s.%s", architecture->string.data, name);
    const infer_value *value = infer_gguf_value(gguf, key);
    if (!value) return otherwise;
    return (long)((value->count ? infer_value_element(value, 0).integer : value->integer) % (1 << 24));
}

/* ---- The mixes ---- */

/* The first and last eighths, and every third layer between them. */
static int is_favoured(long layer, long layers) {
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static infer_type type_for_values(const model_facts *model, const infer_tensor *tensor) {
    size_t count;
    const infer_tensor *tensors = infer_gguf_tensors(model->gguf, &count);
    long rank = 0, peers = 0; /* not every layer need have one */
    for (size_t i = 0; i < count; i++) {
        peers += makes_values(&tensors[i]);
        rank += makes_values(&tensors[i]) && layer_of(&tensors[i]) < layer_of(tensor);
    }
    const mix_id mix = model->mix->id;
    const int is_small = model->heads_per_key >= 4; /* so more bits cost little */
    infer_type type = model->mix->type;
    if (mix == Q2_K) type = INFER_TYPE_Q3_K;
    if ((mix == Q2_K || mix == Q2_K_S) && is_small) type = INFER_TYPE_Q4_K;
    if (mix == Q3_K_M) type = rank < 2 ? INFER_TYPE_Q5_K : INFER_TYPE_Q4_K;
    if (mix == Q3_K_L || (mix == Q4_K_S && rank < 4) || ((mix == IQ4_NL || mix == IQ4_XS) && is_small))
        type = INFER_TYPE_Q5_K;
    if ((mix == Q4_K_M || mix == Q5_K_M) && is_favoured(rank, peers)) type = INFER_TYPE_Q6_K;
    const int is_70b = model->layers == 80 && model->heads_per_key > 1;
    if (is_70b && (type == INFER_TYPE_Q3_K || type == INFER_TYPE_Q4_K)) type = INFER_TYPE_Q5_K;
    return model->has_eight_experts ? INFER_TYPE_Q8_0 : type;
}

static infer_type type_for_down(const model_facts *model, long layer) {
    const mix_id mix = model->mix->id;
    if (mix == Q2_K) return INFER_TYPE_Q3_K;
    if (mix == Q3_K_M) return layer < model->layers / 16 ? INFER_TYPE_Q5_K : INFER_TYPE_Q4_K;
    if (mix == Q3_K_L) return INFER_TYPE_Q5_K;
    if ((mix == Q4_K_M || mix == Q5_K_M) && is_favoured(layer, model->layers)) return INFER_TYPE_Q6_K;
    if (layer >= model->layers / 8) return model->mix->type;
    if (mix == Q2_K_S) return INFER_TYPE_Q4_K;
    if (mix == Q4_K_S || ((mix == IQ4_NL || mix == IQ4_XS) && !model->has_importance)) return INFER_TYPE_Q5_K;
    if (mix == Q4_0 && model->has_importance) return INFER_TYPE_Q4_1;
    if (mix == Q5_0 && model->has_importance) return INFER_TYPE_Q5_1;
    return model->mix->type;
}

static infer_type type_for_attention_output(const model_facts *model) {
    const mix_id mix = model->mix->id;
    if (model->has_eight_experts) {
        const int is_raised = mix == Q2_K || mix == Q3_K_S || mix == Q3_K_M || mix == Q4_K_S || mix == Q4_K_M ||
                              mix == IQ4_NL || mix == IQ4_XS;
        return is_raised ? INFER_TYPE_Q5_K : model->mix->type;
    }
    if (mix == Q2_K) return INFER_TYPE_Q3_K;
    if (mix == Q3_K_M) return INFER_TYPE_Q4_K;
    return mix == Q3_K_L ? INFER_TYPE_Q5_K : model->mix->type;
}

static infer_type type_in_mix(const model_facts *model, const infer_tensor *tensor) {
    const int is_tied = !infer_gguf_tensor(model->gguf, "output.weight");
    if (!strcmp(tensor->name, "output.weight") || (is_tied && is_named(tensor, "token_embd.weight"))) {
        return model->mix->id == Q8_0 || tensor->dimensions[0] % 256 ? INFER_TYPE_Q8_0 : INFER_TYPE_Q6_K;
    }
    if (makes_values(tensor)) return type_for_values(model, tensor);
    if (is_named(tensor, "attn_k.weight") && model->has_eight_experts) return INFER_TYPE_Q8_0;
    if (is_named(tensor, "attn_output.weight")) return type_for_attention_output(model);
    return is_named(tensor, "ffn_down") ? type_for_down(model, layer_of(tensor)) : model->mix->type;
}

/* For rows that are not whole blocks: a type of smaller blocks that is at least as exact. */
static infer_type type_that_fits(infer_type type, uint64_t width) {
    static const infer_type smaller[][2] = {{INFER_TYPE_Q2_K, INFER_TYPE_Q4_0}, {INFER_TYPE_Q3_K, INFER_TYPE_Q4_0},
                                            {INFER_TYPE_Q4_K, INFER_TYPE_Q5_0}, {INFER_TYPE_Q5_K, INFER_TYPE_Q5_1},
                                            {INFER_TYPE_Q6_K, INFER_TYPE_Q8_0}, {INFER_TYPE_IQ4_XS, INFER_TYPE_IQ4_NL}};
    if (infer_row_size(type, width)) return type;
    for (size_t i = 0; i < CLI_COUNT(smaller); i++) {
        if (smaller[i][0] == type && infer_row_size(smaller[i][1], width)) return smaller[i][1];
    }
    return INFER_TYPE_F16;
}

/* ---- The user's own choices ---- */

static void apply_pattern(const char *argument, const infer_tensor *sources, infer_tensor *tensors, size_t count) {
    const char *equals = strrchr(argument, '=');
    if (!equals) cli_fail("--tensor-type takes PATTERN=TYPE, not '%s'", argument);
    const infer_type type = find_type("--tensor-type", equals + 1);
    char *text = memcpy(cli_allocate(strlen(argument), 1), argument, (size_t)(equals - argument));
    regex_t pattern;
    if (regcomp(&pattern, text, REG_EXTENDED | REG_NOSUB)) cli_fail("'%s' is not a regular expression", text);
    size_t matches = 0;
    for (size_t i = 0; i < count; i++) {
        if (!may_change(&sources[i]) || regexec(&pattern, sources[i].name, 0, NULL, 0)) continue;
        tensors[i].type = type;
        matches++;
    }
    if (!matches) cli_fail("--tensor-type: no tensor that can be quantised matches '%s'", text);
    regfree(&pattern);
    free(text);
}

static void apply_choices(const mix_options *options, const infer_gguf *gguf, infer_tensor *tensors) {
    size_t count;
    const infer_tensor *sources = infer_gguf_tensors(gguf, &count);
    const infer_tensor *embedding = infer_gguf_tensor(gguf, "token_embd.weight"),
                       *output = infer_gguf_tensor(gguf, "output.weight");
    if (!output) output = embedding;
    for (size_t i = options->tensor_types.count; i--;) { /* so that the first match wins */
        apply_pattern(options->tensor_types.items[i], sources, tensors, count);
    }
    if (output && options->output_type)
        tensors[output - sources].type = find_type("--output-tensor-type", options->output_type);
    if (output && options->leave_output) tensors[output - sources].type = output->type;
    if (embedding && options->embedding_type)
        tensors[embedding - sources].type = find_type("--token-embedding-type", options->embedding_type);
}

infer_tensor *mix_tensors(const infer_gguf *model, const mix_options *options) {
    const long heads = read_size(model, "attention.head_count", 0),
               key_heads = read_size(model, "attention.head_count_kv", heads);
    const model_facts facts = {.gguf = model,
                               .mix = find_mix(options->name),
                               .layers = read_size(model, "block_count", 0),
                               .heads_per_key = key_heads ? heads / key_heads : 0,
                               .has_eight_experts = read_size(model, "expert_count", 0) == 8,
                               .has_importance = options->has_importance};
    size_t count, misfits = 0;
    const infer_tensor *sources = infer_gguf_tensors(model, &count);
    infer_tensor *tensors = cli_allocate(count, sizeof *tensors);
    const int is_pure = options->pure || is_float_type(facts.mix->type);
    for (size_t i = 0; i < count; i++) {
        tensors[i] = sources[i];
        if (may_change(&sources[i])) tensors[i].type = is_pure ? facts.mix->type : type_in_mix(&facts, &sources[i]);
    }
    apply_choices(options, model, tensors);
    for (infer_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const infer_type type = type_that_fits(tensor->type, tensor->dimensions[0]);
        misfits += type != tensor->type;
        tensor->type = type;
        tensor->size = infer_row_size(type, tensor->dimensions[0]) * row_count(tensor);
    }
    if (misfits)
        fprintf(stderr, "warning: %zu tensors get a larger type, since their rows are not whole blocks\n", misfits);
    return tensors;
}
