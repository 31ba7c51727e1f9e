/* The pipeline cache as the caller stores it: a record for each GPU. Drivers may crash on a cache that is damaged or
 * not their own, so none sees a record unless its key and its checksum are right. */

typedef struct infer__vk_cache_record {
    uint64_t key, size, checksum;
    uint64_t trusted_types[INFER_TIER_FRAGMENT]; /* the driver's bytes follow */
} infer__vk_cache_record;

static uint64_t infer__vk_cache_checksum(const infer__vk_cache_record *record, const char *bytes) {
    return infer__hash_bytes(bytes, (size_t)record->size) ^
           infer__hash_bytes((const char *)record->trusted_types, sizeof record->trusted_types);
}

/* Another version of the library has other kernels, and would only add to the cache. */
static uint64_t infer__vk_cache_key(const infer__vk_device *device) {
    const char *version = infer_version();
    return device->adapter.build ^ infer__hash_bytes(version, strlen(version));
}

static int infer__vk_open_kernel_cache(infer__vk_device *device, const infer_options *options, infer_error *err) {
    const char *at = (const char *)options->pipeline_cache;
    size_t left = at ? options->pipeline_cache_size : 0;
    VkPipelineCacheCreateInfo info;
    INFER__VK_INIT(info, PIPELINE_CACHE_CREATE_INFO);
    for (infer__vk_cache_record record; left >= sizeof record && !info.pInitialData; at += record.size) {
        memcpy(&record, at, sizeof record);
        at += sizeof record;
        if (record.size > left - sizeof record) break;
        const size_t size = (size_t)record.size;
        left -= sizeof record + size;
        if (record.key != infer__vk_cache_key(device) || record.checksum != infer__vk_cache_checksum(&record, at))
            continue;
        memcpy(device->trusted_types, record.trusted_types, sizeof record.trusted_types);
        info.pInitialData = at;
        info.initialDataSize = size;
    }
    if (options->pipeline_cache_size && !info.pInitialData)
        infer__log(device->vk.host, INFER_LOG_INFO, "the pipeline cache has nothing for %s", device->adapter.info.name);
    VkPipelineCache cache = VK_NULL_HANDLE;
    if (!infer__vk_check(device->vk.CreatePipelineCache(device->handle, &info, NULL, &cache), "make a cache", err))
        return 0;
    device->kernel_cache = cache;
    return 1;
}

/* Adds the device's record after `*used` bytes of `data`, if it fits, and counts it in any case. */
static int infer__vk_store_kernel_cache(const infer__vk_device *device, char *data, size_t capacity, size_t *used,
                                        infer_error *err) {
    infer__vk_cache_record record = {infer__vk_cache_key(device), 0, 0, {0}};
    memcpy(record.trusted_types, device->trusted_types, sizeof record.trusted_types);
    size_t size = 0;
    VkResult result = device->vk.GetPipelineCacheData(device->handle, device->kernel_cache, &size, NULL);
    if (result == VK_SUCCESS && *used + sizeof record + size <= capacity) {
        char *bytes = data + *used + sizeof record;
        result = device->vk.GetPipelineCacheData(device->handle, device->kernel_cache, &size, bytes);
        record.size = size;
        record.checksum = result < 0 ? 0 : infer__vk_cache_checksum(&record, bytes);
        memcpy(data + *used, &record, sizeof record);
    }
    *used += sizeof record + size;
    return infer__vk_check(result, "read its cache", err);
}
