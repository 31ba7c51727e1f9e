/* Listing devices. */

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
