/* ======== Your own Vulkan device ======== */

/* By default the library opens a device of its own. Give it yours, and it starts sooner and takes turns with your
 * frames on one queue. The handles are untyped, so that these declarations need no Vulkan header. They must outlive the
 * model, and the GPU's id is then "vulkan0". */
typedef struct infer_vulkan {
    /* vkGetInstanceProcAddr, cast to this type. NULL opens the system's loader. It may be given without the rest. */
    void (*get_instance_proc_addr)(void);
    void *instance, *physical_device, *device, *queue;
    uint32_t api_version;  /* that the instance was made for; 0 means VK_API_VERSION_1_2, which is the least */
    uint32_t queue_family; /* which must do compute */
    /* The VkDeviceCreateInfo that made `device`, read while loading. Only the features that it enables are used. */
    const void *device_create_info;
    /* If other threads use the queue, these are called around each use of it. */
    void (*lock_queue)(void *user);
    void (*unlock_queue)(void *user);
    void *user;
} infer_vulkan;

typedef struct infer_vulkan_needs {
    const char *features[12];    /* by Vulkan's names, such as "bufferDeviceAddress" */
    const char *extensions[128]; /* the device's: yours, then any that the library adds */
    uint32_t feature_count, extension_count;
    uint64_t storage[80];
} infer_vulkan_needs;

/* Lists what the library would enable on `physical_device`; of `vulkan`, nothing after `api_version` is read, nor its
 * device and queue. Given your VkDeviceCreateInfo, it enables them there too: in the feature structs that are in its
 * chain, which must be writable, or else in ones from `needs`, which must then last as long as it does. */
INFER_API int infer_vulkan_enable(const infer_vulkan *vulkan, void *device_create_info, infer_vulkan_needs *needs,
                                  infer_error *err);
