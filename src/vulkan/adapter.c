/* Finds the GPUs, learns what each can do, and ranks them. */

enum { INFER__VK_MAX_ADAPTERS = 32, INFER__VK_MAX_EXTENSIONS = 4 };

typedef struct infer__vk_adapter {
    VkPhysicalDevice handle;
    infer_device_info info;
    infer_gpu_limits limits; /* all but `tier` */
    uint32_t tiers;          /* a bit for each infer_tier that it can run, however slowly */
    uint32_t processors;     /* multiprocessors or compute units; a guess where the driver does not say */
    uint32_t matrix_m, matrix_n, matrix_k;
    uint32_t queue_family, timestamp_bits;
    double timestamp_seconds;
    VkPhysicalDeviceMemoryProperties memory;
    const char *extensions[INFER__VK_MAX_EXTENSIONS]; /* to enable */
    uint32_t extension_count;
    uint32_t features; /* a bit for each infer__vk_feature to enable */
    int has_budget;    /* the driver says how much memory is free */
    uint8_t uuid[VK_UUID_SIZE];
    uint64_t build; /* a hash of the model of GPU and of its driver's version */
    VkDriverId driver;
} infer__vk_adapter;

static int infer__vk_has_feature(const infer__vk_adapter *adapter, infer__vk_feature feature) {
    return adapter->features >> feature & 1;
}

static int infer__vk_has_tier(const infer__vk_adapter *adapter, infer_tier tier) {
    return adapter->tiers >> tier & 1;
}

static void infer__vk_offer_tier(infer__vk_adapter *adapter, infer_tier tier, int is_fast) {
    adapter->tiers |= 1u << tier;
    if (is_fast) adapter->info.tier = tier;
}

/* Picks the largest shape that product_matrix.comp can use. Returns whether the fragment kernels' shape is offered. */
static int infer__vk_choose_matrix_shape(const infer__vk *vk, infer__vk_adapter *adapter) {
    const infer__vk_get_matrix_shapes get_shapes = (infer__vk_get_matrix_shapes)vk->GetInstanceProcAddr(
        vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    infer__vk_matrix_shape shapes[96];
    uint32_t count = INFER__COUNT(shapes);
    INFER__ZERO(shapes);
    for (uint32_t i = 0; i < count; i++) shapes[i].sType = INFER__VK_MATRIX_SHAPE_TYPE;
    if (!get_shapes || get_shapes(adapter->handle, &count, shapes) < 0) return 0;

    int has_fragments = 0;
    for (const infer__vk_matrix_shape *shape = shapes; shape < shapes + count; shape++) {
        const int right_types = shape->left_type == INFER__VK_FLOAT16 && shape->right_type == INFER__VK_FLOAT16 &&
                                shape->sum_type == INFER__VK_FLOAT32 && shape->result_type == INFER__VK_FLOAT32;
        const int fits = (shape->m == 8 || shape->m == 16) && (shape->n == 8 || shape->n == 16) &&
                         (shape->k == 8 || shape->k == 16 || shape->k == 32);
        if (!right_types || !fits || shape->n > 2 * adapter->info.subgroup_size ||
            shape->scope != INFER__VK_SUBGROUP_SCOPE)
            continue;
        has_fragments |= shape->m == 16 && shape->n == 8 && shape->k == 16;
        if (shape->m * shape->n * shape->k <= adapter->matrix_m * adapter->matrix_n * adapter->matrix_k) continue;
        adapter->matrix_m = shape->m;
        adapter->matrix_n = shape->n;
        adapter->matrix_k = shape->k;
    }
    return has_fragments;
}

/* A queue without graphics runs beside a program's drawing, and on an H200 it decodes 1% faster. */
static int infer__vk_choose_queue(const infer__vk *vk, infer__vk_adapter *adapter) {
    VkQueueFamilyProperties families[16];
    uint32_t count = INFER__COUNT(families);
    int found = 0;
    vk->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        const VkQueueFlags flags = families[i].queueFlags;
        if (!(flags & VK_QUEUE_COMPUTE_BIT) || (vk->given.device && i != vk->given.queue_family)) continue;
        if (found && (flags & VK_QUEUE_GRAPHICS_BIT || !families[i].timestampValidBits)) continue;
        adapter->queue_family = i;
        adapter->timestamp_bits = families[i].timestampValidBits;
        found = 1;
    }
    return found;
}

static void infer__vk_read_basics(const infer__vk *vk, infer__vk_adapter *adapter,
                                  const VkPhysicalDeviceProperties *properties) {
    infer_device_info *info = &adapter->info;
    snprintf(info->name, sizeof info->name, "%.127s", properties->deviceName);
    info->kind = properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU              ? INFER_DEVICE_SOFTWARE
                 : properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? INFER_DEVICE_INTEGRATED_GPU
                                                                                    : INFER_DEVICE_DISCRETE_GPU;
    vk->GetPhysicalDeviceMemoryProperties(adapter->handle, &adapter->memory);
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &adapter->memory.memoryHeaps[i];
        if (info->kind == INFER_DEVICE_INTEGRATED_GPU) {
            info->memory_bytes += heap->size;
        } else if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) {
            info->memory_bytes = INFER__MAX(info->memory_bytes, heap->size);
        }
    }
    uint32_t build[3 + VK_UUID_SIZE / 4] = {properties->vendorID, properties->deviceID, properties->driverVersion};
    memcpy(build + 3, properties->pipelineCacheUUID, VK_UUID_SIZE);
    adapter->build = infer__hash_bytes((const char *)build, sizeof build);
    const VkPhysicalDeviceLimits *limits = &properties->limits;
    adapter->limits.memory_bytes = info->memory_bytes;
    adapter->limits.shared_memory_bytes = limits->maxComputeSharedMemorySize;
    adapter->limits.invocations =
        INFER__MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    adapter->limits.workgroups = limits->maxComputeWorkGroupCount[0];
    adapter->timestamp_seconds = limits->timestampPeriod * 1e-9;
}

/* Returns whether the device has a feature that is core in Vulkan 1.3, and notes its extension where that is needed. */
static int infer__vk_use_extension(const infer__vk *vk, infer__vk_adapter *adapter,
                                   const VkExtensionProperties *offered, uint32_t count, const char *name,
                                   int is_core) {
    const VkDeviceCreateInfo *made = (const VkDeviceCreateInfo *)vk->given.device_create_info;
    if (is_core) return 1;
    if (made ? !infer__vk_enables_extension(made, name) : !infer__vk_lists(offered, count, name)) return 0;
    adapter->extensions[adapter->extension_count++] = name;
    return 1;
}

/* Of an application's device, only what it has enabled counts. */
static void infer__vk_read_features(const infer__vk *vk, infer__vk_adapter *adapter, int is_1_3,
                                    const VkExtensionProperties *offered, uint32_t count) {
    const VkDeviceCreateInfo *made = (const VkDeviceCreateInfo *)vk->given.device_create_info;
    uint32_t wanted = made ? infer__vk_enabled_features(made) : (1u << INFER__VK_FEATURE_COUNT) - 1;
    infer__vk_use_extension(vk, adapter, offered, count, "VK_KHR_portability_subset", 0);
    if (!infer__vk_use_extension(vk, adapter, offered, count, "VK_KHR_shader_integer_dot_product", is_1_3))
        wanted &= ~(1u << INFER__VK_DOT);
    if (!infer__vk_use_extension(vk, adapter, offered, count, "VK_EXT_subgroup_size_control", is_1_3) ||
        !infer__vk_use_extension(vk, adapter, offered, count, "VK_KHR_cooperative_matrix", 0))
        wanted &= ~INFER__VK_MATRIX_FEATURES;
    adapter->features = infer__vk_offered_features(vk, adapter->handle, wanted);
    if (~adapter->features & (INFER__VK_MATRIX_FEATURES | 1u << INFER__VK_HALVES))
        adapter->features &= ~INFER__VK_MATRIX_FEATURES;
}

static void infer__vk_read_abilities(const infer__vk *vk, infer__vk_adapter *adapter,
                                     const VkExtensionProperties *offered, uint32_t count) {
    const int with_dot = infer__vk_has_feature(adapter, INFER__VK_DOT);
    VkPhysicalDeviceProperties2 head;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceShaderIntegerDotProductProperties dot;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCoreProperties2AMD amd;
    INFER__VK_INIT(head, PHYSICAL_DEVICE_PROPERTIES_2);
    INFER__VK_INIT(v11, PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    INFER__VK_INIT(v12, PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    INFER__VK_INIT(dot, PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
    INFER__VK_INIT(nvidia, PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    INFER__VK_INIT(amd, PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    infer__vk_chain(&head, &v11);
    infer__vk_chain(&head, &v12);
    if (with_dot) infer__vk_chain(&head, &dot);
    if (infer__vk_lists(offered, count, "VK_NV_shader_sm_builtins")) infer__vk_chain(&head, &nvidia);
    if (infer__vk_lists(offered, count, "VK_AMD_shader_core_properties2")) infer__vk_chain(&head, &amd);
    vk->GetPhysicalDeviceProperties2(adapter->handle, &head);

    infer_device_info *info = &adapter->info;
    snprintf(info->driver, sizeof info->driver, "%.50s %.70s", v12.driverName, v12.driverInfo);
    info->subgroup_size = v11.subgroupSize;
    memcpy(adapter->uuid, v11.deviceUUID, VK_UUID_SIZE);
    adapter->driver = v12.driverID;
    adapter->limits.allocation_bytes = v11.maxMemoryAllocationSize;
    adapter->processors = nvidia.shaderSMCount + amd.activeComputeUnitCount;
    if (!adapter->processors) adapter->processors = info->kind == INFER_DEVICE_DISCRETE_GPU ? 32 : 8;
    adapter->has_budget = infer__vk_lists(offered, count, "VK_EXT_memory_budget");

    for (int needed = INFER__VK_ADDRESSES; needed <= INFER__VK_SHORT_STORAGE; needed++) {
        if (infer__vk_has_feature(adapter, (infer__vk_feature)needed)) continue;
        snprintf(info->problem, sizeof info->problem, "it %s the feature %s",
                 vk->given.device ? "was made without" : "lacks", infer__vk_feature_places[needed].name);
        return;
    }
    if (!infer__vk_choose_queue(vk, adapter)) {
        snprintf(info->problem, sizeof info->problem, "it has no queue that does compute");
        return;
    }
    infer__vk_offer_tier(adapter, INFER_TIER_FLOAT, 1);
    if (with_dot)
        infer__vk_offer_tier(adapter, INFER_TIER_INTEGER_DOT, dot.integerDotProduct4x8BitPackedSignedAccelerated != 0);
    if (!infer__vk_has_feature(adapter, INFER__VK_MATRICES)) return;
    const int has_fragments = infer__vk_choose_matrix_shape(vk, adapter);
    /* AMD's own drivers emulate matrices on older cards. The hardware came with mixed-sign dot products. */
    const int is_emulated =
        (v12.driverID == VK_DRIVER_ID_AMD_PROPRIETARY || v12.driverID == VK_DRIVER_ID_AMD_OPEN_SOURCE) &&
        !dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    if (adapter->matrix_m && v11.subgroupSize <= 64) infer__vk_offer_tier(adapter, INFER_TIER_MATRIX, !is_emulated);
    if (has_fragments && infer__vk_has_feature(adapter, INFER__VK_INT64) && v11.subgroupSize == 32 &&
        v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) {
        infer__vk_offer_tier(adapter, INFER_TIER_FRAGMENT, !is_emulated);
    }
}

static int infer__vk_describe(const infer__vk *vk, infer__heap *heap, infer__vk_adapter *adapter, infer_error *err) {
    VkPhysicalDeviceProperties properties;
    vk->GetPhysicalDeviceProperties(adapter->handle, &properties);
    infer__vk_read_basics(vk, adapter, &properties);
    if (properties.apiVersion < VK_API_VERSION_1_2) {
        snprintf(adapter->info.problem, sizeof adapter->info.problem, "its driver is older than Vulkan 1.2");
        return 1;
    }
    uint32_t count = 0;
    if (vk->EnumerateDeviceExtensionProperties(adapter->handle, NULL, &count, NULL) < 0) count = 0;
    VkExtensionProperties *offered = INFER__NEW(heap, VkExtensionProperties, count, "Vulkan's extensions", err);
    if (!offered) return 0;
    if (vk->EnumerateDeviceExtensionProperties(adapter->handle, NULL, &count, offered) < 0) count = 0;
    const int is_1_3 = INFER__MIN(properties.apiVersion, vk->given.api_version) >= VK_API_VERSION_1_3;
    infer__vk_read_features(vk, adapter, is_1_3, offered, count);
    infer__vk_read_abilities(vk, adapter, offered, count);
    infer__release(heap, offered);
    return 1;
}

/* Higher is better, among the drivers of one card. */
static int infer__vk_driver_rank(const infer__vk_adapter *adapter) {
    enum { DOZEN = 23, NVK = 24 }; /* a layer over Direct3D; Mesa's driver for NVIDIA */
    if (adapter->info.problem[0]) return 0;
    if ((int)adapter->driver == DOZEN) return 1;
    const int has_faster_twin = (int)adapter->driver == NVK || adapter->driver == VK_DRIVER_ID_AMD_OPEN_SOURCE ||
                                adapter->driver == VK_DRIVER_ID_AMD_PROPRIETARY;
    return has_faster_twin ? 2 : 3;
}

static int infer__vk_is_better(const infer__vk_adapter *a, const infer__vk_adapter *b) {
    if (!a->info.problem[0] != !b->info.problem[0]) return !a->info.problem[0];
    if (a->info.kind != b->info.kind) return a->info.kind < b->info.kind;
    return a->info.memory_bytes > b->info.memory_bytes;
}

/* Keeps one entry for each card, best first, and names them. One driver's entries are always different cards, even if
 * it repeats a UUID, as MoltenVK may. Returns how many are left. */
static uint32_t infer__vk_rank(infer__vk_adapter *adapters, uint32_t count) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t twin = 0;
        while (twin < kept && (adapters[twin].driver == adapters[i].driver ||
                               memcmp(adapters[twin].uuid, adapters[i].uuid, VK_UUID_SIZE) != 0)) {
            twin++;
        }
        if (twin == kept) {
            adapters[kept++] = adapters[i];
        } else if (infer__vk_driver_rank(&adapters[i]) > infer__vk_driver_rank(&adapters[twin])) {
            adapters[twin] = adapters[i];
        }
    }
    for (uint32_t i = 1; i < kept; i++) {
        const infer__vk_adapter moved = adapters[i];
        uint32_t place = i;
        for (; place && infer__vk_is_better(&moved, &adapters[place - 1]); place--)
            adapters[place] = adapters[place - 1];
        adapters[place] = moved;
    }
    for (uint32_t i = 0; i < kept; i++) {
        infer_device_info *info = &adapters[i].info;
        snprintf(info->id, sizeof info->id, "vulkan%u", (unsigned)(i % 100));
        info->is_default = i == 0 && !info->problem[0] && info->kind != INFER_DEVICE_SOFTWARE;
    }
    return kept;
}

/* Returns at least one adapter, for the caller to release, or NULL. */
static infer__vk_adapter *infer__vk_find_adapters(const infer__vk *vk, infer__heap *heap, uint32_t *count,
                                                  infer_error *err) {
    VkPhysicalDevice handles[INFER__VK_MAX_ADAPTERS] = {(VkPhysicalDevice)vk->given.physical_device};
    *count = handles[0] ? 1 : INFER__COUNT(handles);
    if (!handles[0] && (vk->EnumeratePhysicalDevices(vk->instance, count, handles) < 0 || !*count)) {
        infer__fail(err, INFER_ERROR_DEVICE, "no Vulkan driver found a device");
        return NULL;
    }
    infer__vk_adapter *adapters = INFER__NEW(heap, infer__vk_adapter, *count, "the list of GPUs", err);
    for (uint32_t i = 0; adapters && i < *count; i++) {
        adapters[i].handle = handles[i];
        if (infer__vk_describe(vk, heap, &adapters[i], err)) continue;
        infer__release(heap, adapters);
        return NULL;
    }
    if (adapters) *count = infer__vk_rank(adapters, *count);
    return adapters;
}

static size_t infer__vulkan_devices(infer_device_info *devices, size_t capacity, const infer_host *host) {
    infer__heap heap;
    infer__heap_init(&heap, host, "device list");
    infer__vk vk;
    infer_error err;
    uint32_t count = 0;
    infer__vk_adapter *adapters =
        infer__vk_open(&vk, &heap.host, NULL, &err) ? infer__vk_find_adapters(&vk, &heap, &count, &err) : NULL;
    infer__vk_close(&vk);
    if (!adapters) {
        if (capacity) infer__describe_missing_vulkan(devices, err.message);
        return 1;
    }
    for (size_t i = 0; i < count && i < capacity; i++) devices[i] = adapters[i].info;
    infer__release(&heap, adapters);
    return count;
}

/* `info` may be NULL. */
static int infer__vk_list_needs(const infer__vk_adapter *adapter, VkDeviceCreateInfo *info, infer_vulkan_needs *needs,
                                infer_error *err) {
    typedef char fits[sizeof(infer__vk_feature_structs) <= sizeof needs->storage ? 1 : -1];
    const size_t most = INFER__COUNT(needs->extensions) - INFER__VK_MAX_EXTENSIONS;
    (void)sizeof(fits);
    if (info && info->enabledExtensionCount > most)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a device may have %u extensions of its own", (unsigned)most);
    needs->feature_count = needs->extension_count = 0;
    for (int i = 0; i < INFER__VK_FEATURE_COUNT; i++) {
        if (adapter->features >> i & 1) needs->features[needs->feature_count++] = infer__vk_feature_places[i].name;
    }
    for (uint32_t i = 0; info && i < info->enabledExtensionCount; i++)
        needs->extensions[needs->extension_count++] = info->ppEnabledExtensionNames[i];
    for (uint32_t i = 0; i < adapter->extension_count; i++) {
        if (!info || !infer__vk_enables_extension(info, adapter->extensions[i]))
            needs->extensions[needs->extension_count++] = adapter->extensions[i];
    }
    if (!info) return 1;
    info->enabledExtensionCount = needs->extension_count;
    info->ppEnabledExtensionNames = needs->extensions;
    infer__vk_enable_features(info, adapter->features, (infer__vk_feature_structs *)(void *)needs->storage);
    return 1;
}
