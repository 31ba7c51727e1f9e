/* A Vulkan loader for infer_vulkan that passes calls on to the system's, counts objects, and fails or drops calls. */
#ifndef SPY_H
#define SPY_H

static struct {
    PFN_vkGetInstanceProcAddr find;
    long calls, fail_at; /* calls that can fail count from 1 */
    VkResult failure;
    int stays_failed;
    long objects;
    int queue_locks, submissions, locked_submissions;
    size_t cache_bytes_given;
    int drops_marks;
    void (*before_compiling)(infer__vk_kernel kernel); /* on the thread that compiles */
    /* Dispatches of these kernels do nothing. */
    uint32_t broken_kernels;
    VkShaderModule broken_modules[64];
    VkPipeline broken_pipelines[64];
    int broken_count, has_broken_bound;
} spy;

static int spy_fails(void) {
    const long call = __atomic_add_fetch(&spy.calls, 1, __ATOMIC_RELAXED);
    return spy.fail_at && (call == spy.fail_at || (spy.stays_failed && call > spy.fail_at));
}

static VkResult spy_count(VkResult result, long objects) {
    if (result == VK_SUCCESS) __atomic_add_fetch(&spy.objects, objects, __ATOMIC_RELAXED);
    return result;
}

/* Defines spy_NAME, which runs `body` with the real function at hand. */
#define SPY(type, name, parameters, body)                                                                              \
    static PFN_vk##name real_##name;                                                                                   \
    static VKAPI_ATTR type VKAPI_CALL spy_##name parameters {                                                          \
        const PFN_vk##name real = real_##name;                                                                         \
        body;                                                                                                          \
    }
#define SPY_FALLIBLE(name, parameters, arguments, objects)                                                             \
    SPY(VkResult, name, parameters, return spy_fails() ? spy.failure : spy_count(real arguments, objects))

typedef const VkAllocationCallbacks *spy_heap;
#define SPY_DESTROY(name, type)                                                                                        \
    SPY(void, name, (VkDevice device, type object, spy_heap heap), spy_count(VK_SUCCESS, -!!object);                   \
        real(device, object, heap))
#define SPY_OBJECT(name)                                                                                               \
    SPY_FALLIBLE(Create##name, (VkDevice device, const Vk##name##CreateInfo *info, spy_heap heap, Vk##name *made),     \
                 (device, info, heap, made), 1)                                                                        \
    SPY_DESTROY(Destroy##name, Vk##name)

/* clang-format off */
SPY_OBJECT(Buffer) SPY_OBJECT(PipelineLayout) SPY_OBJECT(CommandPool) SPY_OBJECT(Fence) SPY_OBJECT(QueryPool)
SPY_DESTROY(DestroyShaderModule, VkShaderModule) SPY_DESTROY(DestroyPipeline, VkPipeline)
SPY_DESTROY(DestroyPipelineCache, VkPipelineCache) SPY_DESTROY(FreeMemory, VkDeviceMemory)
SPY(void, DestroyInstance, (VkInstance a, spy_heap b), spy_count(VK_SUCCESS, -1); real(a, b))
SPY(void, DestroyDevice, (VkDevice a, spy_heap b), spy_count(VK_SUCCESS, -1); real(a, b))
SPY_FALLIBLE(CreateInstance, (const VkInstanceCreateInfo *a, spy_heap b, VkInstance *c), (a, b, c), 1)
SPY_FALLIBLE(CreateDevice, (VkPhysicalDevice a, const VkDeviceCreateInfo *b, spy_heap c, VkDevice *d), (a, b, c, d), 1)
SPY_FALLIBLE(EnumerateInstanceExtensionProperties, (const char *a, uint32_t *b, VkExtensionProperties *c), (a, b, c), 0)
SPY_FALLIBLE(EnumeratePhysicalDevices, (VkInstance a, uint32_t *b, VkPhysicalDevice *c), (a, b, c), 0)
SPY_FALLIBLE(EnumerateDeviceExtensionProperties,
             (VkPhysicalDevice a, const char *b, uint32_t *c, VkExtensionProperties *d), (a, b, c, d), 0)
SPY_FALLIBLE(AllocateMemory, (VkDevice a, const VkMemoryAllocateInfo *b, spy_heap c, VkDeviceMemory *d), (a, b, c, d), 1)
SPY_FALLIBLE(BindBufferMemory, (VkDevice a, VkBuffer b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d), 0)
SPY_FALLIBLE(MapMemory, (VkDevice a, VkDeviceMemory b, VkDeviceSize c, VkDeviceSize d, VkMemoryMapFlags e, void **f),
             (a, b, c, d, e, f), 0)
SPY_FALLIBLE(AllocateCommandBuffers, (VkDevice a, const VkCommandBufferAllocateInfo *b, VkCommandBuffer *c), (a, b, c), 0)
SPY_FALLIBLE(BeginCommandBuffer, (VkCommandBuffer a, const VkCommandBufferBeginInfo *b), (a, b), 0)
SPY_FALLIBLE(ResetFences, (VkDevice a, uint32_t b, const VkFence *c), (a, b, c), 0)
SPY_FALLIBLE(GetPipelineCacheData, (VkDevice a, VkPipelineCache b, size_t *c, void *d), (a, b, c, d), 0)
SPY_FALLIBLE(GetQueryPoolResults, (VkDevice a, VkQueryPool b, uint32_t c, uint32_t d, size_t e, void *f, VkDeviceSize g,
                                   VkQueryResultFlags h), (a, b, c, d, e, f, g, h), 0)
    /* clang-format on */

    static VkResult spy_after(VkResult result) {
    return result == VK_SUCCESS && spy_fails() ? spy.failure : result;
}

/* A fence counts once, when it is found signalled, so that the count does not depend on the timing. */
SPY(VkResult, GetFenceStatus, (VkDevice device, VkFence fence), return spy_after(real(device, fence)))
SPY(VkResult, WaitForFences, (VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t time),
    return spy_after(real(device, count, fences, all, time)))
SPY(VkResult, EndCommandBuffer, (VkCommandBuffer commands), return spy_after(real(commands)))

SPY(VkResult, QueueSubmit, (VkQueue queue, uint32_t count, const VkSubmitInfo *info, VkFence fence), {
    spy.submissions++;
    spy.locked_submissions += spy.queue_locks == 1;
    return spy_fails() ? spy.failure : real(queue, count, info, fence);
})

SPY(VkResult, CreatePipelineCache,
    (VkDevice device, const VkPipelineCacheCreateInfo *info, spy_heap heap, VkPipelineCache *made), {
        spy.cache_bytes_given = info->initialDataSize;
        return spy_fails() ? spy.failure : spy_count(real(device, info, heap, made), 1);
    })

/* These two expect one compiling thread if any kernel is broken. */
SPY(VkResult, CreateShaderModule,
    (VkDevice device, const VkShaderModuleCreateInfo *info, spy_heap heap, VkShaderModule *made), {
        const VkResult result = spy_fails() ? spy.failure : spy_count(real(device, info, heap, made), 1);
        for (int i = 0; i < INFER__VK_KERNEL_COUNT; i++) {
            if (info->pCode != infer__vk_find_module((infer__vk_kernel)i).words) continue;
            if (spy.broken_kernels >> i & 1) spy.broken_modules[spy.broken_count] = *made;
            if (spy.before_compiling) spy.before_compiling((infer__vk_kernel)i);
        }
        return result;
    })

SPY(VkResult, CreateComputePipelines,
    (VkDevice device, VkPipelineCache cache, uint32_t count, const VkComputePipelineCreateInfo *info, spy_heap heap,
     VkPipeline *made),
    {
        const VkResult result = spy_fails() ? spy.failure : spy_count(real(device, cache, count, info, heap, made), 1);
        if (spy.broken_modules[spy.broken_count]) spy.broken_pipelines[spy.broken_count++] = *made;
        return result;
    })

SPY(void, CmdBindPipeline, (VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline), {
    spy.has_broken_bound = 0;
    for (int i = 0; i < spy.broken_count; i++) spy.has_broken_bound |= spy.broken_pipelines[i] == pipeline;
    real(commands, point, pipeline);
})

SPY(void, CmdDispatch, (VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z),
    real(commands, spy.has_broken_bound ? 0 : x, y, z))

SPY(void, CmdFillBuffer, (VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize at, VkDeviceSize size, uint32_t word),
    real(commands, buffer, at, size, spy.drops_marks ? 0 : word))

/* clang-format off */
#define SPY_FUNCTIONS(F) \
    F(CreateInstance) F(DestroyInstance) F(EnumerateInstanceExtensionProperties) F(EnumeratePhysicalDevices) \
    F(EnumerateDeviceExtensionProperties) F(CreateDevice) F(DestroyDevice) F(QueueSubmit) F(CreateBuffer) \
    F(DestroyBuffer) F(BindBufferMemory) F(AllocateMemory) F(FreeMemory) F(MapMemory) F(CreateShaderModule) \
    F(DestroyShaderModule) F(CreatePipelineLayout) F(DestroyPipelineLayout) F(CreateComputePipelines) \
    F(DestroyPipeline) F(CreatePipelineCache) F(DestroyPipelineCache) F(GetPipelineCacheData) F(CreateCommandPool) \
    F(DestroyCommandPool) F(AllocateCommandBuffers) F(BeginCommandBuffer) F(EndCommandBuffer) F(CreateFence) \
    F(DestroyFence) F(ResetFences) F(GetFenceStatus) F(WaitForFences) F(CreateQueryPool) F(DestroyQueryPool) \
    F(GetQueryPoolResults) F(CmdBindPipeline) F(CmdDispatch) F(CmdFillBuffer)
/* clang-format on */

static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL spy_find(VkInstance instance, const char *name) {
    const PFN_vkVoidFunction found = spy.find(instance, name);
#define SPY_WRAP(function)                                                                                             \
    if (found && !strcmp(name, "vk" #function)) {                                                                      \
        real_##function = (PFN_vk##function)found;                                                                     \
        return (PFN_vkVoidFunction)spy_##function;                                                                     \
    }
    SPY_FUNCTIONS(SPY_WRAP)
    return found;
}

static void spy_fail(long calls_from_now, VkResult failure) {
    spy.fail_at = calls_from_now ? spy.calls + calls_from_now : 0;
    spy.failure = failure;
    spy.stays_failed = failure == VK_ERROR_DEVICE_LOST;
}

#endif
