/* Stands between the library and lavapipe, whose device addresses are host pointers, and gives each buffer memory with
 * 64 GiB that cannot be touched on either side. Include it in place of gpu.h, and load with one thread.
 *
 * The instance, the device and the compiled kernels outlast each model, so that thousands can be loaded. */
#ifndef GUARDED_DRIVER_H
#define GUARDED_DRIVER_H

#include <dlfcn.h>

static void *guarded_symbol(void *library, const char *name);
#define dlsym guarded_symbol
#include "gpu.h"
#undef dlsym

#include <signal.h>
#include <sys/mman.h>

#define GUARD_BYTES ((size_t)64 << 30) /* as far as a 32-bit index of 16-byte elements reaches */
enum { GUARD_PAGE = 4096, GUARDED_BUFFERS = 4096, GUARDED_KERNELS = 1024 };

typedef struct guarded_buffer {
    VkDeviceMemory memory;
    char *reserved, *start;
    size_t size;
} guarded_buffer;

static struct {
    int guards_start; /* a buffer starts where a page does; otherwise it ends where one does */
    volatile int faults;
    volatile long long fault_offset, fault_buffer_size; /* of the first */
    size_t dispatches, compiled;
    VkInstanceCreateFlags instance_flags;
    int lets_subgroups_vary; /* some pipeline has */

    /* Disguises. */
    int hides_loader;
    void (*disguise)(VkBaseOutStructure *properties);
    VkDeviceSize second_heap_bytes; /* if not 0, the device is an integrated GPU with one more heap */

    PFN_vkGetInstanceProcAddr find;
    VkInstance instance;
    VkDevice device;
    VkPipelineLayout layout;
    size_t next_size;
    guarded_buffer buffers[GUARDED_BUFFERS];
    size_t buffer_count;
    struct {
        const uint32_t *code;
        uint32_t constants[INFER__K_COUNT];
        VkPipeline pipeline;
    } kernels[GUARDED_KERNELS];
    size_t kernel_count;
} guarded;

#define DRIVER(name) ((PFN_vk##name)guarded.find(guarded.instance, "vk" #name))

/* ---- Memory ---- */

static size_t guarded_reserved_bytes(const guarded_buffer *buffer) {
    return INFER__ROUND_UP(buffer->size + 2 * GUARD_BYTES + ((size_t)4 << 30), (size_t)GUARD_PAGE);
}

/* Counts a touch of a guard, and lets the kernel go on. Any other fault ends the program. */
static void guarded_on_fault(int number, siginfo_t *info, void *context) {
    char *address = info->si_addr;
    (void)context;
    for (const guarded_buffer *buffer = guarded.buffers; buffer < guarded.buffers + guarded.buffer_count; buffer++) {
        if ((uintptr_t)address - (uintptr_t)buffer->reserved >= guarded_reserved_bytes(buffer)) continue;
        if (!guarded.faults++) {
            guarded.fault_offset = address - buffer->start;
            guarded.fault_buffer_size = (long long)buffer->size;
        }
        if (!mprotect(address - (uintptr_t)address % GUARD_PAGE, GUARD_PAGE, PROT_READ | PROT_WRITE)) return;
    }
    signal(number, SIG_DFL);
}

static VkResult guarded_CreateBuffer(VkDevice device, const VkBufferCreateInfo *info,
                                     const VkAllocationCallbacks *callbacks, VkBuffer *buffer) {
    guarded.next_size = info->size;
    return DRIVER(CreateBuffer)(device, info, callbacks, buffer);
}

/* The middle of each buffer lies on a multiple of 4 GiB, so that a kernel which drops an address's carry faults too. */
static VkResult guarded_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                                       const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    guarded_buffer buffer = {.size = guarded.next_size};
    const size_t pages = INFER__DIVIDE_UP(buffer.size, GUARD_PAGE), bytes = pages * GUARD_PAGE;
    if (guarded.buffer_count == GUARDED_BUFFERS || bytes > 1 << 28) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    buffer.reserved = mmap(NULL, guarded_reserved_bytes(&buffer), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer.reserved == MAP_FAILED) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    char *first_page =
        buffer.reserved + GUARD_BYTES + (uint32_t)(0 - (uintptr_t)buffer.reserved) - pages / 2 * GUARD_PAGE;
    mprotect(first_page, bytes, PROT_READ | PROT_WRITE);
    buffer.start = first_page + (guarded.guards_start ? 0 : (bytes - buffer.size) / 16 * 16);

    const VkImportMemoryHostPointerInfoEXT import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, info->pNext,
                                                     VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT,
                                                     buffer.start};
    VkMemoryAllocateInfo imported = *info;
    imported.pNext = &import;
    if (DRIVER(AllocateMemory)(device, &imported, callbacks, memory) != VK_SUCCESS) abort();
    buffer.memory = *memory;
    guarded.buffers[guarded.buffer_count++] = buffer;
    return VK_SUCCESS;
}

static void guarded_FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *callbacks) {
    DRIVER(FreeMemory)(device, memory, callbacks);
    for (guarded_buffer *buffer = guarded.buffers; buffer < guarded.buffers + guarded.buffer_count; buffer++) {
        if (buffer->memory != memory) continue;
        munmap(buffer->reserved, guarded_reserved_bytes(buffer));
        *buffer = guarded.buffers[--guarded.buffer_count];
    }
}

/* ---- What outlasts a model ---- */

/* Without the validation layer, which would refuse memory that starts within a page. */
static VkResult guarded_CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *callbacks,
                                       VkInstance *instance) {
    VkInstanceCreateInfo plain = *info;
    plain.enabledLayerCount = 0;
    guarded.instance_flags = info->flags;
    const VkResult result =
        guarded.instance ? VK_SUCCESS : DRIVER(CreateInstance)(&plain, callbacks, &guarded.instance);
    *instance = guarded.instance;
    return result;
}

static VkResult guarded_CreateDevice(VkPhysicalDevice adapter, const VkDeviceCreateInfo *info,
                                     const VkAllocationCallbacks *callbacks, VkDevice *device) {
    const VkResult result =
        guarded.device ? VK_SUCCESS : DRIVER(CreateDevice)(adapter, info, callbacks, &guarded.device);
    *device = guarded.device;
    return result;
}

static VkResult guarded_CreatePipelineLayout(VkDevice device, const VkPipelineLayoutCreateInfo *info,
                                             const VkAllocationCallbacks *callbacks, VkPipelineLayout *layout) {
    const VkResult result =
        guarded.layout ? VK_SUCCESS : DRIVER(CreatePipelineLayout)(device, info, callbacks, &guarded.layout);
    *layout = guarded.layout;
    return result;
}

/* The handle is the library's description, which lasts until it has made the pipeline. */
static VkResult guarded_CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                           const VkAllocationCallbacks *callbacks, VkShaderModule *module) {
    (void)device, (void)callbacks;
    *module = (VkShaderModule)info;
    return VK_SUCCESS;
}

static VkResult guarded_CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                               const VkComputePipelineCreateInfo *info,
                                               const VkAllocationCallbacks *callbacks, VkPipeline *pipeline) {
    const VkShaderModuleCreateInfo *source = (const VkShaderModuleCreateInfo *)info->stage.module;
    const void *constants = info->stage.pSpecializationInfo->pData;
    const size_t size = sizeof guarded.kernels->constants;
    guarded.lets_subgroups_vary |= info->stage.flags & VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT;
    size_t i = 0;
    while (i < guarded.kernel_count &&
           (guarded.kernels[i].code != source->pCode || memcmp(guarded.kernels[i].constants, constants, size) != 0))
        i++;
    if (i == guarded.kernel_count) {
        VkComputePipelineCreateInfo real = *info;
        if (i == GUARDED_KERNELS || DRIVER(CreateShaderModule)(device, source, callbacks, &real.stage.module) ||
            DRIVER(CreateComputePipelines)(device, cache, count, &real, callbacks, &guarded.kernels[i].pipeline))
            abort();
        DRIVER(DestroyShaderModule)(device, real.stage.module, callbacks);
        guarded.kernels[i].code = source->pCode;
        memcpy(guarded.kernels[i].constants, constants, size);
        guarded.kernel_count++;
        guarded.compiled++;
    }
    *pipeline = guarded.kernels[i].pipeline;
    return VK_SUCCESS;
}

static void guarded_keep(void) {
}

/* Comes last when a model is freed. */
static void guarded_DestroyInstance(VkInstance instance, const VkAllocationCallbacks *callbacks) {
    (void)instance;
    if (guarded.buffer_count || guarded.kernel_count < GUARDED_KERNELS * 3 / 4) return;
    while (guarded.kernel_count)
        DRIVER(DestroyPipeline)(guarded.device, guarded.kernels[--guarded.kernel_count].pipeline, callbacks);
}

/* ---- The rest ---- */

static void guarded_CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    guarded.dispatches++;
    DRIVER(CmdDispatch)(commands, x, y, z);
}

static void guarded_GetPhysicalDeviceProperties2(VkPhysicalDevice adapter, VkPhysicalDeviceProperties2 *properties) {
    DRIVER(GetPhysicalDeviceProperties2)(adapter, properties);
    for (VkBaseOutStructure *link = properties->pNext; link && guarded.disguise; link = link->pNext)
        guarded.disguise(link);
}

static void guarded_GetPhysicalDeviceProperties(VkPhysicalDevice adapter, VkPhysicalDeviceProperties *properties) {
    DRIVER(GetPhysicalDeviceProperties)(adapter, properties);
    if (guarded.second_heap_bytes) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

static void guarded_GetPhysicalDeviceMemoryProperties(VkPhysicalDevice adapter,
                                                      VkPhysicalDeviceMemoryProperties *memory) {
    DRIVER(GetPhysicalDeviceMemoryProperties)(adapter, memory);
    if (guarded.second_heap_bytes)
        memory->memoryHeaps[memory->memoryHeapCount++] = (VkMemoryHeap){guarded.second_heap_bytes, 0};
}

static PFN_vkVoidFunction guarded_find(VkInstance instance, const char *name) {
#define OWN(name)                                                                                                      \
    { "vk" #name, (PFN_vkVoidFunction)guarded_##name }
#define KEPT(name)                                                                                                     \
    { "vkDestroy" #name, guarded_keep }
    static const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } replaced[] = {OWN(CreateBuffer),
                    OWN(AllocateMemory),
                    OWN(FreeMemory),
                    OWN(CreateInstance),
                    OWN(CreateDevice),
                    OWN(CreatePipelineLayout),
                    OWN(CreateShaderModule),
                    OWN(CreateComputePipelines),
                    OWN(DestroyInstance),
                    OWN(CmdDispatch),
                    OWN(GetPhysicalDeviceProperties2),
                    OWN(GetPhysicalDeviceProperties),
                    OWN(GetPhysicalDeviceMemoryProperties),
                    KEPT(Device),
                    KEPT(PipelineLayout),
                    KEPT(ShaderModule),
                    KEPT(Pipeline)};
    for (size_t i = 0; i < INFER__COUNT(replaced); i++) {
        if (!strcmp(name, replaced[i].name)) return replaced[i].function;
    }
    return guarded.find(instance, name);
}

static void *guarded_symbol(void *library, const char *name) {
    const PFN_vkGetInstanceProcAddr own = guarded_find;
    void *symbol = guarded.hides_loader ? NULL : dlsym(library, name);
    if (!symbol || strcmp(name, "vkGetInstanceProcAddr") != 0) return symbol;
    if (!guarded.find) (void)dlopen("libvulkan.so.1", RTLD_NOW); /* so that it stays loaded */
    memcpy(&guarded.find, &symbol, sizeof symbol);
    memcpy(&symbol, &own, sizeof symbol);
    return symbol;
}

/* Returns whether the first device is lavapipe. */
static inline int guarded_start(void) {
    const struct sigaction action = {.sa_sigaction = guarded_on_fault, .sa_flags = SA_SIGINFO};
    infer_device_info device;
    infer__mutex_init(&gpu_state.mutex);
    infer_devices(&device, 1, NULL);
    return strstr(device.name, "llvmpipe") && !device.problem[0] && !sigaction(SIGSEGV, &action, NULL);
}

#endif
