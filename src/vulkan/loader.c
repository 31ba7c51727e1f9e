/* Opens the Vulkan loader at run time, so that a program links with libc alone and runs where there is no driver. */

#ifndef _WIN32
#include <dlfcn.h>
#endif

/* VK_KHR_cooperative_matrix is newer than the headers that stable systems ship. */
#define INFER__VK_MATRIX_FEATURES_TYPE ((VkStructureType)1000506000)
#define INFER__VK_MATRIX_SHAPE_TYPE ((VkStructureType)1000506001)
enum { INFER__VK_FLOAT16 = 0, INFER__VK_FLOAT32 = 1, INFER__VK_SUBGROUP_SCOPE = 3 };

typedef struct infer__vk_matrix_shape {
    VkStructureType sType;
    void *pNext;
    uint32_t m, n, k;
    int32_t left_type, right_type, sum_type, result_type;
    VkBool32 saturates;
    int32_t scope;
} infer__vk_matrix_shape;

typedef VkResult(VKAPI_PTR *infer__vk_get_matrix_shapes)(VkPhysicalDevice, uint32_t *, infer__vk_matrix_shape *);

/* clang-format off */
#define INFER__VK_FUNCTIONS(F) \
    F(DestroyInstance) F(EnumeratePhysicalDevices) F(EnumerateDeviceExtensionProperties) \
    F(GetPhysicalDeviceProperties) F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceFeatures2) \
    F(GetPhysicalDeviceMemoryProperties) F(GetPhysicalDeviceMemoryProperties2) \
    F(GetPhysicalDeviceQueueFamilyProperties) \
    F(CreateDevice) F(DestroyDevice) F(GetDeviceQueue) F(QueueSubmit) F(QueueWaitIdle) \
    F(CreateBuffer) F(DestroyBuffer) F(GetBufferMemoryRequirements) F(GetBufferDeviceAddress) F(BindBufferMemory) \
    F(AllocateMemory) F(FreeMemory) F(MapMemory) \
    F(CreateShaderModule) F(DestroyShaderModule) F(CreatePipelineLayout) F(DestroyPipelineLayout) \
    F(CreateComputePipelines) F(DestroyPipeline) \
    F(CreatePipelineCache) F(DestroyPipelineCache) F(GetPipelineCacheData) \
    F(CreateCommandPool) F(DestroyCommandPool) F(AllocateCommandBuffers) F(BeginCommandBuffer) F(EndCommandBuffer) \
    F(CreateFence) F(DestroyFence) F(ResetFences) F(GetFenceStatus) F(WaitForFences) \
    F(CreateQueryPool) F(DestroyQueryPool) F(GetQueryPoolResults) F(CmdResetQueryPool) F(CmdWriteTimestamp) \
    F(CmdBindPipeline) F(CmdPushConstants) F(CmdDispatch) F(CmdPipelineBarrier) F(CmdFillBuffer)
/* clang-format on */

typedef struct infer__vk {
    void *library;
    VkInstance instance;
    const infer_host *host;
    infer_vulkan given; /* by the application, which keeps what is in it; or zeros */
#define INFER__VK_MEMBER(name) PFN_vk##name name;
    INFER__VK_FUNCTIONS(INFER__VK_MEMBER)
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    VkDebugUtilsMessengerEXT messenger; /* under INFER_DEBUG */
} infer__vk;

/* Zeroes a Vulkan struct and sets its type. */
#define INFER__VK_INIT(object, type) (INFER__ZERO(object), (object).sType = VK_STRUCTURE_TYPE_##type)

/* Puts `link`, a struct that starts with sType and pNext, into the chain of `head`, which is another. */
static void infer__vk_chain(void *head, void *link) {
    const size_t next_at = offsetof(VkBaseOutStructure, pNext);
    memcpy((char *)link + next_at, (char *)head + next_at, sizeof link);
    memcpy((char *)head + next_at, &link, sizeof link);
}

/* Returns whether `result` is a success. `action` completes "Vulkan could not ...". */
static int infer__vk_check(VkResult result, const char *action, infer_error *err) {
    switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE:
        return 1;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return infer__fail(err, INFER_ERROR_OUT_OF_MEMORY, "Vulkan could not %s: out of host memory", action);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return infer__fail(err, INFER_ERROR_OUT_OF_MEMORY, "Vulkan could not %s: out of device memory", action);
    case VK_ERROR_DEVICE_LOST:
        return infer__fail(err, INFER_ERROR_DEVICE, "Vulkan could not %s: the device was lost", action);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return infer__fail(err, INFER_ERROR_DEVICE, "no Vulkan driver is installed");
    default:
        return infer__fail(err, INFER_ERROR_DEVICE, "Vulkan could not %s: VkResult %d", action, (int)result);
    }
}

static int infer__vk_lists(const VkExtensionProperties *extensions, uint32_t count, const char *name) {
    for (uint32_t i = 0; i < count; i++) {
        if (!strcmp(extensions[i].extensionName, name)) return 1;
    }
    return 0;
}

#define INFER__VK_FIND(vk, name) ((PFN_vk##name)(vk)->GetInstanceProcAddr((vk)->instance, "vk" #name))

#ifdef INFER_DEBUG
static VKAPI_ATTR VkBool32 VKAPI_CALL infer__vk_on_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                           VkDebugUtilsMessageTypeFlagsEXT types,
                                                           const VkDebugUtilsMessengerCallbackDataEXT *data,
                                                           void *user) {
    (void)severity;
    (void)types;
    infer__log((const infer_host *)user, INFER_LOG_WARNING, "validation: %s", data->pMessage);
    return VK_FALSE;
}

static void infer__vk_listen(infer__vk *vk) {
    const PFN_vkCreateDebugUtilsMessengerEXT create = INFER__VK_FIND(vk, CreateDebugUtilsMessengerEXT);
    VkDebugUtilsMessengerCreateInfoEXT info;
    INFER__VK_INIT(info, DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
    info.messageSeverity =
        VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
    info.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT;
    info.pfnUserCallback = infer__vk_on_message;
    info.pUserData = (void *)vk->host;
    if (create && create(vk->instance, &info, NULL, &vk->messenger) != VK_SUCCESS) vk->messenger = VK_NULL_HANDLE;
}
#endif

static int infer__vk_open_library(infer__vk *vk, infer_error *err) {
#if defined(_WIN32)
    const char *const names[] = {"vulkan-1.dll"};
#elif defined(__APPLE__)
    const char *const names[] = {"libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib", "libMoltenVK.dylib"};
#else
    const char *const names[] = {"libvulkan.so.1", "libvulkan.so"};
#endif
    for (size_t i = 0; i < INFER__COUNT(names) && !vk->library; i++) {
#ifdef _WIN32
        vk->library = LoadLibraryExA(names[i], NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
        FARPROC entry = vk->library ? GetProcAddress((HMODULE)vk->library, "vkGetInstanceProcAddr") : NULL;
#else
        vk->library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        void *entry = vk->library ? dlsym(vk->library, "vkGetInstanceProcAddr") : NULL;
#endif
        memcpy(&vk->GetInstanceProcAddr, &entry, sizeof entry);
    }
    if (vk->GetInstanceProcAddr) return 1;
    return infer__fail(err, INFER_ERROR_DEVICE, "the Vulkan loader (%s) is not installed", names[0]);
}

static int infer__vk_create_instance(infer__vk *vk, infer_error *err) {
    const PFN_vkCreateInstance create = INFER__VK_FIND(vk, CreateInstance);
    const PFN_vkEnumerateInstanceExtensionProperties list = INFER__VK_FIND(vk, EnumerateInstanceExtensionProperties);
    if (!create || !list) return infer__fail(err, INFER_ERROR_DEVICE, "the Vulkan loader is broken");
    VkExtensionProperties offered[64];
    uint32_t offered_count = INFER__COUNT(offered);
    if (!infer__vk_check(list(NULL, &offered_count, offered), "list its extensions", err)) return 0;

    VkApplicationInfo application;
    INFER__VK_INIT(application, APPLICATION_INFO);
    application.pEngineName = "infer.h";
    application.apiVersion = vk->given.api_version;
    const char *extensions[2];
    VkInstanceCreateInfo info;
    INFER__VK_INIT(info, INSTANCE_CREATE_INFO);
    info.pApplicationInfo = &application;
    info.ppEnabledExtensionNames = extensions;
    if (infer__vk_lists(offered, offered_count, "VK_KHR_portability_enumeration")) { /* MoltenVK hides without it */
        extensions[info.enabledExtensionCount++] = "VK_KHR_portability_enumeration";
        info.flags = 1; /* VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR */
    }
    VkInstance instance = VK_NULL_HANDLE;
    VkResult result = VK_ERROR_LAYER_NOT_PRESENT;
#ifdef INFER_DEBUG
    const char *const layer = "VK_LAYER_KHRONOS_validation";
    const int can_debug = infer__vk_lists(offered, offered_count, "VK_EXT_debug_utils");
    if (can_debug) extensions[info.enabledExtensionCount++] = "VK_EXT_debug_utils";
    VkInstanceCreateInfo validated = info;
    validated.enabledLayerCount = 1;
    validated.ppEnabledLayerNames = &layer;
    result = create(&validated, NULL, &instance);
    INFER__TRACE(vk->host, "vulkan: the validation layer is %s", result == VK_SUCCESS ? "on" : "absent");
#endif
    if (result != VK_SUCCESS) result = create(&info, NULL, &instance);
    if (!infer__vk_check(result, "start", err)) return 0;
    vk->instance = instance;
#ifdef INFER_DEBUG
    if (can_debug) infer__vk_listen(vk);
#endif
    return 1;
}

/* The loader unloads drivers with the instance. NVIDIA's takes thread-local storage at each load and never returns it,
 * so after some thirty models the process would find no GPU. A reference that is never dropped keeps it loaded. */
static void infer__vk_keep_driver_loaded(void) {
#ifdef __linux__
    (void)dlopen("libGLX_nvidia.so.0", RTLD_LAZY | RTLD_NOLOAD);
    (void)dlopen("libEGL_nvidia.so.0", RTLD_LAZY | RTLD_NOLOAD);
#endif
}

/* Accepts what a failed infer__vk_open left. */
static void infer__vk_close(infer__vk *vk) {
    infer__vk_keep_driver_loaded();
    if (vk->messenger) INFER__VK_FIND(vk, DestroyDebugUtilsMessengerEXT)(vk->instance, vk->messenger, NULL);
    if (vk->instance && !vk->given.instance && vk->DestroyInstance) vk->DestroyInstance(vk->instance, NULL);
#ifdef _WIN32
    if (vk->library) FreeLibrary((HMODULE)vk->library);
#else
    if (vk->library) dlclose(vk->library);
#endif
    INFER__ZERO(*vk);
}

/* `host` must outlive `vk`. `given` may be NULL. */
static int infer__vk_open(infer__vk *vk, const infer_host *host, const infer_vulkan *given, infer_error *err) {
    INFER__ZERO(*vk);
    vk->host = host;
    if (given) vk->given = *given;
    vk->GetInstanceProcAddr = (PFN_vkGetInstanceProcAddr)vk->given.get_instance_proc_addr;
    vk->instance = (VkInstance)vk->given.instance;
    if (!vk->instance) vk->given.api_version = VK_API_VERSION_1_3;
    if (!vk->given.api_version) vk->given.api_version = VK_API_VERSION_1_2;
    if (vk->given.api_version < VK_API_VERSION_1_2)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the Vulkan instance must be made for version 1.2 or later");
    if (!vk->instance != !vk->given.physical_device)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "give both a Vulkan instance and a physical device, or neither");
    if (!vk->GetInstanceProcAddr && !infer__vk_open_library(vk, err)) return 0;
    if (!vk->instance && !infer__vk_create_instance(vk, err)) return 0;
    int complete = 1;
#define INFER__VK_LOAD(name) complete &= (vk->name = INFER__VK_FIND(vk, name)) != NULL;
    INFER__VK_FUNCTIONS(INFER__VK_LOAD)
    return complete || infer__fail(err, INFER_ERROR_DEVICE, "the Vulkan loader is older than version 1.2");
}
