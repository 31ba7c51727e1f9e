/* The library on an application's Vulkan loader and device, with a driver that fails, miscomputes or loses work. With
 * INFER_TEST_THOROUGH, the sweeps fail every call and not a sample. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "counted_host.h"
#include "spy.h"
#include "tour.h"

static struct {
    infer__vk vk; /* the application's instance */
    VkPhysicalDevice gpu;
    tiny_file file;
    float *expected;
    counted_host counts;
    char warnings[1024];
} app;

enum { TOKENS = 12, VOCABULARY = 300 };
static const int32_t tokens[TOKENS] = {1, 9, 8, 7, 6, 5, 40, 30, 20, 10, 11, 12};

static void note_warning(void *user, infer_log_level level, const char *line) {
    (void)user;
    const size_t used = strlen(app.warnings);
    if (level == INFER_LOG_WARNING) snprintf(app.warnings + used, sizeof app.warnings - used, "%s\n", line);
}

static infer_options options_for(const infer_vulkan *vulkan, infer_tier tier) {
    infer_options options = {.device = "vulkan0", .threads = 1, .vulkan = vulkan, .gpu_limits.tier = tier};
    options.host = (infer_host){&app.counts, counted_allocate, counted_release, note_warning, {0}};
    app.warnings[0] = '\0';
    return options;
}

static infer_model *load(const infer_vulkan *vulkan, infer_tier tier, infer_error *err) {
    const infer_options options = options_for(vulkan, tier);
    return infer_load_memory(app.file.data, app.file.size, &options, err);
}

static void expect_right_logits(const infer_model *model) {
    float *found = model ? tiny_logits(model, tokens, TOKENS, 11) : NULL;
    CHECK(found && tiny_divergence(app.expected, found, TOKENS, VOCABULARY) < 1e-3);
    free(found);
}

static const infer_vulkan spied_loader = {.get_instance_proc_addr = (void (*)(void))spy_find};

/* ---- The application's device ---- */

typedef struct own_device {
    infer_vulkan vulkan;
    infer_vulkan_needs needs;
    VkDeviceQueueCreateInfo queue;
    VkDeviceCreateInfo info;
} own_device;

static void lock_queue(void *user) {
    ++*(int *)user;
}

static void unlock_queue(void *user) {
    --*(int *)user;
}

static void describe_device(own_device *own, void *features) {
    static const float priority = 1;
    own->vulkan = (infer_vulkan){.get_instance_proc_addr = spied_loader.get_instance_proc_addr,
                                 .instance = app.vk.instance,
                                 .physical_device = app.gpu,
                                 .api_version = VK_API_VERSION_1_3,
                                 .lock_queue = lock_queue,
                                 .unlock_queue = unlock_queue,
                                 .user = &spy.queue_locks};
    own->queue = (VkDeviceQueueCreateInfo){
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    own->info = (VkDeviceCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = features,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &own->queue};
}

static int open_device(own_device *own) {
    VkDevice device;
    VkQueue queue;
    if (!CHECK(app.vk.CreateDevice(app.gpu, &own->info, NULL, &device) == VK_SUCCESS)) return 0;
    app.vk.GetDeviceQueue(device, 0, 0, &queue);
    own->vulkan.device = device;
    own->vulkan.queue = queue;
    own->vulkan.device_create_info = &own->info;
    return 1;
}

static int open_best_device(own_device *own) {
    describe_device(own, NULL);
    return CHECK(infer_vulkan_enable(&own->vulkan, &own->info, &own->needs, NULL)) && open_device(own);
}

static void close_device(const own_device *own) {
    CHECK(spy.objects == 0 && app.counts.live_bytes == 0 && spy.queue_locks == 0);
    app.vk.DestroyDevice(own->vulkan.device, NULL);
}

static void a_model_runs_on_the_applications_device_and_locks_its_queue(void) {
    own_device own;
    infer_device_info best;
    REQUIRE(open_best_device(&own) && infer_devices(&best, 1, NULL));
    spy.submissions = spy.locked_submissions = 0;
    infer_model *model = load(&own.vulkan, INFER_TIER_BEST, NULL);
    expect_right_logits(model);
    CHECK(model && model->info.device.tier == best.tier && !app.warnings[0]);
    CHECK(spy.submissions > 0 && spy.locked_submissions == spy.submissions);
    infer_model_free(model);
    close_device(&own);
}

static size_t count_structs(const void *link, VkStructureType type) {
    size_t count = 0;
    for (; link; link = ((const VkBaseInStructure *)link)->pNext)
        count += ((const VkBaseInStructure *)link)->sType == type;
    return count;
}

static void features_are_enabled_in_the_structs_that_the_application_has(void) {
    const VkPhysicalDeviceFeatures basics = {.robustBufferAccess = VK_TRUE};
    const char *const extension = "VK_KHR_push_descriptor";
    VkPhysicalDeviceVulkan12Features v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    own_device own;
    describe_device(&own, &v12);
    own.info.pEnabledFeatures = &basics;
    own.info.enabledExtensionCount = 1;
    own.info.ppEnabledExtensionNames = &extension;
    REQUIRE(infer_vulkan_enable(&own.vulkan, NULL, &own.needs, NULL));
    CHECK(own.needs.feature_count >= 2 && !strcmp(own.needs.features[0], "bufferDeviceAddress"));
    REQUIRE(infer_vulkan_enable(&own.vulkan, &own.info, &own.needs, NULL));
    CHECK(v12.bufferDeviceAddress && own.info.pEnabledFeatures->robustBufferAccess);
    CHECK(own.info.ppEnabledExtensionNames[0] == extension);
    CHECK(count_structs(&own.info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES) == 0);
    CHECK(count_structs(&own.info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES) == 1);
}

static void only_what_the_application_enabled_is_used(void) {
    VkPhysicalDeviceVulkan11Features v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
    VkPhysicalDeviceVulkan12Features v12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .pNext = &v11, .bufferDeviceAddress = VK_TRUE};
    for (v11.storageBuffer16BitAccess = 0; v11.storageBuffer16BitAccess < 2; v11.storageBuffer16BitAccess++) {
        own_device own;
        infer_error err;
        describe_device(&own, &v12);
        REQUIRE(open_device(&own));
        infer_model *model = load(&own.vulkan, INFER_TIER_BEST, &err);
        if (model) expect_right_logits(model);
        CHECK(v11.storageBuffer16BitAccess ? model && model->info.device.tier == INFER_TIER_FLOAT
                                           : !model && strstr(err.message, "without the feature storageBuffer16Bit"));
        infer_model_free(model);
        close_device(&own);
    }
}

static void an_incomplete_device_is_refused(void) {
    own_device own;
    REQUIRE(open_best_device(&own));
    for (int fault = 0; fault < 6; fault++) {
        infer_vulkan vulkan = own.vulkan;
        infer_error err;
        if (fault == 0) vulkan.queue = NULL;
        if (fault == 1) vulkan.device_create_info = NULL;
        if (fault == 2) vulkan.physical_device = NULL;
        if (fault == 3) vulkan.unlock_queue = NULL;
        if (fault == 4) vulkan.api_version = VK_API_VERSION_1_1;
        if (fault == 5) vulkan.queue_family = 99;
        CHECK(!load(&vulkan, INFER_TIER_BEST, &err) &&
              err.code == (fault < 5 ? INFER_ERROR_ARGUMENT : INFER_ERROR_DEVICE));
    }
    close_device(&own);
}

/* ---- The pipeline cache ---- */

static size_t cache_bytes_taken(const infer_vulkan *vulkan, const char *cache, size_t size) {
    infer_options options = options_for(vulkan, INFER_TIER_FLOAT);
    options.pipeline_cache = cache;
    options.pipeline_cache_size = size;
    infer_model *model = infer_load_memory(app.file.data, app.file.size, &options, NULL);
    CHECK(model);
    infer_model_free(model);
    return spy.cache_bytes_given;
}

static void the_driver_gets_its_own_cache_back_and_never_a_damaged_one(void) {
    own_device own;
    REQUIRE(open_best_device(&own));
    infer_model *model = load(&own.vulkan, INFER_TIER_FLOAT, NULL);
    const size_t size = infer_model_pipeline_cache(model, NULL, 0, NULL), head = sizeof(infer__vk_cache_record);
    char *cache = calloc(size + 1, 1);
    CHECK(size > head && infer_model_pipeline_cache(model, cache, size - 1, NULL) == size && !cache[head]);
    CHECK(infer_model_pipeline_cache(model, cache, size, NULL) == size);
    infer_model_free(model);
    CHECK(cache_bytes_taken(&own.vulkan, cache, size) == size - head);
    CHECK(cache_bytes_taken(&own.vulkan, cache, size - 1) == 0);
    const size_t places[] = {0, 8, 15, 16, 24, head - 1, head, size - 1};
    for (size_t i = 0; i < INFER__COUNT(places); i++) {
        cache[places[i]] ^= 1;
        CHECK(cache_bytes_taken(&own.vulkan, cache, size) == 0);
        cache[places[i]] ^= 1;
    }
    free(cache);
    close_device(&own);
}

/* ---- Drivers at fault ---- */

static void break_kernels(uint32_t kernels) {
    spy.broken_kernels = kernels;
    spy.broken_count = 0;
    memset(spy.broken_modules, 0, sizeof spy.broken_modules);
}

static void a_tier_that_computes_wrongly_is_not_used(void) {
    infer_error err;
    infer_device_info best;
    REQUIRE(infer_devices(&best, 1, NULL));
    break_kernels(1u << infer__kernel_product_fragment | 1u << infer__kernel_product_matrix |
                  1u << infer__kernel_product_integer);
    infer_model *model = load(&spied_loader, INFER_TIER_BEST, &err);
    expect_right_logits(model);
    CHECK(model && model->info.device.tier == INFER_TIER_FLOAT);
    CHECK(best.tier == INFER_TIER_FLOAT || strstr(app.warnings, "tier: using the float tier"));
    infer_model_free(model);

    break_kernels(1u << infer__kernel_attention_float | 1u << infer__kernel_attention_fragment);
    CHECK(!load(&spied_loader, INFER_TIER_BEST, &err) && err.code == INFER_ERROR_DEVICE);
    CHECK(strstr(err.message, "computes wrongly") && spy.objects == 0 && app.counts.live_bytes == 0);
    break_kernels(0);
    if (best.tier == INFER_TIER_FLOAT) SKIP("the device has no tier to step down from; refusing it passed");
}

/* Whether a load with the cache of one at `tier` finds that attention has been broken since. */
static int is_checked_after(infer_tier tier) {
    infer_model *model = load(&spied_loader, tier, NULL);
    infer_options options = options_for(&spied_loader, INFER_TIER_BEST);
    options.pipeline_cache_size = infer_model_pipeline_cache(model, NULL, 0, NULL);
    char *cache = malloc(options.pipeline_cache_size);
    options.pipeline_cache = cache;
    CHECK(infer_model_pipeline_cache(model, cache, options.pipeline_cache_size, NULL));
    infer_model_free(model);
    break_kernels(1u << infer__kernel_attention_float | 1u << infer__kernel_attention_fragment);
    model = infer_load_memory(app.file.data, app.file.size, &options, NULL);
    const int was_refused = !model;
    infer_model_free(model);
    break_kernels(0);
    free(cache);
    return was_refused;
}

static void only_a_check_that_passed_is_remembered(void) {
    CHECK(!is_checked_after(INFER_TIER_BEST));
    CHECK(is_checked_after(INFER_TIER_FLOAT)); /* naming a tier skips it */
}

static struct { int pieces_loaded, products_compiled, gave_up; } overlap;

static void wait_for_count(const int *count, int least) {
    const double deadline = infer__seconds() + 60;
    while (__atomic_load_n(count, __ATOMIC_SEQ_CST) < least && !__atomic_load_n(&overlap.gave_up, __ATOMIC_SEQ_CST)) {
        if (infer__seconds() > deadline) __atomic_store_n(&overlap.gave_up, 1, __ATOMIC_SEQ_CST);
        poll(NULL, 0, 1);
    }
}

static void hold_products_for_weights(infer__vk_kernel kernel) {
    if (!strstr(infer__vk_find_module(kernel).name, "product")) return;
    wait_for_count(&overlap.pieces_loaded, 1);
    __atomic_add_fetch(&overlap.products_compiled, 1, __ATOMIC_SEQ_CST);
}

static int hold_weights_for_products(void *user, float fraction) {
    (void)user;
    if (fraction == 0) return 1;
    __atomic_add_fetch(&overlap.pieces_loaded, 1, __ATOMIC_SEQ_CST);
    wait_for_count(&overlap.products_compiled, 3); /* the prompt alone has two at most */
    return 1;
}

/* Each waits for the other, which ends only if they run at once. */
static void the_checks_kernels_compile_while_the_weights_load(void) {
    infer_options options = options_for(&spied_loader, INFER_TIER_BEST);
    options.progress = hold_weights_for_products;
    spy.before_compiling = hold_products_for_weights;
    infer_model *model = infer_load_memory(app.file.data, app.file.size, &options, NULL);
    spy.before_compiling = NULL;
    CHECK(!overlap.gave_up && overlap.products_compiled >= 3);
    expect_right_logits(model);
    infer_model_free(model);
}

/* As after a watchdog's kill: the fence is signalled, and the work has not reached its end. */
static void lost_work_is_an_error_although_the_wait_succeeds(void) {
    infer_error err;
    infer_model *model = load(&spied_loader, INFER_TIER_FLOAT, NULL);
    infer_context *context = infer_context_new(model, &(infer_context_options){.time_budget = 1e-4}, NULL);
    REQUIRE(context);
    ((infer__vk_runner *)context->engine.runner)->speeds[0] = 1e8;
    spy.drops_marks = 1;
    CHECK(!infer_prompt(context, "abc", &err) && err.code == INFER_ERROR_DEVICE && strstr(err.message, "lost"));
    spy.drops_marks = 0;
    infer_context_free(context);
    infer_model_free(model);
}

static const VkResult failures[] = {VK_ERROR_OUT_OF_DEVICE_MEMORY, VK_ERROR_DEVICE_LOST};

static long sweep_stride(void) {
    return getenv("INFER_TEST_THOROUGH") ? 1 : 17;
}

/* Some failures are survived: by a smaller allocation, another heap or a lower tier. */
static void expect_outcome(int ok, const infer_error *err, long call) {
    const int is_known = err->code == INFER_ERROR_DEVICE || err->code == INFER_ERROR_OUT_OF_MEMORY;
    if (!CHECK(ok ? !err->code : is_known && err->message[0])) printf("    call %ld: %s\n", call, err->message);
}

static void each_call_may_fail_while_loading(void) {
    for (size_t i = 0; i < INFER__COUNT(failures); i++) {
        for (long call = 1 + (long)i % sweep_stride(), has_failed = 1; has_failed; call += sweep_stride()) {
            infer_error err;
            spy_fail(call, failures[i]);
            infer_model *model = load(&spied_loader, INFER_TIER_BEST, &err);
            expect_outcome(model && infer_model_pipeline_cache(model, NULL, 0, &err), &err, call);
            has_failed = spy.calls >= spy.fail_at;
            spy_fail(0, VK_SUCCESS);
            if (model) expect_right_logits(model);
            infer_model_free(model);
            REQUIRE(spy.objects == 0 && app.counts.live_bytes == 0);
        }
    }
}

/* Afterwards the same context does the same work. */
static void sweep_visit(const infer_model *model, tour_visit *visit, VkResult failure) {
    const infer_context_options options = {.max_length = 512, .batch_rows = 16, .profile = 1, .sampling.seed = 1};
    for (long call = 1, has_failed = 1; has_failed; call += sweep_stride()) {
        infer_error err;
        spy_fail(call, failure);
        infer_context *context = infer_context_new(model, &options, &err);
        const int ok = context && visit(context, &err);
        expect_outcome(ok, &err, call);
        has_failed = spy.calls >= spy.fail_at;
        spy_fail(0, VK_SUCCESS);
        if (context && !ok && !visit(context, &err)) check_that(0, err.message, __FILE__, __LINE__);
        infer_context_free(context);
    }
}

static void each_call_may_fail_in_generation_chat_and_saved_state(void) {
    static tour_visit *const visits[] = {tour_compute, tour_generate, tour_state, tour_chat, tour_schedule, tour_step};
    infer_model *model = load(&spied_loader, INFER_TIER_FLOAT, NULL);
    REQUIRE(model);
    for (size_t i = 0; i < INFER__COUNT(visits) * INFER__COUNT(failures); i++)
        sweep_visit(model, visits[i / INFER__COUNT(failures)], failures[i % INFER__COUNT(failures)]);
    expect_right_logits(model);
    infer_model_free(model);
    CHECK(spy.objects == 0 && app.counts.live_bytes == 0);
}

static void vulkan_has_a_device(void) {
    SKIP("there is no Vulkan device");
}

int main(void) {
    static const infer_host silent;
    uint32_t count = 1;
    if (!infer__vk_open(&app.vk, &silent, NULL, NULL) ||
        app.vk.EnumeratePhysicalDevices(app.vk.instance, &count, &app.gpu) < 0 || !count) {
        RUN(vulkan_has_a_device);
        return check_summary();
    }
    spy.find = app.vk.GetInstanceProcAddr;
    tiny_spec spec = tiny_default("qwen3");
    tiny_set_types(&spec, INFER_TYPE_Q8_0);
    spec.layers = 1;
    spec.width = spec.ffn = spec.head_size = 32;
    app.file = tiny_build(&spec);
    infer_model *reference = tiny_load(&app.file, "reference", NULL);
    app.expected = tiny_logits(reference, tokens, TOKENS, TOKENS);
    infer_model_free(reference);

    RUN(a_model_runs_on_the_applications_device_and_locks_its_queue);
    RUN(features_are_enabled_in_the_structs_that_the_application_has);
    RUN(only_what_the_application_enabled_is_used);
    RUN(an_incomplete_device_is_refused);
    RUN(the_driver_gets_its_own_cache_back_and_never_a_damaged_one);
    RUN(a_tier_that_computes_wrongly_is_not_used);
    RUN(only_a_check_that_passed_is_remembered);
    RUN(the_checks_kernels_compile_while_the_weights_load);
    RUN(lost_work_is_an_error_although_the_wait_succeeds);
    RUN(each_call_may_fail_while_loading);
    RUN(each_call_may_fail_in_generation_chat_and_saved_state);
    free(app.expected);
    tiny_free(&app.file);
    infer__vk_close(&app.vk);
    return check_summary();
}
