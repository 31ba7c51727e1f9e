/* Buffers, each with memory of its own. */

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
    info.usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                 VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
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
