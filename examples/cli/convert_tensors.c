/* Matches the folder's tensors to GGUF's, checks their shapes, and streams them to the file a few rows at a time. */
#include "safetensors.h"
#include "setup.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* What a tensor needs on its way. */
enum { INTERLEAVED = 1, TRANSPOSED = 2, KEPT_F32 = 4 };

typedef struct source {
    const safetensor *stored; /* NULL for the rope factors */
    int treatment;
} source;

/* A tensor named `from` + ".weight", and its bias if there is one. */
typedef struct part {
    const char *from, *to;
    uint64_t rows, columns; /* no rows: this model lacks the part */
    int treatment;
} part;

typedef struct tensor_plan {
    conversion *job;
    safetensors stored;
    infer_type matrix_type;
    infer_tensor *tensors;
    source *sources; /* one for each tensor */
    size_t count;
    const char *root; /* what the names of the stored tensors start with, but for the head's */
} tensor_plan;

static safetensor *require(tensor_plan *plan, const char *name) {
    safetensor *stored = safetensors_find(&plan->stored, name);
    if (!stored) cli_fail("the safetensors lack tensor '%s'", name);
    return stored;
}

/* `columns` is 0 for a vector, which stays F32. */
static void add(tensor_plan *plan, safetensor *stored, const char *name, uint64_t rows, uint64_t columns,
                int treatment) {
    infer_tensor tensor = {name, INFER_TYPE_F32, 1, {rows, 1, 1, 1}, NULL, 0};
    if (columns) {
        const infer_type type = infer_row_size(plan->matrix_type, columns) ? plan->matrix_type : INFER_TYPE_F16;
        tensor = (infer_tensor){name, treatment & KEPT_F32 ? INFER_TYPE_F32 : type, 2, {columns, rows, 1, 1}, NULL, 0};
    }
    if (stored) {
        const int is_transposed = treatment & TRANSPOSED;
        const uint64_t *found = stored->shape.dimensions;
        const uint64_t wanted[] = {tensor.dimensions[is_transposed ? 1 : 0], tensor.dimensions[is_transposed ? 0 : 1],
                                   1, 1};
        if (memcmp(found, wanted, sizeof tensor.dimensions) != 0) {
            cli_fail("tensor '%s' is %llu x %llu, and config.json makes it %llu x %llu", stored->shape.name,
                     (unsigned long long)found[1], (unsigned long long)found[0], (unsigned long long)wanted[1],
                     (unsigned long long)wanted[0]);
        }
        stored->is_used = 1;
    }
    plan->tensors[plan->count] = tensor;
    plan->sources[plan->count++] = (source){stored, treatment};
}

static void add_parts(tensor_plan *plan, const char *from_prefix, const char *to_prefix, const part *parts,
                      size_t count) {
    conversion *job = plan->job;
    for (const part *each = parts; each < parts + count; each++) {
        if (!each->rows) continue;
        const char *from = convert_format(job, "%s%s", from_prefix, each->from);
        const char *to = convert_format(job, "%s%s", to_prefix, each->to);
        add(plan, require(plan, convert_format(job, "%s.weight", from)), convert_format(job, "%s.weight", to),
            each->rows, each->columns, each->treatment);
        safetensor *bias = safetensors_find(&plan->stored, convert_format(job, "%s.bias", from));
        if (bias && (each->columns || job->model.layout != LAYOUT_LLAMA)) {
            add(plan, bias, convert_format(job, "%s.bias", to), each->rows, 0, each->treatment & INTERLEAVED);
        }
    }
}

static void add_layers(tensor_plan *plan, const char *name, const part *parts, size_t count) {
    for (unsigned layer = 0; layer < plan->job->model.layers; layer++) {
        add_parts(plan, convert_format(plan->job, "%s%s.%u.", plan->root, name, layer),
                  convert_format(plan->job, "blk.%u.", layer), parts, count);
    }
}

/* A model saved without its head has no root, and so has `bare_name`. */
static void set_root(tensor_plan *plan, const char *root, const char *bare_name) {
    plan->root = safetensors_find(&plan->stored, bare_name) ? "" : root;
}

static int have_same_data(const safetensor *a, const safetensor *b) {
    enum { PIECE = 1 << 20 };
    int same = a->shape.type == b->shape.type && a->shape.size == b->shape.size;
    char *pieces = cli_allocate(2, PIECE);
    for (uint64_t done = 0; same && done < a->shape.size; done += PIECE) {
        const size_t size = a->shape.size - done < PIECE ? (size_t)(a->shape.size - done) : PIECE;
        same = !safetensors_read(a, done, pieces, size) && !safetensors_read(b, done, pieces + PIECE, size) &&
               !memcmp(pieces, pieces + PIECE, size);
    }
    free(pieces);
    return same;
}

/* A tied model may store its one matrix under either name, or under both. */
static void add_embedding_and_output(tensor_plan *plan, const char *stem) {
    const model_shape *model = &plan->job->model;
    const char *embedding_name = convert_format(plan->job, "%s%s.weight", plan->root, stem);
    const char *const output_name = "lm_head.weight";
    safetensor *output =
        model->ties_embeddings ? safetensors_find(&plan->stored, output_name) : require(plan, output_name);
    const int only_output = model->ties_embeddings && output && !safetensors_find(&plan->stored, embedding_name);
    safetensor *embedding = only_output ? output : require(plan, embedding_name);
    add(plan, embedding, "token_embd.weight", model->vocabulary, model->width, 0);
    if (output && model->ties_embeddings && have_same_data(embedding, output)) {
        output->is_used = 1;
    } else if (output) {
        add(plan, output, "output.weight", model->vocabulary, model->width, 0);
    }
}

static void add_llama(tensor_plan *plan) {
    const model_shape *model = &plan->job->model;
    const uint64_t width = model->width, head_norm = model->has_head_norms ? model->head_size : 0;
    const uint64_t queries = (uint64_t)model->heads * model->head_size;
    const uint64_t keys = (uint64_t)model->kv_heads * model->head_size;
    const int rotated = model->interleaves_rope ? INTERLEAVED : 0;
    const part last_norm = {"norm", "output_norm", width, 0, 0};
    const part layer[] = {
        {"input_layernorm", "attn_norm", width, 0, 0},
        {"self_attn.q_proj", "attn_q", queries, width, rotated},
        {"self_attn.k_proj", "attn_k", keys, width, rotated},
        {"self_attn.v_proj", "attn_v", keys, width, 0},
        {"self_attn.q_norm", "attn_q_norm", head_norm, 0, 0},
        {"self_attn.k_norm", "attn_k_norm", head_norm, 0, 0},
        {"self_attn.o_proj", "attn_output", width, queries, 0},
        {"post_attention_layernorm", "ffn_norm", width, 0, 0},
        {"mlp.gate_proj", "ffn_gate", model->hidden_width, width, 0},
        {"mlp.up_proj", "ffn_up", model->hidden_width, width, 0},
        {"mlp.down_proj", "ffn_down", width, model->hidden_width, 0},
    };
    plan->root = "model.";
    if (model->rope_factors) add(plan, NULL, "rope_freqs.weight", model->head_size / 2, 0, 0);
    add_embedding_and_output(plan, "embed_tokens");
    add_layers(plan, "layers", layer, CLI_COUNT(layer));
    add_parts(plan, plan->root, "", &last_norm, 1);
}

static void add_gpt2(tensor_plan *plan) {
    const model_shape *model = &plan->job->model;
    const uint64_t width = model->width;
    const part ends[] = {{"wpe", "position_embd", model->positions, width, KEPT_F32},
                         {"ln_f", "output_norm", width, 0, 0}};
    const part layer[] = {
        {"ln_1", "attn_norm", width, 0, 0},
        {"attn.c_attn", "attn_qkv", 3 * width, width, TRANSPOSED},
        {"attn.c_proj", "attn_output", width, width, TRANSPOSED},
        {"ln_2", "ffn_norm", width, 0, 0},
        {"mlp.c_fc", "ffn_up", model->hidden_width, width, TRANSPOSED},
        {"mlp.c_proj", "ffn_down", width, model->hidden_width, TRANSPOSED},
    };
    set_root(plan, "transformer.", "ln_f.weight");
    add_embedding_and_output(plan, "wte");
    add_parts(plan, plan->root, "", ends, CLI_COUNT(ends));
    add_layers(plan, "h", layer, CLI_COUNT(layer));
}

static void add_bert(tensor_plan *plan) {
    const model_shape *model = &plan->job->model;
    const uint64_t width = model->width;
    const part classifier = {"classifier", "cls.output", model->labels, width, KEPT_F32};
    const part ends[] = {
        {"embeddings.word_embeddings", "token_embd", model->vocabulary, width, 0},
        {"embeddings.position_embeddings", "position_embd", model->positions, width, KEPT_F32},
        {"embeddings.token_type_embeddings", "token_types", model->token_types, width, KEPT_F32},
        {"embeddings.LayerNorm", "token_embd_norm", width, 0, 0},
        {"pooler.dense", "cls", model->labels ? width : 0, width, 0},
    };
    const part layer[] = {
        {"attention.self.query", "attn_q", width, width, 0},
        {"attention.self.key", "attn_k", width, width, 0},
        {"attention.self.value", "attn_v", width, width, 0},
        {"attention.output.dense", "attn_output", width, width, 0},
        {"attention.output.LayerNorm", "attn_output_norm", width, 0, 0},
        {"intermediate.dense", "ffn_up", model->hidden_width, width, 0},
        {"output.dense", "ffn_down", width, model->hidden_width, 0},
        {"output.LayerNorm", "layer_output_norm", width, 0, 0},
    };
    set_root(plan, "bert.", "embeddings.word_embeddings.weight");
    add_parts(plan, plan->root, "", ends, CLI_COUNT(ends));
    add_layers(plan, "encoder.layer", layer, CLI_COUNT(layer));
    add_parts(plan, "", "", &classifier, 1);
}

static void add_all(tensor_plan *plan) {
    static void (*const adders[])(tensor_plan *) = {
        [LAYOUT_LLAMA] = add_llama, [LAYOUT_GPT2] = add_gpt2, [LAYOUT_BERT] = add_bert};
    adders[plan->job->model.layout](plan);
    for (size_t i = 0; i < plan->stored.count; i++) {
        const safetensor *stored = &plan->stored.tensors[i];
        if (stored->is_used || strstr(stored->shape.name, "pooler.dense")) continue; /* only a classifier uses that */
        cli_fail("tensor '%s' has no place in the model that config.json describes", stored->shape.name);
    }
}

static volatile sig_atomic_t interrupted;

static void note_interrupt(int signal_number) {
    (void)signal_number;
    interrupted = 1;
}

/* Removes the temporary file on the way out. */
static void check_step(infer_gguf_writer *writer, const char *tensor_name, const char *problem) {
    if (!problem && !interrupted) return;
    infer_gguf_writer_free(writer);
    cli_progress("converting", 1);
    if (!problem) cli_fail("interrupted");
    if (!tensor_name) cli_fail("%s", problem);
    cli_fail("tensor '%s': %s", tensor_name, problem);
}

static void write_data(infer_gguf_writer *writer, const void *data, size_t size) {
    infer_error err;
    check_step(writer, NULL, infer_gguf_write(writer, data, size, &err) ? NULL : err.message);
}

/* Room for as many rows as a head has, since interleaving moves rows within a head. */
typedef struct workspace {
    size_t rows;
    char *input, *output;
    float *weights; /* one row */
} workspace;

/* The whole of a stored matrix with its rows as columns, for the caller to free. */
static char *read_transposed(const safetensor *stored, const char **problem) {
    const size_t width = stored->shape.dimensions[0], rows = stored->shape.dimensions[1];
    const size_t size = infer_row_size(stored->shape.type, 1);
    char *matrix = cli_allocate(width * rows, size), *transposed = cli_allocate(width * rows, size);
    *problem = safetensors_read(stored, 0, matrix, stored->shape.size);
    for (size_t i = 0; i < width * rows; i++)
        memcpy(transposed + (i % width * rows + i / width) * size, matrix + i * size, size);
    free(matrix);
    return transposed;
}

static void write_tensor(infer_gguf_writer *writer, const infer_tensor *tensor, const source *from, workspace space) {
    const safetensor *stored = from->stored;
    const size_t rows = tensor->dimensions[tensor->dimension_count - 1];
    const size_t columns = tensor->dimension_count == 2 ? tensor->dimensions[0] : 1;
    const size_t stored_row_size = infer_row_size(stored->shape.type, columns);
    const size_t row_size = infer_row_size(tensor->type, columns);
    const char *problem = NULL;
    char *transposed = from->treatment & TRANSPOSED ? read_transposed(stored, &problem) : NULL;
    for (uint64_t done = 0; done < rows; done += space.rows) {
        const size_t count = rows - done < space.rows ? (size_t)(rows - done) : space.rows;
        const char *inputs = transposed ? transposed + done * stored_row_size : space.input;
        if (!transposed)
            problem = safetensors_read(stored, done * stored_row_size, space.input, count * stored_row_size);
        infer_error err;
        for (size_t row = 0; !problem && row < count; row++) {
            const size_t stored_row = from->treatment & INTERLEAVED ? row % 2 * (space.rows / 2) + row / 2 : row;
            const char *input = inputs + stored_row * stored_row_size;
            if (!infer_dequantize(stored->shape.type, input, space.weights, columns, &err) ||
                !infer_quantize(tensor->type, space.weights, space.output + row * row_size, columns, &err)) {
                problem = err.message;
            }
        }
        check_step(writer, stored->shape.name, problem);
        write_data(writer, space.output, count * row_size);
    }
    free(transposed);
}

static void write_all(const tensor_plan *plan, const char *path) {
    conversion *job = plan->job;
    size_t longest_row = 0;
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->tensors[i].dimensions[0] > longest_row) longest_row = plan->tensors[i].dimensions[0];
    }
    workspace space = {.rows = job->model.head_size, .weights = convert_allocate(job, longest_row, sizeof(float))};
    space.input = convert_allocate(job, space.rows, longest_row * sizeof(float));
    space.output = convert_allocate(job, space.rows, longest_row * sizeof(float));

    signal(SIGINT, note_interrupt);
    signal(SIGTERM, note_interrupt);
    infer_error err;
    infer_gguf_writer *writer =
        infer_gguf_writer_new(path, job->values, job->value_count, plan->tensors, plan->count, NULL, &err);
    cli_check(&err);
    for (size_t i = 0; i < plan->count; i++) {
        cli_progress("converting", (double)i / (double)plan->count);
        if (plan->sources[i].stored) {
            write_tensor(writer, &plan->tensors[i], &plan->sources[i], space);
        } else {
            write_data(writer, job->model.rope_factors, plan->tensors[i].dimensions[0] * sizeof(float));
        }
    }
    infer_gguf_commit(writer, &err);
    infer_gguf_writer_free(writer);
    cli_progress("converting", 1);
    cli_check(&err);
}

void convert_tensors(conversion *job, const char *path, infer_type type) {
    tensor_plan plan = {.job = job, .stored = safetensors_list(job), .matrix_type = type};
    const size_t most = plan.stored.count + 1; /* with the rope factors */
    plan.tensors = convert_allocate(job, most, sizeof *plan.tensors);
    plan.sources = convert_allocate(job, most, sizeof *plan.sources);
    add_all(&plan);
    write_all(&plan, path);
    free(plan.stored.tensors);
}
