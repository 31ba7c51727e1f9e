/* Every GPU kernel against the scalar reference: all types, odd shapes, and tiles that only other devices would choose.
 */
#include "gpu.h"

static const infer_tier tiers[] = {INFER_TIER_FLOAT, INFER_TIER_INTEGER_DOT, INFER_TIER_MATRIX, INFER_TIER_FRAGMENT};

/* These two differ in their attention and their decoding, which the other two share with the first. */
static const infer_tier families[] = {INFER_TIER_FLOAT, INFER_TIER_FRAGMENT};

static void expect_on_every_tier(const tiny_spec *spec, const uint32_t *sizes, size_t total) {
    gpu_case test = gpu_case_new(spec, total);
    for (size_t i = 0; i < INFER__COUNT(tiers); i++) gpu_expect_batches(&test, gpu_tier(tiers[i]), sizes);
    gpu_case_free(&test);
}

static tiny_spec one_layer(const char *architecture, infer_type type) {
    tiny_spec spec = tiny_default(architecture);
    spec.layers = 1;
    tiny_set_types(&spec, type);
    return spec;
}

/* Each matrix has its own type, so segments stay apart and the gate is not paired. */
static void quantised_types(void) {
    static const infer_type types[TINY_PARTS] = {INFER_TYPE_Q6_K, INFER_TYPE_Q4_0, INFER_TYPE_Q4_1,
                                                 INFER_TYPE_Q5_0, INFER_TYPE_Q5_1, INFER_TYPE_Q8_0,
                                                 INFER_TYPE_Q4_K, INFER_TYPE_Q5_K, INFER_TYPE_Q6_K};
    static const uint32_t sizes[] = {19, 1, 0};
    tiny_spec spec = one_layer("llama", INFER_TYPE_F32);
    memcpy(spec.types, types, sizeof types);
    spec.ffn = 512;
    spec.all_biases = 1;
    expect_on_every_tier(&spec, sizes, 20);
}

/* Nothing here is a multiple of a cell, a strip or even a quad. */
static void float_types_and_odd_shapes(void) {
    static const uint32_t sizes[] = {3, 35, 0};
    tiny_spec spec = one_layer("qwen2", INFER_TYPE_F16);
    spec.types[TINY_GATE] = spec.types[TINY_UP] = spec.types[TINY_EMBEDDING] = INFER_TYPE_BF16;
    spec.types[TINY_DOWN] = INFER_TYPE_F32;
    spec.width = 134;
    spec.ffn = 171;
    spec.heads = 3;
    spec.kv_heads = 1;
    spec.head_size = 24;
    spec.vocabulary = 301;
    spec.all_biases = 1;
    expect_on_every_tier(&spec, sizes, 38);
}

/* The least that Vulkan promises, and limits that cut matrices and grids. */
static void smallest_device(void) {
    static const uint32_t sizes[] = {70, 1, 0};
    tiny_spec spec = one_layer("qwen3", INFER_TYPE_Q8_0);
    spec.tied = 1;
    spec.width = spec.ffn = 160;
    spec.head_size = 32;
    spec.vocabulary = 1600;
    gpu_case test = gpu_case_new(&spec, 71);
    for (size_t i = 0; i < INFER__COUNT(tiers); i++) {
        const infer_gpu_limits limits = {16384, 128, 7, tiers[i], 300000, 0};
        infer_model *model = gpu_load(&test.file, limits);
        if (!model) continue;
        CHECK(((infer__vk_backend *)model->backend)->weights.steps[0].matrix_count == 2);
        infer_context *context = gpu_context(model, 35, INFER_CACHE_F16);
        for (size_t k = 0; context && sizes[k]; k++) gpu_expect(&test, context, sizes[k], gpu_tolerance(model));
        infer_context_free(context);
        infer_model_free(model);
    }
    gpu_case_free(&test);
}

enum { MATRIX_ROWS = 20, MATRIX_COLUMNS = 256, MATRIX_WEIGHTS = MATRIX_ROWS * MATRIX_COLUMNS };

/* Random blocks whose largest weights are from 0.001 to 0.1, where many types' scales are denormal in f16. */
static void fill_blocks(const infer__type *type, uint8_t *blocks, float *weights) {
    uint64_t seed = type->block_bytes;
    for (size_t done = 0; done < MATRIX_WEIGHTS;) {
        for (size_t i = 0; i < type->block_bytes; i++) blocks[i] = (uint8_t)check_random(&seed);
        type->dequantize(blocks, weights + done, type->block_weights);
        int is_small = 1, is_tiny = 1;
        for (const float *weight = weights + done; weight < weights + done + type->block_weights; weight++) {
            is_small &= fabsf(*weight) <= 0.1f;
            is_tiny &= fabsf(*weight) < 0.001f;
        }
        if (!is_small || is_tiny) continue;
        done += type->block_weights;
        blocks += type->block_bytes;
    }
}

/* Multiplies by the unit vectors, `batch` at a time. Returns the worst error, relative to the largest weight of its 32
 * or more that share scales. */
static double error_of_weights(infer_matrix *matrix, const float *weights, size_t block_weights, size_t batch) {
    static float units[MATRIX_COLUMNS * MATRIX_COLUMNS], found[MATRIX_WEIGHTS];
    for (size_t i = 0; i < MATRIX_COLUMNS; i++) units[i * MATRIX_COLUMNS + i] = 1;
    for (size_t first = 0; first < MATRIX_COLUMNS; first += batch) {
        CHECK(
            infer_matrix_multiply(matrix, 0, units + first * MATRIX_COLUMNS, batch, found + first * MATRIX_ROWS, NULL));
    }
    double worst = 0;
    for (size_t first = 0; first < MATRIX_WEIGHTS; first += block_weights) {
        double largest = 0, error = 0;
        for (size_t i = first; i < first + block_weights; i++) {
            const double difference =
                fabs((double)found[i % MATRIX_COLUMNS * MATRIX_ROWS + i / MATRIX_COLUMNS] - weights[i]);
            largest = fmax(largest, fabsf(weights[i]));
            error = difference <= error ? error : difference;
        }
        worst = error / largest <= worst ? worst : error / largest;
    }
    return worst;
}

static void expect_every_weight(infer_tier tier, size_t batch, double tolerance) {
    static uint8_t blocks[MATRIX_WEIGHTS * 4];
    static float weights[MATRIX_WEIGHTS];
    const infer_options options = gpu_options(gpu_tier(tier));
    if (gpu_leaves_out(tier)) return;
    for (uint32_t number = 0; number <= INFER_TYPE_Q1_0; number++) {
        const infer__type *type = infer__type_info(number);
        if (!type || !type->dequantize) continue;
        fill_blocks(type, blocks, weights);
        const infer_tensor tensor = {"", (infer_type)number, 2, {MATRIX_COLUMNS, MATRIX_ROWS, 1, 1}, blocks, 0};
        infer_error err;
        infer_matrix *matrix = infer_matrix_new(&tensor, &options, &err);
        if (!matrix) {
            gpu_report(&err);
            return;
        }
        const double error = error_of_weights(matrix, weights, INFER__MAX(type->block_weights, 32), batch);
        if (!CHECK(error <= tolerance)) printf("    %s is off by %.2g in tier %d\n", type->name, error, (int)tier);
        infer_matrix_free(matrix);
    }
}

/* A fused multiply-add may differ from the reference's two operations in the last place. */
static void repacking_is_lossless(void) {
    expect_every_weight(INFER_TIER_FLOAT, 1, 2e-7);
}

static void every_type_becomes_its_bytes(void) {
    expect_every_weight(INFER_TIER_INTEGER_DOT, 32, 5e-7);
}

/* A scale, a minimum and a weight are each rounded once. One wrong code is off by 0.004 at the least. */
static void every_type_becomes_its_halves(void) {
    expect_every_weight(INFER_TIER_FRAGMENT, 16, 2e-3);
}

static void fragment_tilings(void) {
    static const struct {
        uint32_t rows;
        infer__vk_tiling tiling;
    } cases[] = {{2, {0, 2, 2, 0, 2, 2, 0, 0}}, {4, {0, 4, 1, 0, 1, 4, 0, 0}}, {70, {0, 48, 3, 0, 1, 4, 0, 0}}};
    tiny_spec spec = one_layer("llama", INFER_TYPE_Q4_0);
    spec.width = spec.ffn = 768;
    spec.heads = spec.kv_heads = 12;
    gpu_case test = gpu_case_new(&spec, 70);
    infer_model *model = gpu_load(&test.file, gpu_tier(INFER_TIER_FRAGMENT));
    for (size_t i = 0; model && i < INFER__COUNT(cases); i++) {
        infer_context *context = gpu_context(model, 128, INFER_CACHE_F16);
        REQUIRE(context);
        infer__vk_runner *runner = gpu_runner(context);
        runner->forced_tiling = cases[i].tiling;
        CHECK(infer__vk_complete_fragment_tiling(runner->device, runner->backend->weights.matrices,
                                                 &runner->forced_tiling));
        gpu_expect(&test, context, cases[i].rows, gpu_tolerance(model));
        infer_context_free(context);
    }
    infer_model_free(model);
    gpu_case_free(&test);
}

static void expect_one_token(infer_type type, uint32_t cells, uint32_t parts, int is_forced) {
    tiny_spec spec = one_layer("llama", INFER_TYPE_F32);
    spec.types[TINY_DOWN] = type;
    spec.width = spec.head_size = 32;
    spec.ffn = cells * INFER__CELL_COLUMNS;
    gpu_case test = gpu_case_new(&spec, 1);
    infer_model *model = gpu_load(&test.file, gpu_tier(INFER_TIER_FRAGMENT));
    infer_context *context = model ? gpu_context(model, 1, INFER_CACHE_F16) : NULL;
    if (context) {
        infer__vk_runner *runner = gpu_runner(context);
        const infer__vk_tiling tiling = {0, 1, 1, 0, 1, parts, 0, 0};
        if (is_forced) {
            runner->forced_tiling = tiling;
            CHECK(infer__vk_complete_fragment_tiling(runner->device, runner->backend->weights.matrices,
                                                     &runner->forced_tiling));
        }
        gpu_expect(&test, context, 1, gpu_tolerance(model));
        CHECK(runner->dispatches[runner->dispatch_count - 3].variant.constants[INFER__K_PARTS] == parts);
    }
    infer_context_free(context);
    infer_model_free(model);
    gpu_case_free(&test);
}

static void one_token_takes_its_cells_in_runs(void) {
    expect_one_token(INFER_TYPE_Q4_1, 34, 16, 0); /* the chosen teams share them unevenly */
    expect_one_token(INFER_TYPE_Q4_1, 37, 4, 1);  /* two runs of five, whose last step has a cell for one team */
    expect_one_token(INFER_TYPE_Q5_K, 12, 3, 1);  /* an odd step, between cells that share their units in twos */
}

static void a_last_wave_takes_finer_tiles(void) {
    tiny_spec spec = one_layer("llama", INFER_TYPE_Q4_0);
    spec.ffn = spec.head_size = 32;
    spec.heads = spec.kv_heads = 1;
    spec.width = 512;
    spec.vocabulary = 570;
    gpu_case test = gpu_case_new(&spec, 64);
    infer_model *model = gpu_load(&test.file, gpu_tier(INFER_TIER_FRAGMENT));
    infer_context *context = model ? gpu_context(model, 64, INFER_CACHE_F16) : NULL;
    if (context) {
        const infer__vk_runner *runner = gpu_runner(context);
        runner->device->adapter.processors = 2;
        gpu_expect(&test, context, 64, gpu_tolerance(model));
        CHECK(runner->dispatches[runner->dispatch_count - 2].arguments.product.first_strip == 32);
    }
    infer_context_free(context);
    infer_model_free(model);
    gpu_case_free(&test);
}

/* No driver at hand has matrices at every subgroup size, so the sharing of a tile is checked for all of them here. */
static void matrix_tiles_suit_every_subgroup_size(void) {
    static const uint32_t shapes[][2] = {{8, 8}, {8, 16}, {16, 8}, {16, 16}};
    static infer__vk_device device;
    infer__vk_adapter *adapter = &device.adapter;
    adapter->processors = 16;
    for (uint32_t variant = 0; variant < 5 * 4 * 2 * 3; variant++) {
        adapter->info.subgroup_size = 4u << variant % 5;
        adapter->matrix_m = shapes[variant / 5 % 4][0];
        adapter->matrix_n = shapes[variant / 5 % 4][1];
        if (adapter->matrix_n > 2 * adapter->info.subgroup_size) continue; /* never chosen */
        adapter->limits.invocations = variant / 20 % 2 ? 1024 : 128;
        adapter->limits.shared_memory_bytes = variant / 20 % 2 ? 65536 : 16384;
        const uint32_t rows = 9u << 3 * (variant / 40);
        const infer__vk_tiling tiling =
            infer__vk_strip_team_tiling(&device, infer__kernel_product_matrix, 256, rows, 0);
        REQUIRE(tiling.threads && tiling.team_tokens % adapter->matrix_n == 0);
        const uint32_t teams = tiling.tile_strips / tiling.team_strips * (tiling.tile_tokens / tiling.team_tokens);
        CHECK(teams * adapter->info.subgroup_size == tiling.threads);
    }
}

static tiny_spec for_attention(const char *architecture, uint32_t heads, uint32_t kv_heads, uint32_t head_size) {
    tiny_spec spec = one_layer(architecture, INFER_TYPE_F16);
    spec.width = spec.ffn = 32;
    spec.heads = heads;
    spec.kv_heads = kv_heads;
    spec.head_size = head_size;
    return spec;
}

static void head_shapes(void) {
    static const uint32_t sizes[] = {34, 2, 1, 0};
    tiny_spec specs[] = {for_attention("qwen3", 2, 2, 80), for_attention("llama", 18, 1, 16),
                         for_attention("qwen2", 3, 1, 256), for_attention("qwen3", 2, 1, 320)};
    specs[0].rope_dimensions = 32;
    specs[1].rope_scaling = "yarn";
    specs[1].rope_factor = 4;
    specs[1].rope_original_context = 16;
    for (size_t i = 0; i < INFER__COUNT(specs); i++) {
        gpu_case test = gpu_case_new(&specs[i], 37);
        for (size_t k = 0; k < INFER__COUNT(families); k++) gpu_expect_batches(&test, gpu_tier(families[k]), sizes);
        gpu_case_free(&test);
    }
}

/* Deep enough for several workgroups to share the keys, some of which then see only masked ones. */
static void split_keys(void) {
    static const uint32_t sizes[] = {160, 160, 160, 31, 1, 1, 40, 3, 0};
    const tiny_spec spec = for_attention("llama", 2, 1, 32);
    gpu_case test = gpu_case_new(&spec, 556);
    for (size_t i = 0; i < INFER__COUNT(families); i++) {
        infer_model *model = gpu_load(&test.file, gpu_tier(families[i]));
        infer_context *context = model ? gpu_context(model, 160, INFER_CACHE_F16) : NULL;
        for (size_t k = 0; context && sizes[k]; k++) gpu_expect(&test, context, sizes[k], gpu_tolerance(model));
        if (context) CHECK(gpu_dispatches(context, infer__kernel_attention_merge) == 1);
        infer_context_free(context);
        infer_model_free(model);
    }
    gpu_case_free(&test);
}

static size_t first_index_of(const int32_t *tokens, int32_t token) {
    size_t index = 0;
    while (tokens[index] != token) index++;
    return index;
}

/* One late key that every query favours by far more than f16's range, in a prompt that is staged. */
static void a_late_score_outgrows_the_old_maxima(void) {
    static const uint32_t sizes[] = {160, 160, 0};
    tiny_spec spec = for_attention("qwen2", 4, 1, 32);
    spec.rope_dimensions = 8;
    tiny_file file = tiny_build(&spec);
    float *query_bias = (float *)tiny_tensor(&file, "blk.0.attn_q.bias", NULL);
    uint16_t *keys = (uint16_t *)tiny_tensor(&file, "blk.0.attn_k.weight", NULL);
    uint16_t *embedding = (uint16_t *)tiny_tensor(&file, "token_embd.weight", NULL);
    int32_t tokens[320];
    tiny_tokens(tokens, 320, spec.vocabulary, 7);
    size_t late = 140;
    while (first_index_of(tokens, tokens[late]) < late) late++;
    for (size_t head = 0; head < 4; head++) query_bias[head * 32 + 31] = 8;
    for (size_t i = 0; i < 32; i++) keys[(size_t)31 * 32 + i] = infer__float_to_half(i ? 0 : 8);
    for (int32_t token = 0; token < (int32_t)spec.vocabulary; token++) {
        embedding[(size_t)token * 32] = infer__float_to_half(token == tokens[late] ? 100 : 0);
    }
    gpu_case test = gpu_case_of(file, spec.vocabulary, 320);
    CHECK(late < 192);
    gpu_expect_batches(&test, gpu_tier(INFER_TIER_FRAGMENT), sizes);
    gpu_case_free(&test);
}

/* Rounding to 8 bits costs 0.5% and to 4 bits 9%, which sharp attention multiplies by a few. */
static void quantised_caches(void) {
    static const uint32_t sizes[] = {67, 1, 1, 0};
    const tiny_spec spec = for_attention("qwen3", 8, 1, 128);
    gpu_case test = gpu_case_new(&spec, 69);
    for (size_t i = 0; i < 2 * INFER__COUNT(families); i++) {
        infer_model *model = gpu_load(&test.file, gpu_tier(families[i / 2]));
        infer_context *context = model ? gpu_context(model, 128, i % 2 ? INFER_CACHE_Q4_0 : INFER_CACHE_Q8_0) : NULL;
        for (size_t k = 0; context && sizes[k]; k++) gpu_expect(&test, context, sizes[k], i % 2 ? 0.2 : 0.015);
        infer_context_free(context);
        infer_model_free(model);
    }
    gpu_case_free(&test);
}

int main(void) {
    infer__mutex_init(&gpu_state.mutex);
    RUN(repacking_is_lossless);
    RUN(every_type_becomes_its_bytes);
    RUN(every_type_becomes_its_halves);
    RUN(quantised_types);
    RUN(float_types_and_odd_shapes);
    RUN(smallest_device);
    RUN(fragment_tilings);
    RUN(one_token_takes_its_cells_in_runs);
    RUN(a_last_wave_takes_finer_tiles);
    RUN(matrix_tiles_suit_every_subgroup_size);
    RUN(head_shapes);
    RUN(split_keys);
    RUN(a_late_score_outgrows_the_old_maxima);
    RUN(quantised_caches);
    RUN(gpu_was_validated);
    return check_summary();
}
