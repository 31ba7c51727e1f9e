/* Faults of other GPU back ends that need the guarded driver's addresses or disguises, or its kept kernels. Part of
 * test_vulkan_bounds.c. */

static void set_floats(tiny_file *file, const char *name, const float *pattern, size_t period) {
    size_t size;
    float *values = tiny_tensor(file, name, &size);
    for (size_t i = 0; i < size / sizeof *values; i++) values[i] = pattern[i % period];
}

/* The layer leaves in the residual just the activation of its gate's biases. */
static void activations_of_large_values_are_right(void) {
    enum { WIDTH = 32 };
    static const float inputs[] = {20.625f, -20.625f, 100, -100, 1e4f, -1e4f, 0, 1}, one = 1, diagonal[WIDTH + 1] = {1};
    static const infer__activation kinds[] = {INFER__ACTIVATION_GELU_TANH, INFER__ACTIVATION_GELU,
                                              INFER__ACTIVATION_TANH, INFER__ACTIVATION_SILU};
    tiny_spec spec = puppet_spec("llama", 1);
    spec.all_biases = 1;
    tiny_file file = tiny_build(&spec);
    const size_t weights_at = (size_t)((unsigned char *)tiny_tensor(&file, "token_embd.weight", NULL) - file.data);
    memset(file.data + weights_at, 0, file.size - weights_at);
    set_floats(&file, "blk.0.ffn_gate.bias", inputs, INFER__COUNT(inputs));
    set_floats(&file, "blk.0.ffn_up.bias", &one, 1);
    set_floats(&file, "blk.0.ffn_down.weight", diagonal, INFER__COUNT(diagonal));
    for (size_t turn = 0; turn < 2 * INFER__COUNT(kinds); turn++) {
        const infer__activation kind = kinds[turn / 2];
        const int32_t token = 0;
        float found[WIDTH];
        infer_model *model = load(&file, turn % 2 ? INFER_TIER_FRAGMENT : INFER_TIER_FLOAT, NULL);
        REQUIRE(model);
        infer__step *step = model->plan.steps;
        while (!step->is_gated) step++;
        step->activation = kind;
        step->limit = 1;
        infer_context *context = gpu_context(model, 1, INFER_CACHE_F16);
        REQUIRE(context);
        free(tiny_eval(context, 0, &token, 1));
        REQUIRE(context->engine.runner->read_slot(context->engine.runner, INFER__SLOT_RESIDUAL, 1, found, NULL));
        for (size_t i = 0; i < INFER__COUNT(inputs) - 2; i++) {
            const float expected = kind == INFER__ACTIVATION_TANH ? copysignf(1, inputs[i]) : fmaxf(inputs[i], 0);
            if (!CHECK(fabsf(found[i] - expected) <= 1e-6f + 1e-3f * fabsf(expected)))
                printf("    turn %zu: %g gives %g\n", turn, inputs[i], found[i]);
        }
        infer_context_free(context);
        infer_model_free(model);
    }
    tiny_free(&file);
}

/* Each page has a buffer of its own, so their addresses differ above bit 32. */
static void expect_reference(const gpu_case *test, infer_tier tier) {
    infer_model *model = load(&test->file, tier, NULL);
    infer_context *context = model ? gpu_context(model, (uint32_t)test->count, INFER_CACHE_F16) : NULL;
    REQUIRE(context);
    guarded.faults = 0;
    context->engine.runner->max_slab_bytes = context->engine.runner->page_bytes[INFER__PAGE_FULL];
    gpu_expect(test, context, test->count, gpu_tolerance(model));
    CHECK(gpu_runner(context)->slab_count > 2 && !guarded.faults);
    infer_context_free(context);
    infer_model_free(model);
}

/* A router of zeros leaves the experts equal, and the first are chosen. */
static void every_token_may_pick_the_same_experts(void) {
    tiny_file file = fixture_read("qwen3moe");
    size_t count, routers = 0;
    infer_gguf *gguf = infer_gguf_open_memory(file.data, file.size, NULL, NULL);
    const infer_tensor *tensors = infer_gguf_tensors(gguf, &count);
    for (size_t i = 0; i < count; i++) {
        if (!strstr(tensors[i].name, "ffn_gate_inp")) continue;
        memset((void *)tensors[i].data, 0, tensors[i].size);
        routers++;
    }
    CHECK(routers);
    const uint32_t vocabulary = (uint32_t)infer_gguf_tensor(gguf, "token_embd.weight")->dimensions[1];
    infer_gguf_free(gguf);
    gpu_case test = gpu_case_of(file, vocabulary, 200);
    expect_reference(&test, INFER_TIER_FLOAT);
    expect_reference(&test, INFER_TIER_FRAGMENT);
    infer_model *cpu = tiny_load(&test.file, "cpu", NULL);
    float *found = tiny_logits(cpu, test.tokens, test.count, (uint32_t)test.count);
    CHECK(gpu_error(&test, found, 0, test.count) <= 0.005);
    free(found);
    infer_model_free(cpu);
    gpu_case_free(&test);
}

/* Runs the first scan alone, with keys of 1e-5, values of 1 and b of 0. That leaves half the normed key in the state.
 */
static void expect_normed_key(const char *device) {
    static float input[1 << 12], zeros[1 << 12], state[1 << 16];
    const infer_options options = {.device = device, .threads = 1, .gpu_limits.tier = INFER_TIER_FLOAT};
    fixture loaded;
    REQUIRE(fixture_load(&loaded, "qwen35", &options));
    infer_context *context = gpu_context(loaded.model, 1, INFER_CACHE_F16);
    REQUIRE(context && loaded.model->plan.state_floats <= INFER__COUNT(state));
    uint32_t index = 0;
    while (loaded.model->plan.steps[index].kind != INFER__STEP_SCAN) index++;
    const infer__step *step = &loaded.model->plan.steps[index];
    for (size_t i = 0; i < INFER__COUNT(input); i++) input[i] = i < step->scan.value_at ? 1e-5f : 1;

    infer__runner *runner = context->engine.runner;
    infer__page page = 0;
    CHECK(runner->add_slab(runner, INFER__PAGE_STATE, runner->page_bytes[INFER__PAGE_STATE], &page, NULL));
    const infer__row row = {0, 0, 0};
    const uint32_t order = 0;
    const infer__page_table table = {.pages = {&page, &page}, .page_count = 1, .old_state = page, .new_state = page};
    const infer__batch batch = {.rows = &row,
                                .order = &order,
                                .sequences = &table,
                                .row_count = 1,
                                .sequence_count = 1,
                                .first_step = index,
                                .end_step = index + 1};
    CHECK(runner->write_slot(runner, step->input, 1, input, NULL) &&
          runner->write_slot(runner, step->second, 1, zeros, NULL) && runner->run(runner, &batch, NULL, NULL) &&
          runner->read_page(runner, INFER__PAGE_STATE, page, state, NULL));
    const double expected = 1e-5 / sqrt(step->scan.key_size * 1e-10 + step->epsilon), found = 2 * state[step->state_at];
    if (!CHECK(expected < 0.011 && fabs(found / expected - 1) < 1e-4))
        printf("    %s: %g, not %g\n", device, found, expected);
    infer_context_free(context);
    infer_model_free(loaded.model);
}

static void the_delta_rules_epsilon_is_under_the_root(void) {
    expect_normed_key("reference");
    expect_normed_key("cpu");
    expect_normed_key("vulkan0");
}

/* ---- Drivers ---- */

static void without_a_loader_the_cpu_runs_and_the_reason_is_given(void) {
    infer_device_info devices[2];
    const tiny_spec spec = puppet_spec("llama", 1);
    tiny_file file = tiny_build(&spec);
    infer_error err;
    guarded.hides_loader = 1;
    CHECK(infer_devices(devices, 2, NULL) == 2 && strstr(devices[0].problem, "loader") && devices[1].is_default);
    infer_model *model = infer_load_memory(file.data, file.size, NULL, NULL);
    CHECK(model && !strcmp(model->info.device.id, "cpu") && tour(model, tour_generate, &err));
    guarded.hides_loader = 0;
    infer_model_free(model);
    tiny_free(&file);
}

/* MoltenVK is listed only for those that do. */
static void the_instance_asks_for_portable_devices(void) {
    CHECK(guarded.instance_flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR);
}

static struct {
    VkDriverId driver;
    uint32_t subgroup_size;
    VkBool32 has_mixed_dots;
} disguise;

static void put_on_disguise(VkBaseOutStructure *link) {
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
        ((VkPhysicalDeviceVulkan11Properties *)link)->subgroupSize = disguise.subgroup_size;
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
        ((VkPhysicalDeviceVulkan12Properties *)link)->driverID = disguise.driver;
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES) {
        ((VkPhysicalDeviceShaderIntegerDotProductProperties *)link)
            ->integerDotProduct4x8BitPackedMixedSignednessAccelerated = disguise.has_mixed_dots;
    }
}

static infer_tier tier_as(VkDriverId driver, uint32_t subgroup_size, VkBool32 has_mixed_dots) {
    infer_device_info device;
    disguise.driver = driver;
    disguise.subgroup_size = subgroup_size;
    disguise.has_mixed_dots = has_mixed_dots;
    guarded.disguise = put_on_disguise;
    infer_devices(&device, 1, NULL);
    guarded.disguise = NULL;
    return device.tier;
}

static void matrices_are_passed_over_where_they_are_emulated_or_too_wide(void) {
    if (lavapipe.tier != INFER_TIER_MATRIX) SKIP("the driver has no matrices");
    CHECK(tier_as(VK_DRIVER_ID_AMD_PROPRIETARY, 64, VK_TRUE) == INFER_TIER_MATRIX);
    CHECK(tier_as(VK_DRIVER_ID_AMD_PROPRIETARY, 64, VK_FALSE) < INFER_TIER_MATRIX);
    CHECK(tier_as(VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 128, VK_TRUE) < INFER_TIER_MATRIX);
}

/* Lanes need not follow invocations, and from SPIR-V 1.6 on a subgroup's size may vary unasked. So only the kernels
 * with matrices use subgroups, they ask the device which lane they are, and their pipelines require full subgroups. */
static void only_kernels_with_matrices_use_subgroups(void) {
    enum { CAPABILITY = 17, DECORATE = 71, BUILT_IN = 11, SUBGROUPS = 61, SUBGROUP_ID = 40, LANE_ID = 41 };
    for (int kernel = 0; kernel < INFER__VK_KERNEL_COUNT; kernel++) {
        const infer__vk_module module = infer__vk_find_module((infer__vk_kernel)kernel);
        const int has_matrices =
            kernel == infer__kernel_product_matrix || infer__vk_is_fragment_kernel((infer__vk_kernel)kernel);
        int uses_subgroups = 0, asks_its_place = 0;
        for (const uint32_t *word = module.words + 5; word < module.words + module.size / 4; word += *word >> 16) {
            uses_subgroups |= (*word & 0xffff) == CAPABILITY && word[1] == SUBGROUPS;
            asks_its_place |=
                (*word & 0xffff) == DECORATE && word[2] == BUILT_IN && (word[3] == SUBGROUP_ID || word[3] == LANE_ID);
        }
        check_that(module.words[1] < 0x10600 && uses_subgroups == has_matrices && asks_its_place == has_matrices,
                   module.name, __FILE__, __LINE__);
    }
    CHECK(!guarded.lets_subgroups_vary);
}

static void memory_is_chosen_by_who_reads_it(void) {
    const VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                                cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    const VkMemoryPropertyFlags mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    static infer__vk_device device;
    device.adapter.info.kind = INFER_DEVICE_DISCRETE_GPU;
    CHECK(infer__vk_suitability(&device, INFER__VK_FOR_READBACK, mapped | cached) >
          infer__vk_suitability(&device, INFER__VK_FOR_READBACK, mapped | local));
    CHECK(!infer__vk_suitability(&device, INFER__VK_ON_DEVICE, mapped));

    /* An integrated GPU's heaps all count, and all serve. */
    device.adapter.info.kind = INFER_DEVICE_INTEGRATED_GPU;
    CHECK(infer__vk_suitability(&device, INFER__VK_ON_DEVICE, mapped));
    infer_device_info integrated;
    guarded.second_heap_bytes = 1 << 30;
    infer_devices(&integrated, 1, NULL);
    guarded.second_heap_bytes = 0;
    CHECK(integrated.kind == INFER_DEVICE_INTEGRATED_GPU &&
          integrated.memory_bytes == lavapipe.memory_bytes + (1 << 30));
}

static void run_gpu_fault_tests(void) {
    RUN(activations_of_large_values_are_right);
    RUN(every_token_may_pick_the_same_experts);
    RUN(the_delta_rules_epsilon_is_under_the_root);
    RUN(without_a_loader_the_cpu_runs_and_the_reason_is_given);
    RUN(the_instance_asks_for_portable_devices);
    RUN(matrices_are_passed_over_where_they_are_emulated_or_too_wide);
    RUN(only_kernels_with_matrices_use_subgroups);
    RUN(memory_is_chosen_by_who_reads_it);
}
