/* An open GPU: its queue, and the buffers that live on it. */

typedef struct infer__vk_pipeline infer__vk_pipeline;

typedef struct infer__vk_device {
    infer__vk vk;
    infer__vk_adapter adapter; /* with the caller's limits applied */
    infer_tier tier;
    int emulates_fragments;
    uint32_t left_by_rows; /* INFER__K_LEFT_BY_ROWS */
    VkDevice handle;
    VkPipelineLayout layout; /* push constants alone: kernels reach memory by address */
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
    device->emulates_fragments =
        adapter->has_halves && adapter->has_int64 && !infer__vk_has_tier(adapter, INFER_TIER_FRAGMENT);
    adapter->tiers |= (uint32_t)device->emulates_fragments << INFER_TIER_FRAGMENT;
#endif
    device->tier = wanted->tier ? wanted->tier : adapter->info.tier;
    if ((unsigned)device->tier <= INFER_TIER_FRAGMENT && infer__vk_has_tier(adapter, device->tier)) return 1;
    return infer__fail(err, INFER_ERROR_DEVICE, "%s lacks the tier of kernels that was asked for", adapter->info.name);
}

static int infer__vk_create_device(infer__vk_device *device, infer_error *err) {
    const infer__vk *vk = &device->vk;
    const infer__vk_adapter *adapter = &device->adapter;
    const VkBool32 with_dot = (VkBool32)infer__vk_has_tier(adapter, INFER_TIER_INTEGER_DOT);
    const VkBool32 with_matrices = (VkBool32)infer__vk_has_tier(adapter, INFER_TIER_MATRIX);
    infer__vk_features features;
    infer__vk_chain_features(&features, (int)with_dot, (int)with_matrices);
    features.head.features.shaderInt64 = (VkBool32)adapter->has_int64;
    features.v11.storageBuffer16BitAccess = VK_TRUE;
    features.v12.bufferDeviceAddress = VK_TRUE;
    features.v12.shaderFloat16 = (VkBool32)adapter->has_halves;
    features.v12.vulkanMemoryModel = features.v12.vulkanMemoryModelDeviceScope = with_matrices;
    features.dot.shaderIntegerDotProduct = VK_TRUE;
    features.subgroups.computeFullSubgroups = VK_TRUE;
    features.matrix.matrices = VK_TRUE;

    const float priority = 0.5f;
    VkDeviceQueueCreateInfo queue;
    INFER__VK_INIT(queue, DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = adapter->queue_family;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    VkDeviceCreateInfo info;
    INFER__VK_INIT(info, DEVICE_CREATE_INFO);
    info.pNext = &features.head;
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    info.enabledExtensionCount = adapter->extension_count;
    info.ppEnabledExtensionNames = adapter->extensions;
    VkDevice handle = VK_NULL_HANDLE;
    if (!infer__vk_check(vk->CreateDevice(adapter->handle, &info, NULL, &handle), "open the device", err)) return 0;
    device->handle = handle;
    vk->GetDeviceQueue(handle, adapter->queue_family, 0, &device->queue);

    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, INFER__VK_ARGUMENT_BYTES};
    VkPipelineLayoutCreateInfo layout;
    INFER__VK_INIT(layout, PIPELINE_LAYOUT_CREATE_INFO);
    layout.pushConstantRangeCount = 1;
    layout.pPushConstantRanges = &range;
    return infer__vk_check(vk->CreatePipelineLayout(handle, &layout, NULL, &device->layout), "make a pipeline layout",
                           err);
}

/* Learns what the GPU can do. `device` is zeroed. Whether this succeeds or not, infer__vk_close_device must follow. */
static int infer__vk_find_device(infer__vk_device *device, infer__heap *heap, const infer_options *options,
                                 infer_error *err) {
    device->heap = heap;
    device->threads = options->threads;
    infer__mutex_init(&device->queue_mutex);
    infer__mutex_init(&device->pipeline_mutex);
    return infer__vk_open(&device->vk, &heap->host, err) && infer__vk_choose_adapter(device, options->device, err) &&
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
        device->vk.DestroyDevice(device->handle, NULL);
    }
    infer__vk_close(&device->vk);
    infer__mutex_destroy(&device->queue_mutex);
    infer__mutex_destroy(&device->pipeline_mutex);
}

/* ---- Buffers ---- */

typedef enum infer__vk_memory {
    INFER__VK_ON_DEVICE,
    INFER__VK_FOR_UPLOAD,  /* mapped; the host only writes it */
    INFER__VK_FOR_TABLES,  /* the same, and kernels read it often, so on the device if possible */
    INFER__VK_FOR_READBACK /* mapped; the host reads it */
} infer__vk_memory;

typedef struct infer__vk_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    uint64_t address, size;
    void *mapped;
    const char *purpose;
    infer__vk_memory kind;
} infer__vk_buffer;

/* How well a memory type suits, from 0 (not at all) to 2. */
static int infer__vk_suitability(const infer__vk_device *device, infer__vk_memory kind, VkMemoryPropertyFlags flags) {
    const VkMemoryPropertyFlags mappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const int is_local = (flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) != 0;
    if (flags & ~(mappable | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)) return 0;
    /* An integrated GPU's other heaps are the same memory; a discrete one's are across the bus. */
    if (kind == INFER__VK_ON_DEVICE) return is_local ? 2 : device->adapter.info.kind != INFER_DEVICE_DISCRETE_GPU;
    if ((flags & mappable) != mappable) return 0;
    if (kind == INFER__VK_FOR_UPLOAD) return is_local ? 1 : 2;
    if (kind == INFER__VK_FOR_TABLES) return is_local ? 2 : 1;
    return flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT ? 2 : 1;
}

static VkResult infer__vk_back_buffer(const infer__vk_device *device, infer__vk_buffer *buffer) {
    const infer__vk *vk = &device->vk;
    const VkPhysicalDeviceMemoryProperties *memory = &device->adapter.memory;
    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    VkMemoryAllocateFlagsInfo flags;
    INFER__VK_INIT(flags, MEMORY_ALLOCATE_FLAGS_INFO);
    flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
    VkMemoryAllocateInfo info;
    INFER__VK_INIT(info, MEMORY_ALLOCATE_INFO);
    info.pNext = &flags;
    info.allocationSize = needs.size;

    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (int wanted = 2; wanted > 0; wanted--) {
        for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
            const VkMemoryType *type = &memory->memoryTypes[i];
            if (!(needs.memoryTypeBits >> i & 1) || needs.size > memory->memoryHeaps[type->heapIndex].size) continue;
            if (infer__vk_suitability(device, buffer->kind, type->propertyFlags) != wanted) continue;
            info.memoryTypeIndex = i;
            VkDeviceMemory allocated = VK_NULL_HANDLE;
            result = vk->AllocateMemory(device->handle, &info, NULL, &allocated);
            if (result != VK_SUCCESS) continue;
            buffer->memory = allocated;
            return vk->BindBufferMemory(device->handle, buffer->handle, allocated, 0);
        }
    }
    return result;
}

/* Accepts a zeroed buffer, and leaves one. */
static void infer__vk_free_buffer(const infer__vk_device *device, infer__heap *heap, infer__vk_buffer *buffer) {
    if (!buffer->handle) return;
    device->vk.DestroyBuffer(device->handle, buffer->handle, NULL);
    device->vk.FreeMemory(device->handle, buffer->memory, NULL);
    infer__limit *limit = infer__limit_of(heap);
    if (limit) infer__limit_refund(limit, buffer->size);
    if (buffer->address)
        infer__heap_count(heap, buffer->kind == INFER__VK_ON_DEVICE, -(int64_t)buffer->size, buffer->purpose);
    INFER__ZERO(*buffer);
}

/* `purpose` is a string literal. A failure leaves the buffer zeroed. */
static int infer__vk_new_buffer(const infer__vk_device *device, infer__heap *heap, infer__vk_buffer *buffer,
                                uint64_t size, infer__vk_memory kind, const char *purpose, infer_error *err) {
    const infer__vk *vk = &device->vk;
    INFER__ZERO(*buffer);
    if (size > INFER__MIN(device->adapter.limits.allocation_bytes, UINT32_MAX)) {
        return infer__fail(err, INFER_ERROR_OUT_OF_MEMORY,
                           "%llu bytes for %s are more than the device allows in one buffer", (unsigned long long)size,
                           purpose);
    }
    infer__limit *limit = infer__limit_of(heap);
    if (limit && !infer__limit_charge(limit, size, limit->most_bytes)) {
        return infer__fail(err, INFER_ERROR_OUT_OF_MEMORY, "out of memory: %llu bytes for %s", (unsigned long long)size,
                           purpose);
    }
    VkBufferCreateInfo info;
    INFER__VK_INIT(info, BUFFER_CREATE_INFO);
    info.size = size;
    info.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    VkBuffer handle = VK_NULL_HANDLE;
    VkResult result = vk->CreateBuffer(device->handle, &info, NULL, &handle);
    if (result == VK_SUCCESS) {
        buffer->handle = handle;
        buffer->size = size;
        buffer->kind = kind;
        buffer->purpose = purpose;
        result = infer__vk_back_buffer(device, buffer);
    } else if (limit) {
        infer__limit_refund(limit, size);
    }
    if (result == VK_SUCCESS && kind != INFER__VK_ON_DEVICE) {
        result = vk->MapMemory(device->handle, buffer->memory, 0, VK_WHOLE_SIZE, 0, &buffer->mapped);
    }
    if (result != VK_SUCCESS) {
        char action[128];
        snprintf(action, sizeof action, "allocate %llu bytes for %s", (unsigned long long)size, purpose);
        infer__vk_free_buffer(device, heap, buffer);
        infer__vk_check(result, action, err);
        return 0;
    }
    VkBufferDeviceAddressInfo address;
    INFER__VK_INIT(address, BUFFER_DEVICE_ADDRESS_INFO);
    address.buffer = handle;
    buffer->address = vk->GetBufferDeviceAddress(device->handle, &address);
    infer__heap_count(heap, kind == INFER__VK_ON_DEVICE, (int64_t)size, purpose);
    INFER__VK_NAME(device, BUFFER, handle, purpose);
    return 1;
}
