/* The ways in which GPU back ends are known to go wrong: overflow, stale memory, missing barriers, watchdogs, drivers.
 */
#include "gpu.h"

static const infer_tier families[] = {INFER_TIER_FLOAT, INFER_TIER_FRAGMENT};

static tiny_spec narrow(void) {
    tiny_spec spec = tiny_default("llama");
    tiny_set_types(&spec, INFER_TYPE_Q8_0);
    spec.layers = 1;
    spec.width = spec.ffn = spec.head_size = 32;
    spec.heads = 2;
    spec.kv_heads = 1;
    return spec;
}

static void fill_tensor(tiny_file *file, const char *name, infer_type type, float value) {
    float values[32];
    size_t size;
    for (size_t i = 0; i < 32; i++) values[i] = value;
    char *bytes = (char *)tiny_tensor(file, name, &size);
    for (size_t at = 0; at < size; at += infer_row_size(type, 32)) infer_quantize(type, values, bytes + at, 32, NULL);
}

/* Biases alone set each of 4,096 activations to silu(gate) * up, and the last product adds them up. */
static void expect_sum(infer_tier tier, float gate, float up, float expected) {
    tiny_spec spec = narrow();
    spec.ffn = 4096;
    spec.all_biases = 1;
    tiny_file file = tiny_build(&spec);
    fill_tensor(&file, "blk.0.ffn_gate.weight", INFER_TYPE_Q8_0, 0);
    fill_tensor(&file, "blk.0.ffn_up.weight", INFER_TYPE_Q8_0, 0);
    fill_tensor(&file, "blk.0.ffn_down.weight", INFER_TYPE_Q8_0, 1);
    fill_tensor(&file, "blk.0.ffn_gate.bias", INFER_TYPE_F32, gate);
    fill_tensor(&file, "blk.0.ffn_up.bias", INFER_TYPE_F32, up);
    infer_model *model = gpu_load(&file, gpu_tier(tier));
    infer_context *context = model ? gpu_context(model, 512, INFER_CACHE_F16) : NULL;
    static const int32_t tokens[512] = {0};
    static float residual[512 * 32];
    for (int large = 0; context && large < 2; large++) {
        const uint32_t rows = !large ? 1 : model->info.device.kind == INFER_DEVICE_SOFTWARE ? 9 : 512;
        float *logits = tiny_eval(context, 0, tokens, rows);
        infer__runner *runner = &gpu_runner(context)->base;
        CHECK(logits && isfinite(logits[0]) && runner->read_slot(runner, INFER__SLOT_RESIDUAL, rows, residual, NULL));
        const float found = residual[rows * 32 - 1]; /* the rest of the layer adds less than 10 */
        if (!CHECK(fabsf(found - expected) <= 10 + 1e-3f * expected)) printf("    tier %d: %g\n", (int)tier, found);
        free(logits);
    }
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void sums_and_activations_pass_the_range_of_f16(void) {
    for (int tier = INFER_TIER_FLOAT; tier <= INFER_TIER_FRAGMENT; tier++) {
        expect_sum((infer_tier)tier, 20, 1, 81920);
        expect_sum((infer_tier)tier, 200, 500, 4096 * 1e5f);
    }
    expect_sum(INFER_TIER_FLOAT, -200, 500, 0);
}

/* A block a hundred times the size of the others sets the matrix's boost, and must cost them no accuracy. */
static void one_huge_block_spoils_no_other(void) {
    static const uint32_t sizes[] = {1, 9, 0};
    const tiny_spec spec = narrow();
    tiny_file file = tiny_build(&spec);
    uint16_t scale;
    unsigned char *block = (unsigned char *)tiny_tensor(&file, "output.weight", NULL);
    memcpy(&scale, block, sizeof scale);
    scale = infer__float_to_half(100 * infer__half_to_float(scale));
    memcpy(block, &scale, sizeof scale);
    memset(block + 2, 0, 32);
    gpu_case test = gpu_case_of(file, spec.vocabulary, 10);
    gpu_expect_batches(&test, gpu_tier(INFER_TIER_FRAGMENT), sizes);
    gpu_case_free(&test);
}

static void fill_page(infer__runner *runner, infer__page page, uint16_t bits) {
    static uint16_t portable[2 * INFER__PAGE_TOKENS * 32];
    for (size_t i = 0; i < INFER__COUNT(portable); i++) portable[i] = bits;
    CHECK(runner->write_page(runner, INFER__PAGE_FULL, page, portable, NULL));
}

static void freed_cells_may_hold_infinities(void) {
    static const uint32_t sizes[] = {3, 1, 41, 1, 24};
    const tiny_spec spec = narrow();
    gpu_case test = gpu_case_new(&spec, 70);
    for (size_t i = 0; i < 2 * INFER__COUNT(families); i++) {
        infer_model *model = gpu_load(&test.file, gpu_tier(families[i / 2]));
        infer_context *context = model ? gpu_context(model, 64, i % 2 ? INFER_CACHE_Q8_0 : INFER_CACHE_F16) : NULL;
        if (context) {
            free(tiny_eval(context, 0, test.tokens, 3));
            infer_sequence_truncate(context, 0, 0);
            const infer__cache *cache = &context->engine.cache;
            for (size_t k = 0; k < cache->page_count; k++) fill_page(cache->runner, cache->pages[k].address, 0x7c00);
            for (size_t k = 0; k < INFER__COUNT(sizes); k++) gpu_expect(&test, context, sizes[k], i % 2 ? 0.02 : 0.005);
        }
        infer_context_free(context);
        infer_model_free(model);
    }
    gpu_case_free(&test);
}

/* Runs the first layer's attention on one token at `position`, with every page the same one, and reads its key. */
static void key_at(const infer_model *model, uint32_t position, float key[32]) {
    static infer__page pages[2048];
    static uint16_t portable[2 * INFER__PAGE_TOKENS * 32];
    infer_context *context = gpu_context(model, 1, INFER_CACHE_F16);
    REQUIRE(context);
    infer__runner *runner = context->engine.runner;
    CHECK(runner->add_slab(runner, INFER__PAGE_FULL, runner->page_bytes[INFER__PAGE_FULL], &pages[0], NULL));
    for (size_t i = 1; i < INFER__COUNT(pages); i++) pages[i] = pages[0];
    fill_page(runner, pages[0], 0);
    const infer__row row = {5, position, 0};
    const uint32_t order = 0;
    const infer__page_table table = {{pages, pages}, position / INFER__PAGE_TOKENS + 1, 0, 0, 0, 0, 0};
    const infer__batch batch = {&row, &order, &table, 1, 1, 1, 0, 0, 3, NULL, NULL};
    CHECK(runner->run(runner, &batch, NULL, NULL) &&
          runner->read_page(runner, INFER__PAGE_FULL, pages[0], portable, NULL));
    infer_dequantize(INFER_TYPE_F16, &portable[(size_t)position % INFER__PAGE_TOKENS * 32], key, 32, NULL);
    infer_context_free(context);
}

static void rotation_is_exact_at_position_100000(void) {
    tiny_spec spec = narrow();
    tiny_set_types(&spec, INFER_TYPE_F32); /* or the CPU would round the product's input */
    tiny_file file = tiny_build(&spec);
    infer_model *cpu = tiny_load(&file, "cpu", NULL), *gpu = gpu_load(&file, gpu_tier(INFER_TIER_FLOAT));
    float expected[32] = {0}, found[32] = {0}, worst = 0, largest = 0;
    if (cpu && gpu) {
        key_at(cpu, 100000, expected);
        key_at(gpu, 100000, found);
    }
    for (size_t i = 0; i < 32; i++) {
        worst = fmaxf(worst, fabsf(found[i] - expected[i]));
        largest = fmaxf(largest, fabsf(expected[i]));
    }
    CHECK(largest > 0.5f && worst <= largest / 1024); /* one place of an f16 */
    infer_model_free(cpu);
    infer_model_free(gpu);
    tiny_free(&file);
}

/* Every address among a dispatch's arguments that points into a runner's buffer must have been declared. */
static void expect_declared(const infer__vk_runner *runner, const infer__vk_dispatch *dispatch) {
    for (size_t at = 8; at < INFER__VK_ARGUMENT_BYTES; at += 8) {
        uint64_t address;
        memcpy(&address, dispatch->arguments.bytes + at, sizeof address);
        for (uint32_t i = 0; i < INFER__VK_RESOURCE_COUNT; i++) {
            const infer__vk_buffer *buffer = &runner->buffers[i];
            if (address - buffer->address < buffer->size) CHECK((dispatch->reads | dispatch->writes) >> i & 1);
        }
    }
}

/* Two dispatches with no barrier between them share nothing that either writes, unless they are parts of one product.
 */
static void expect_independent(const infer__vk_dispatch *a, const infer__vk_dispatch *b) {
    CHECK(!(a->writes & b->reads) && !(a->reads & b->writes));
    if (!(a->writes & b->writes)) return;
    const struct infer__product_arguments *first = &a->arguments.product, *second = &b->arguments.product;
    CHECK(a->step == b->step && a->variant.kernel == b->variant.kernel);
    CHECK(first->first_row + first->row_count <= second->first_row ||
          second->first_row + second->row_count <= first->first_row || first->first_strip < second->first_strip);
}

/* Returns the number of barriers. */
static size_t check_barriers(infer__vk_runner *runner, uint32_t rows, uint32_t runs, uint32_t outputs,
                             uint32_t splits) {
    infer__vk_shape shape;
    memset(&shape, 0, sizeof shape);
    shape.rows = rows;
    shape.runs = runs;
    shape.outputs = outputs;
    shape.top_k = splits % 2;
    shape.end_step = runner->backend->plan->step_count;
    for (uint32_t i = 0; i < runner->backend->attention_count; i++) {
        const infer__attention *attention = runner->backend->attentions[i];
        const infer__vk_division division = {
            infer__vk_choose_attention(runner->device, attention, runs, rows, 512, rows == runs), 1, runs, splits};
        shape.divisions[i] = division;
    }
    infer__vk_lower(runner, &shape);
    CHECK(runner->dispatch_count <= infer__vk_most_dispatches(runner->backend));
    infer__vk_hazards hazards = {0, 0};
    size_t barriers = 0;
    for (size_t i = 0, first = 0; i < runner->dispatch_count; i++) {
        expect_declared(runner, &runner->dispatches[i]);
        if (infer__vk_needs_barrier(&hazards, &runner->dispatches[i])) {
            first = i;
            barriers++;
        }
        for (size_t k = first; k < i; k++) expect_independent(&runner->dispatches[k], &runner->dispatches[i]);
    }
    return barriers;
}

static void barriers_part_every_write_from_its_readers(void) {
    for (int variant = 0; variant < 8; variant++) {
        const int is_paired = variant % 2;
        tiny_spec spec = narrow();
        spec.layers = 3;
        spec.ffn = spec.vocabulary = 1600;
        spec.types[TINY_V] = INFER_TYPE_Q4_0;
        spec.types[TINY_UP] = is_paired ? INFER_TYPE_Q8_0 : INFER_TYPE_Q4_0;
        tiny_file file = tiny_build(&spec);
        infer_model *model = gpu_load(&file, gpu_tier((infer_tier)(INFER_TIER_FLOAT + variant / 2)));
        infer_context *context = model ? gpu_context(model, 300, INFER_CACHE_F16) : NULL;
        if (context) {
            infer__vk_runner *runner = gpu_runner(context);
            /* After the embedding, five for a layer and one for the head. */
            CHECK(check_barriers(runner, 1, 1, 1, 1) == (is_paired ? 5u : 6u) * 3 + 2);
            check_barriers(runner, 4, 4, 2, 2);
            check_barriers(runner, 5, 1, 0, 1);
            check_barriers(runner, 300, 2, 1, 2);
            check_barriers(runner, 300, 1, 300, 1);
        }
        infer_context_free(context);
        infer_model_free(model);
        tiny_free(&file);
    }
}

/* Runs the dispatch too. */
static void expect_prefetch_of_next_product(infer__vk_runner *runner, infer__vk_dispatch *product) {
    const infer__vk_weights *weights = &runner->backend->weights;
    const infer__vk_matrix *next = infer__vk_step_matrix(weights, &weights->steps[product->step + 1], 0);
    const uint64_t from = product->arguments.product.routes,
                   lines = product->variant.constants[INFER__K_PREFETCHED_LINES];
    CHECK(lines > 0 && from > next->address);
    CHECK(from + lines * INFER__PREFETCH_LINE_BYTES <= next->address + infer__vk_packed_bytes(next));
    CHECK(infer__vk_run_once(&runner->channel, product, NULL));
}

static void a_large_gpu_prefetches_without_further_barriers(void) {
    tiny_spec spec = narrow();
    spec.width = 160;
    spec.ffn = 36000;
    tiny_file file = tiny_build(&spec);
    infer_model *model = gpu_load(&file, gpu_tier(INFER_TIER_FRAGMENT));
    infer_context *context = model ? gpu_context(model, 1, INFER_CACHE_F16) : NULL;
    if (context) {
        infer__vk_runner *runner = gpu_runner(context);
        runner->device->adapter.processors = 64;
        CHECK(check_barriers(runner, 1, 1, 1, 1) == 5 + 2);
        for (int i = 2; i < 5; i++) CHECK(runner->dispatches[i].variant.kernel == infer__kernel_prefetch);
        infer__vk_dispatch *fetch = &runner->dispatches[6]; /* after attention */
        CHECK(fetch->variant.kernel == infer__kernel_prefetch && infer__vk_run_once(&runner->channel, fetch, NULL));
        expect_prefetch_of_next_product(runner, fetch + 1);
    }
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void a_slow_device_gets_short_submissions(void) {
    tiny_spec spec = narrow();
    spec.vocabulary = 4000;
    gpu_case test = gpu_case_new(&spec, 70);
    infer_model *model = gpu_load(&test.file, gpu_tier(INFER_TIER_FLOAT));
    infer_context *context = model ? gpu_context(model, 70, INFER_CACHE_F16) : NULL;
    if (context) {
        infer__vk_runner *runner = gpu_runner(context);
        runner->speeds[0] = 1e8;
        runner->device->adapter.processors = 1;
        gpu_expect(&test, context, 70, gpu_tolerance(model));
        CHECK(runner->recordings[0].segment_count > runner->dispatch_count); /* so a dispatch was cut too */
    }
    infer_context_free(context);
    infer_model_free(model);
    gpu_case_free(&test);
}

static VKAPI_ATTR VkResult VKAPI_CALL lose_device(VkQueue queue, uint32_t count, const VkSubmitInfo *info,
                                                  VkFence fence) {
    (void)queue, (void)count, (void)info, (void)fence;
    return VK_ERROR_DEVICE_LOST;
}

static void a_lost_device_is_an_error(void) {
    const tiny_spec spec = narrow();
    tiny_file file = tiny_build(&spec);
    infer_model *model = gpu_load(&file, gpu_tier(INFER_TIER_FLOAT));
    infer_context *context = model ? gpu_context(model, 8, INFER_CACHE_F16) : NULL;
    if (context) {
        infer_error err;
        gpu_runner(context)->device->vk.QueueSubmit = lose_device;
        CHECK(!infer_prompt(context, "a", &err) && err.code == INFER_ERROR_DEVICE && strstr(err.message, "lost"));
        CHECK(infer_sequence_length(context, 0) == 0);
    }
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static struct {
    PFN_vkAllocateMemory allocate;
    VkDeviceSize largest;
} stingy;

static VKAPI_ATTR VkResult VKAPI_CALL allocate_stingily(VkDevice device, const VkMemoryAllocateInfo *info,
                                                        const VkAllocationCallbacks *callbacks,
                                                        VkDeviceMemory *memory) {
    if (info->allocationSize > stingy.largest) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return stingy.allocate(device, info, callbacks, memory);
}

static void blocks_shrink_until_one_matrix_fails(void) {
    tiny_spec spec = narrow();
    spec.layers = 8;
    tiny_file file = tiny_build(&spec);
    infer_model *model = gpu_load(&file, gpu_tier(INFER_TIER_FLOAT));
    for (int has_room = 0; model && has_room < 2; has_room++) {
        infer__vk_device *device = &((infer__vk_backend *)model->backend)->device;
        infer__vk_weights weights;
        infer_error err;
        memset(&weights, 0, sizeof weights);
        stingy.allocate = device->vk.AllocateMemory;
        stingy.largest = has_room ? 70000 : 4096;
        device->vk.AllocateMemory = allocate_stingily;
        weights.heap = device->heap;
        weights.steps = INFER__NEW(device->heap, infer__vk_step, model->plan.step_count, "steps", NULL);
        CHECK(weights.steps && infer__vk_list_matrices(device, &weights, &model->plan, NULL));
        CHECK(infer__vk_place_matrices(device, &weights, &err) == has_room);
        CHECK(has_room ? weights.block_count > 2
                       : err.code == INFER_ERROR_OUT_OF_MEMORY && strstr(err.message, "weights"));
        device->vk.AllocateMemory = stingy.allocate;
        infer__vk_free_weights(device, &weights);
    }
    infer_model_free(model);
    tiny_free(&file);
}

static infer__vk_adapter adapter_of(const char *name, infer_device_kind kind, VkDriverId driver, uint8_t card) {
    infer__vk_adapter adapter;
    memset(&adapter, 0, sizeof adapter);
    snprintf(adapter.info.name, sizeof adapter.info.name, "%s", name);
    adapter.info.kind = kind;
    adapter.driver = driver;
    adapter.uuid[0] = card;
    return adapter;
}

static void each_card_is_listed_once_and_the_best_is_the_default(void) {
    infer__vk_adapter adapters[] = {adapter_of("software", INFER_DEVICE_SOFTWARE, VK_DRIVER_ID_MESA_LLVMPIPE, 1),
                                    adapter_of("built in", INFER_DEVICE_INTEGRATED_GPU, VK_DRIVER_ID_MESA_RADV, 2),
                                    adapter_of("again", INFER_DEVICE_DISCRETE_GPU, VK_DRIVER_ID_AMD_OPEN_SOURCE, 3),
                                    adapter_of("card", INFER_DEVICE_DISCRETE_GPU, VK_DRIVER_ID_MESA_RADV, 3),
                                    adapter_of("twin", INFER_DEVICE_DISCRETE_GPU, VK_DRIVER_ID_MOLTENVK, 4),
                                    adapter_of("twin", INFER_DEVICE_DISCRETE_GPU, VK_DRIVER_ID_MOLTENVK, 4)};
    static const char *const expected[] = {"card", "twin", "twin", "built in", "software"};
    REQUIRE(infer__vk_rank(adapters, INFER__COUNT(adapters)) == INFER__COUNT(expected));
    for (size_t i = 0; i < INFER__COUNT(expected); i++) {
        CHECK(!strcmp(adapters[i].info.name, expected[i]) && adapters[i].info.is_default == (i == 0));
    }
    CHECK(infer__vk_rank(&adapters[4], 1) == 1 && !adapters[4].info.is_default);
}

/* Returns the number of candidates that the device found, or 0 if it handed over all the logits. */
static uint32_t expect_top_k(infer_context *context, uint32_t rows, uint32_t top_k) {
    static const int32_t tokens[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    infer__engine *engine = &context->engine;
    const uint32_t vocabulary = context->model->info.vocabulary_size;
    if (!CHECK(infer__engine_read(engine, 0, tokens, rows, rows, top_k, NULL))) return 0;
    const infer__output output = engine->outputs[rows - 1];
    const float *logits = output.logits ? NULL : engine->runner->read_logits(engine->runner, rows - 1, NULL);
    if (!logits) return 0;
    float least = INFINITY;
    uint32_t reaching = 0;
    for (uint32_t i = 0; i < output.candidate_count; i++) {
        const infer__candidate candidate = output.candidates[i];
        CHECK((uint32_t)candidate.token < vocabulary && candidate.logit == logits[candidate.token]);
        least = fminf(least, candidate.logit);
    }
    for (uint32_t i = 0; i < vocabulary; i++) reaching += logits[i] >= least;
    CHECK(reaching == output.candidate_count && reaching >= top_k);
    return reaching;
}

static void the_device_finds_the_likeliest_tokens(void) {
    tiny_spec spec = narrow();
    spec.vocabulary = 45003;
    tiny_file file = tiny_build(&spec);
    for (int is_flat = 0; is_flat < 2; is_flat++) {
        if (is_flat) fill_tensor(&file, "output.weight", INFER_TYPE_Q8_0, 0);
        infer_model *model = gpu_load(&file, gpu_tier(INFER_TIER_FLOAT));
        infer_context *context = model ? gpu_context(model, 9, INFER_CACHE_F16) : NULL;
        if (context) {
            CHECK((expect_top_k(context, 1, 1) == 0) == is_flat);
            CHECK((expect_top_k(context, 9, 40) == 0) == is_flat);
            CHECK((expect_top_k(context, 1, INFER__MAX_CANDIDATES) == 0) == is_flat);
        }
        infer_context_free(context);
        infer_model_free(model);
    }
    tiny_free(&file);
}

int main(void) {
    infer__mutex_init(&gpu_state.mutex);
    RUN(sums_and_activations_pass_the_range_of_f16);
    RUN(one_huge_block_spoils_no_other);
    RUN(freed_cells_may_hold_infinities);
    RUN(rotation_is_exact_at_position_100000);
    RUN(barriers_part_every_write_from_its_readers);
    RUN(a_large_gpu_prefetches_without_further_barriers);
    RUN(a_slow_device_gets_short_submissions);
    RUN(a_lost_device_is_an_error);
    RUN(blocks_shrink_until_one_matrix_fails);
    RUN(each_card_is_listed_once_and_the_best_is_the_default);
    RUN(the_device_finds_the_likeliest_tokens);
    RUN(gpu_was_validated);
    return check_summary();
}
