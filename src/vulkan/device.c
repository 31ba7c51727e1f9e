/* An open GPU and its queue, which may be the application's. */

typedef struct infer__vk_pipeline infer__vk_pipeline;

typedef struct infer__vk_device {
    infer__vk vk;
    infer__vk_adapter adapter; /* with the caller's limits applied */
    infer_tier tier;
    int emulates_fragments;
    uint32_t left_by_rows; /* INFER__K_LEFT_BY_ROWS */
    VkDevice handle;
    VkPipelineLayout layout; /* push constants alone: kernels reach memory by address */
    VkPipelineCache kernel_cache;
    uint64_t trusted_types[INFER_TIER_FRAGMENT]; /* for each tier, a bit for each type that passed place/trial.c */
    VkQueue queue;
    infer__mutex queue_mutex;

    /* The model's heap and the pipelines, which every context adds to. */
    infer__mutex pipeline_mutex;
    infer__heap *heap;
    infer__vk_pipeline *pipelines;
    size_t pipeline_count, pipeline_capacity;
    uint32_t threads; /* for loading and compiling; 0 is one a core */
} infer__vk_device;

enum { INFER__VK_ARGUMENT_BYTES = 128 }; /* all that every device promises */

/* Names an object for debuggers and validation messages. */
#ifdef INFER_DEBUG
static void infer__vk_name_object(const infer__vk_device *device, VkObjectType type, uint64_t handle,
                                  const char *name) {
    if (!device->vk.messenger) return;
    VkDebugUtilsObjectNameInfoEXT info;
    INFER__VK_INIT(info, DEBUG_UTILS_OBJECT_NAME_INFO_EXT);
    info.objectType = type;
    info.objectHandle = handle;
    info.pObjectName = name;
    INFER__VK_FIND(&device->vk, SetDebugUtilsObjectNameEXT)(device->handle, &info);
}
#define INFER__VK_NAME(device, type, handle, name)                                                                     \
    infer__vk_name_object(device, VK_OBJECT_TYPE_##type, (uint64_t)(handle), name)
#else
#define INFER__VK_NAME(device, type, handle, name) ((void)0)
#endif

static int infer__vk_choose_adapter(infer__vk_device *device, const char *id, infer_error *err) {
    uint32_t count = 0, chosen = 0;
    infer__vk_adapter *adapters = infer__vk_find_adapters(&device->vk, device->heap, &count, err);
    if (!adapters) return 0;
    const int is_auto = !id || !strcmp(id, "auto");
    while (!is_auto && chosen < count && strcmp(adapters[chosen].info.id, id) != 0) chosen++;
    if (chosen < count) device->adapter = adapters[chosen];
    infer__release(device->heap, adapters);

    const infer_device_info *info = &device->adapter.info;
    if (chosen == count) {
        return infer__fail(err, INFER_ERROR_DEVICE, "there is no device '%s': the last GPU is vulkan%u", id, count - 1);
    }
    if (info->problem[0])
        return infer__fail(err, INFER_ERROR_DEVICE, "%s cannot be used: %s", info->name, info->problem);
    if (is_auto && !info->is_default) return infer__fail(err, INFER_ERROR_DEVICE, "Vulkan has only a software driver");
    return 1;
}

static int infer__vk_apply_limits(infer__vk_device *device, const infer_gpu_limits *wanted, infer_error *err) {
    infer__vk_adapter *adapter = &device->adapter;
    infer_gpu_limits *limits = &adapter->limits;
#define INFER__VK_LOWER(field) limits->field = wanted->field ? INFER__MIN(limits->field, wanted->field) : limits->field
    INFER__VK_LOWER(shared_memory_bytes);
    INFER__VK_LOWER(invocations);
    INFER__VK_LOWER(workgroups);
    INFER__VK_LOWER(allocation_bytes);
    INFER__VK_LOWER(memory_bytes);
    if (limits->shared_memory_bytes < 16384 || limits->invocations < 128) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a GPU needs 16384 bytes of shared memory and 128 invocations");
    }
#ifdef INFER__EMULATED_MODULE /* lets the tests run the fragment kernels on any device */
    device->emulates_fragments = infer__vk_has_feature(adapter, INFER__VK_HALVES) &&
                                 infer__vk_has_feature(adapter, INFER__VK_INT64) &&
                                 !infer__vk_has_tier(adapter, INFER_TIER_FRAGMENT);
    adapter->tiers |= (uint32_t)device->emulates_fragments << INFER_TIER_FRAGMENT;
#endif
    device->tier = wanted->tier ? wanted->tier : adapter->info.tier;
    if ((unsigned)device->tier <= INFER_TIER_FRAGMENT && infer__vk_has_tier(adapter, device->tier)) return 1;
    return infer__fail(err, INFER_ERROR_DEVICE, "%s lacks the tier of kernels that was asked for", adapter->info.name);
}

static int infer__vk_create_own_device(infer__vk_device *device, infer_error *err) {
    const infer__vk *vk = &device->vk;
    const infer__vk_adapter *adapter = &device->adapter;
    const float priority = 0.5f;
    VkDeviceQueueCreateInfo queue;
    INFER__VK_INIT(queue, DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = adapter->queue_family;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    VkDeviceCreateInfo info;
    INFER__VK_INIT(info, DEVICE_CREATE_INFO);
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    infer_vulkan_needs needs;
    if (!infer__vk_list_needs(adapter, &info, &needs, err)) return 0;
    VkDevice handle = VK_NULL_HANDLE;
    if (!infer__vk_check(vk->CreateDevice(adapter->handle, &info, NULL, &handle), "open the device", err)) return 0;
    device->handle = handle;
    vk->GetDeviceQueue(handle, adapter->queue_family, 0, &device->queue);
    return 1;
}

static int infer__vk_create_device(infer__vk_device *device, infer_error *err) {
    const infer__vk *vk = &device->vk;
    device->handle = (VkDevice)vk->given.device;
    device->queue = (VkQueue)vk->given.queue;
    if (!device->handle && !infer__vk_create_own_device(device, err)) return 0;
    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, INFER__VK_ARGUMENT_BYTES};
    VkPipelineLayoutCreateInfo layout;
    INFER__VK_INIT(layout, PIPELINE_LAYOUT_CREATE_INFO);
    layout.pushConstantRangeCount = 1;
    layout.pPushConstantRanges = &range;
    return infer__vk_check(vk->CreatePipelineLayout(device->handle, &layout, NULL, &device->layout),
                           "make a pipeline layout", err);
}

/* Learns what the GPU can do. `device` is zeroed. Whether this succeeds or not, infer__vk_close_device must follow. */
static int infer__vk_find_device(infer__vk_device *device, infer__heap *heap, const infer_options *options,
                                 infer_error *err) {
    device->heap = heap;
    device->threads = options->threads;
    infer__mutex_init(&device->queue_mutex);
    infer__mutex_init(&device->pipeline_mutex);
    const infer_vulkan *given = options->vulkan;
    if (given && (given->device || given->queue || given->device_create_info) &&
        !(given->instance && given->device && given->queue && given->device_create_info)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a Vulkan device needs its instance, queue and create info");
    }
    if (given && !given->lock_queue != !given->unlock_queue)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "give both lock_queue and unlock_queue, or neither");
    return infer__vk_open(&device->vk, &heap->host, given, err) &&
           infer__vk_choose_adapter(device, options->device, err) &&
           infer__vk_apply_limits(device, &options->gpu_limits, err);
}

/* Takes over the instance of `found`. Both need infer__vk_close_device, whether this succeeds or not. */
static int infer__vk_open_device(infer__vk_device *device, infer__vk_device *found, infer_error *err) {
    *device = *found;
    INFER__ZERO(found->vk);
    infer__mutex_init(&device->queue_mutex);
    infer__mutex_init(&device->pipeline_mutex);
    return infer__vk_create_device(device, err);
}

static void infer__vk_lock_queue(infer__vk_device *device) {
    infer__mutex_lock(&device->queue_mutex);
    if (device->vk.given.lock_queue) device->vk.given.lock_queue(device->vk.given.user);
}

static void infer__vk_unlock_queue(infer__vk_device *device) {
    if (device->vk.given.unlock_queue) device->vk.given.unlock_queue(device->vk.given.user);
    infer__mutex_unlock(&device->queue_mutex);
}

/* What this process may still take, of the heaps that `memory_bytes` counts. */
static uint64_t infer__vk_free_memory(const infer__vk_device *device) {
    const infer__vk_adapter *adapter = &device->adapter;
    if (!adapter->has_budget) return adapter->limits.memory_bytes;
    VkPhysicalDeviceMemoryProperties2 head;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget;
    INFER__VK_INIT(head, PHYSICAL_DEVICE_MEMORY_PROPERTIES_2);
    INFER__VK_INIT(budget, PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    infer__vk_chain(&head, &budget);
    device->vk.GetPhysicalDeviceMemoryProperties2(adapter->handle, &head);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++) {
        const uint64_t left = budget.heapBudget[i] - INFER__MIN(budget.heapBudget[i], budget.heapUsage[i]);
        if (adapter->info.kind == INFER_DEVICE_INTEGRATED_GPU) {
            bytes += left;
        } else if (adapter->memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) {
            bytes = INFER__MAX(bytes, left);
        }
    }
    return INFER__MIN(bytes, adapter->limits.memory_bytes);
}

/* A large GPU needs this many rows to give each processor several tiles. Models that pool are small, and their texts
 * many. */
static uint32_t infer__vk_best_rows(const infer__vk_device *device, const infer__plan *plan) {
    const uint32_t rows = device->adapter.processors >= 64 && device->tier == INFER_TIER_FRAGMENT ? 2048 : 512;
    return plan->pooling ? 4 * rows : rows;
}

static void infer__vk_close_device(infer__vk_device *device) {
    if (device->handle) {
        device->vk.DestroyPipelineLayout(device->handle, device->layout, NULL);
        device->vk.DestroyPipelineCache(device->handle, device->kernel_cache, NULL);
        if (!device->vk.given.device) device->vk.DestroyDevice(device->handle, NULL);
    }
    infer__vk_close(&device->vk);
    infer__mutex_destroy(&device->queue_mutex);
    infer__mutex_destroy(&device->pipeline_mutex);
}
