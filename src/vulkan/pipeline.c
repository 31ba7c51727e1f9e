/* Kernels, specialised by constants and compiled when first needed. */

/* clang-format off */
#define INFER__VK_KERNELS(F) \
    F(copy) F(prefetch) F(repack) F(probe) F(embed) F(rows) F(select) F(route) F(sort) F(convolve) F(scan) \
    F(product_vector) F(product_float) F(product_integer) F(product_matrix) F(product_fragment) \
    F(attention_rotate) F(attention_float) F(attention_fragment) F(attention_merge)
/* clang-format on */

#define INFER__VK_KERNEL_ID(name) infer__kernel_##name,
typedef enum infer__vk_kernel { INFER__VK_KERNELS(INFER__VK_KERNEL_ID) INFER__VK_KERNEL_COUNT } infer__vk_kernel;

typedef struct infer__vk_module {
    const char *name;
    const uint32_t *words;
    size_t size; /* in bytes */
} infer__vk_module;

/* Defined after the data, at the end of the header. */
static infer__vk_module infer__vk_find_module(infer__vk_kernel kernel);

typedef struct infer__vk_variant {
    infer__vk_kernel kernel;
    uint32_t constants[INFER__K_COUNT]; /* a kernel ignores those that it does not declare */
} infer__vk_variant;

struct infer__vk_pipeline {
    infer__vk_variant variant;
    VkPipeline handle;
    VkResult result; /* of compiling it */
};

/* A kernel's variant and its arguments. */
typedef struct infer__vk_dispatch {
    infer__vk_variant variant;
    union {
        uint32_t first_group;
        struct infer__copy_arguments copy;
        struct infer__prefetch_arguments prefetch;
        struct infer__repack_arguments repack;
        struct infer__product_arguments product;
        struct infer__rows_arguments rows;
        struct infer__route_arguments route;
        struct infer__recurrence_arguments recurrence;
        struct infer__attention_arguments attention;
        struct infer__select_arguments select;
        char bytes[INFER__VK_ARGUMENT_BYTES];
    } arguments;
    uint32_t groups;
    VkPipeline pipeline; /* set by infer__vk_compile */

    uint64_t reads, writes; /* a bit for each of a runner's buffers */
    int beside_previous;    /* it writes another part of what the previous dispatch writes, and reads nothing of that */
    uint32_t step;          /* of the plan */
    double operations;      /* roughly: bounds the time that a submission takes */
} infer__vk_dispatch;

static void infer__vk_init_dispatch(infer__vk_dispatch *dispatch, infer__vk_kernel kernel, uint32_t threads,
                                    uint32_t groups) {
    INFER__ZERO(*dispatch);
    dispatch->variant.kernel = kernel;
    dispatch->variant.constants[INFER__K_THREADS] = threads;
    dispatch->groups = groups;
}

static void infer__vk_set_float(infer__vk_dispatch *dispatch, uint32_t constant, float value) {
    memcpy(&dispatch->variant.constants[constant], &value, sizeof value);
}

static int infer__vk_is_fragment_kernel(infer__vk_kernel kernel) {
    return kernel == infer__kernel_probe || kernel == infer__kernel_product_fragment ||
           kernel == infer__kernel_attention_fragment;
}

static VkResult infer__vk_build_pipeline(const infer__vk_device *device, infer__vk_pipeline *pipeline) {
    const infer__vk *vk = &device->vk;
    const infer__vk_kernel kernel = pipeline->variant.kernel;
    infer__vk_module module = infer__vk_find_module(kernel);
    int uses_matrices = infer__vk_is_fragment_kernel(kernel) || kernel == infer__kernel_product_matrix;
#ifdef INFER__EMULATED_MODULE
    if (device->emulates_fragments && infer__vk_is_fragment_kernel(kernel)) {
        module.words = INFER__EMULATED_MODULE(module.name, &module.size);
        uses_matrices = 0;
    }
#endif
    VkShaderModuleCreateInfo source;
    INFER__VK_INIT(source, SHADER_MODULE_CREATE_INFO);
    source.codeSize = module.size;
    source.pCode = module.words;

    VkSpecializationMapEntry entries[INFER__K_COUNT];
    for (uint32_t i = 0; i < INFER__K_COUNT; i++) {
        const VkSpecializationMapEntry entry = {i, 4 * i, 4};
        entries[i] = entry;
    }
    const VkSpecializationInfo constants = {INFER__K_COUNT, entries, sizeof pipeline->variant.constants,
                                            pipeline->variant.constants};
    VkComputePipelineCreateInfo info;
    INFER__VK_INIT(info, COMPUTE_PIPELINE_CREATE_INFO);
    INFER__VK_INIT(info.stage, PIPELINE_SHADER_STAGE_CREATE_INFO);
    /* Without the flag that lets it vary, a subgroup has the size that the device reports. */
    info.stage.flags = uses_matrices ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.pName = "main";
    info.stage.pSpecializationInfo = &constants;
    info.layout = device->layout;

    VkResult result = vk->CreateShaderModule(device->handle, &source, NULL, &info.stage.module);
    if (result != VK_SUCCESS) return result;
    result = vk->CreateComputePipelines(device->handle, device->kernel_cache, 1, &info, NULL, &pipeline->handle);
    vk->DestroyShaderModule(device->handle, info.stage.module, NULL);
    return result;
}

/* Pipelines that other threads are compiling, or none. */
typedef struct infer__vk_compiler {
    infer__vk_device *device;
    infer__heap *heap; /* used under the device's mutex, so it may be the model's */
    infer__vk_pipeline *pipelines;
    size_t count, capacity;
    infer__pool *pool;
} infer__vk_compiler;

static void infer__vk_compile_task(void *user, uint32_t index, uint32_t thread) {
    (void)thread;
    const infer__vk_compiler *compiler = (const infer__vk_compiler *)user;
    compiler->pipelines[index].result = infer__vk_build_pipeline(compiler->device, &compiler->pipelines[index]);
}

static const infer__vk_pipeline *infer__vk_find_pipeline(const infer__vk_pipeline *pipelines, size_t count,
                                                         const infer__vk_variant *variant) {
    while (count--) {
        if (!memcmp(&pipelines[count].variant, variant, sizeof *variant)) return &pipelines[count];
    }
    return NULL;
}

static void infer__vk_clear_compiler(infer__vk_compiler *compiler) {
    infer__pool_free(compiler->pool);
    infer__release(compiler->heap, compiler->pipelines);
    compiler->pool = NULL;
    compiler->pipelines = NULL;
    compiler->count = compiler->capacity = 0;
}

/* Throws away any work. It takes no lock, since a memory limit may destroy a runner from under one. */
static void infer__vk_drop_compiler(infer__vk_compiler *compiler) {
    const infer__vk_device *device = compiler->device;
    if (!compiler->pool || !infer__pool_finish_by(compiler->pool, DBL_MAX)) return;
    for (const infer__vk_pipeline *made = compiler->pipelines; made < compiler->pipelines + compiler->count; made++) {
        if (made->result == VK_SUCCESS) device->vk.DestroyPipeline(device->handle, made->handle, NULL);
    }
    infer__vk_clear_compiler(compiler);
}

/* Gives the dispatches the pipelines that exist, and starts an idle compiler on the rest. It has a pool if there were
 * any. Any thread may call this. */
static int infer__vk_start_compiling(infer__vk_compiler *compiler, infer__vk_dispatch *dispatches, size_t count,
                                     infer_error *err) {
    int ok = 1;
    infer__vk_device *device = compiler->device;
    infer__mutex_lock(&device->pipeline_mutex);
    for (infer__vk_dispatch *dispatch = dispatches; ok && dispatch < dispatches + count; dispatch++) {
        const infer__vk_variant *variant = &dispatch->variant;
        const infer__vk_pipeline *known = infer__vk_find_pipeline(device->pipelines, device->pipeline_count, variant);
        if (known) dispatch->pipeline = known->handle;
        if (known || infer__vk_find_pipeline(compiler->pipelines, compiler->count, variant)) continue;
        ok = INFER__RESERVE(compiler->heap, compiler->pipelines, compiler->capacity, compiler->count + 1, "pipelines",
                            err);
        if (ok) compiler->pipelines[compiler->count++].variant = *variant;
    }
    if (ok && compiler->count) {
        const size_t threads = device->threads ? device->threads : infer__core_count();
        compiler->pool = infer__pool_new(compiler->heap, 1 + (uint32_t)INFER__MIN(threads, compiler->count), err);
        ok = compiler->pool != NULL;
    }
    if (!compiler->pool) infer__vk_clear_compiler(compiler);
    infer__mutex_unlock(&device->pipeline_mutex);
    if (compiler->pool) infer__pool_start(compiler->pool, infer__vk_compile_task, compiler, (uint32_t)compiler->count);
    return ok;
}

static int infer__vk_keep_pipeline(infer__vk_device *device, const infer__vk_pipeline *pipeline, infer_error *err) {
    const char *name = infer__vk_find_module(pipeline->variant.kernel).name;
    const size_t needed = INFER__MAX(device->pipeline_count + 1, 128);
    if (pipeline->result != VK_SUCCESS) {
        char action[64];
        snprintf(action, sizeof action, "compile the kernel %s", name);
        return infer__vk_check(pipeline->result, action, err);
    }
    if (!INFER__RESERVE(device->heap, device->pipelines, device->pipeline_capacity, needed, "pipelines", err)) {
        device->vk.DestroyPipeline(device->handle, pipeline->handle, NULL);
        return 0;
    }
    INFER__TRACE(device->vk.host, "vulkan: compiled %s for %u invocations", name, pipeline->variant.constants[0]);
    INFER__VK_NAME(device, PIPELINE, pipeline->handle, name);
    device->pipelines[device->pipeline_count++] = *pipeline;
    return 1;
}

/* Waits for the compiler, if it is at work, and gives its pipelines to the device. */
static int infer__vk_finish_compiling(infer__vk_compiler *compiler, infer_error *err) {
    infer__vk_device *device = compiler->device;
    if (!compiler->pool) return 1;
    int ok = infer__pool_finish_by(compiler->pool, DBL_MAX);
    infer__mutex_lock(&device->pipeline_mutex);
    for (size_t i = 0; i < compiler->count; i++) ok &= infer__vk_keep_pipeline(device, &compiler->pipelines[i], err);
    infer__vk_clear_compiler(compiler);
    infer__mutex_unlock(&device->pipeline_mutex);
    return ok;
}

/* Gives each dispatch its pipeline, unless the compiler is still at work by `deadline`, and so has a pool. What it has
 * begun may be for other dispatches. */
static int infer__vk_compile_by(infer__vk_compiler *compiler, infer__vk_dispatch *dispatches, size_t count,
                                double deadline, infer_error *err) {
    do {
        if (compiler->pool && !infer__pool_finish_by(compiler->pool, deadline)) return 1;
        if (!infer__vk_finish_compiling(compiler, err) || !infer__vk_start_compiling(compiler, dispatches, count, err))
            return 0;
    } while (compiler->pool);
    return 1;
}

static int infer__vk_compile(infer__vk_device *device, infer__vk_dispatch *dispatches, size_t count, infer_error *err) {
    infer__vk_compiler compiler = {device, device->heap, NULL, 0, 0, NULL};
    return infer__vk_compile_by(&compiler, dispatches, count, DBL_MAX, err);
}

static void infer__vk_free_pipelines(infer__vk_device *device) {
    for (size_t i = 0; i < device->pipeline_count; i++) {
        device->vk.DestroyPipeline(device->handle, device->pipelines[i].handle, NULL);
    }
    infer__release(device->heap, device->pipelines);
}
