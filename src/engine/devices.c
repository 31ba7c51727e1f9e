/* Listing devices, and placing a plan on one. */

#define INFER__NO_VULKAN_REASON "this build has no Vulkan"

INFER_API size_t infer_devices(infer_device_info *devices, size_t capacity, const infer_host *host) {
    infer_device_info found[32 + 1];
    infer_host silent;
    INFER__ZERO(found);
    INFER__ZERO(silent);
    if (!host) host = &silent;
#ifdef INFER__VULKAN
    size_t count = infer__vulkan_devices(found, INFER__COUNT(found) - 1, host);
    count = INFER__MIN(count, INFER__COUNT(found) - 1);
#else
    size_t count = 1;
    (void)host;
    infer__describe_missing_vulkan(found, INFER__NO_VULKAN_REASON);
#endif
    infer_device_info *cpu = &found[count];
    infer__cpu_describe("cpu", infer__core_count(), cpu);
    cpu->is_default = 1;
    for (size_t i = 0; i < count; i++) cpu->is_default &= !found[i].is_default;
    count++;
    if (devices) memcpy(devices, found, INFER__MIN(count, capacity) * sizeof *devices);
    return count;
}

static infer__backend *infer__place_on_cpu(infer__heap *heap, const infer__plan *plan, const infer_options *options,
                                           const char *id, infer_error *err) {
    if (!infer__report_progress(options, 1, err)) return NULL;
    return infer__cpu_backend_for(heap, plan, id, options->threads, &options->workers, err);
}

/* `options` has its device and threads filled in. Only "auto" falls back to the CPU. */
static infer__backend *infer__place(infer__heap *heap, const infer__plan *plan, const infer_options *options,
                                    infer_error *err) {
    const char *device = options->device;
    const int is_auto = !strcmp(device, "auto");
    if (infer__is_cpu_device(device)) return infer__place_on_cpu(heap, plan, options, device, err);
    if (!is_auto && strncmp(device, "vulkan", strlen("vulkan")) != 0) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "there is no device '%.32s'; use auto, cpu, reference or vulkanN",
                    device);
        return NULL;
    }
    infer_error failure;
    infer__clear_error(&failure);
#ifdef INFER__VULKAN
    infer__backend *backend = infer__vulkan_backend_new(heap, plan, options, &failure);
    if (backend) return backend;
#else
    infer__fail(&failure, INFER_ERROR_DEVICE, INFER__NO_VULKAN_REASON);
#endif
    if (!is_auto || (failure.code != INFER_ERROR_DEVICE && failure.code != INFER_ERROR_UNSUPPORTED &&
                     failure.code != INFER_ERROR_OUT_OF_MEMORY)) {
        if (err) *err = failure;
        return NULL;
    }
    infer__log(&heap->host, INFER_LOG_WARNING, "running on the CPU: %s", failure.message);
    return infer__place_on_cpu(heap, plan, options, "cpu", err);
}
