/* What an application shares with the Vulkan back end: its device's features, and the pipeline cache. */

INFER_API int infer_vulkan_enable(const infer_vulkan *vulkan, void *device_create_info, infer_vulkan_needs *needs,
                                  infer_error *err) {
    if (!infer__is_given(vulkan, "infer_vulkan", err) || !infer__is_given(vulkan->instance, "instance", err) ||
        !infer__is_given(needs, "infer_vulkan_needs", err))
        return 0;
#ifdef INFER__VULKAN
    infer_vulkan gpu = *vulkan;
    gpu.device = gpu.queue = NULL;
    gpu.device_create_info = NULL;
    infer_options options;
    infer__vk_device device;
    infer__heap heap;
    INFER__ZERO(options);
    INFER__ZERO(device);
    options.device = "vulkan0";
    options.vulkan = &gpu;
    infer__heap_init(&heap, NULL, "device list");
    const int ok = infer__vk_find_device(&device, &heap, &options, err) &&
                   infer__vk_list_needs(&device.adapter, (VkDeviceCreateInfo *)device_create_info, needs, err);
    infer__vk_close_device(&device);
    return ok;
#else
    (void)device_create_info;
    return infer__fail(err, INFER_ERROR_DEVICE, INFER__NO_VULKAN_REASON);
#endif
}

INFER_API size_t infer_model_pipeline_cache(const infer_model *model, void *data, size_t capacity, infer_error *err) {
    size_t size = 0;
    if (!infer__is_given(model, "model", err) || (capacity && !infer__is_given(data, "buffer", err))) return 0;
#ifdef INFER__VULKAN
    const infer__split_plan *split =
        model->backend->destroy == infer__split_free ? (const infer__split_plan *)model->backend : NULL;
    for (uint32_t site = 0; site < (split ? split->part_count : 1); site++) {
        const infer__backend *part = split ? split->backends[site] : model->backend;
        if (!part || part->device.kind == INFER_DEVICE_CPU) continue;
        if (!infer__vk_store_kernel_cache(&((const infer__vk_backend *)part)->device, (char *)data, capacity, &size,
                                          err))
            return 0;
    }
#endif
    return size;
}
