/* Puts a plan on a GPU, at the best tier that passes the trial. A driver that computes wrongly then costs a tier, and
 * not the results. */
#ifdef INFER__VULKAN

static int infer__step_down(infer__vk_device *device, infer_error *err) {
    static const char *const names[] = {"", "float", "integer dot", "matrix", "fragment"};
    const char *gpu = device->adapter.info.name, *failed = names[device->tier];
    do {
        device->tier = (infer_tier)(device->tier - 1);
    } while (device->tier && !infer__vk_has_tier(&device->adapter, device->tier));
    if (!device->tier) return infer__fail(err, INFER_ERROR_DEVICE, "%s computes wrongly, even in plain floats", gpu);
    infer__log(device->vk.host, INFER_LOG_WARNING, "%s computes wrongly in the %s tier: using the %s tier", gpu, failed,
               names[device->tier]);
    return 1;
}

/* With no kernels in the driver's cache, compiling the trial's takes longer than loading, so the two go on at once. */
static int infer__load_during_trial(infer__vk_backend *gpu, infer__trial *trial, const infer__plan *plan,
                                    const uint8_t *is_streamed, const infer_options *options, infer_error *err) {
    infer__heap *heap = gpu->weights.heap;
    int ok =
        infer__begin_trial(trial, gpu->base.derive(&gpu->base, heap, &trial->plan, err), heap, err) &&
        infer__vk_compile_ahead((infer__vk_runner *)trial->runner, trial->batches, INFER__COUNT(trial->batches), err) &&
        infer__report_progress(options, 0, err) && infer__vk_take_plan(gpu, plan, is_streamed, options, err);
    const double start = infer__seconds();
    ok = ok && infer__run_trial(trial, trial->found, err) && infer__report_progress(options, 1, err);
    if (ok) infer__log(&heap->host, INFER_LOG_DEBUG, "checked the GPU in %.1f ms", (infer__seconds() - start) * 1e3);
    infer__end_trial(trial);
    return ok;
}

/* A pipeline cache remembers the tiers that passed, with the kernels that did. */
static int infer__load_on_gpu(infer__vk_backend *gpu, const infer__plan *plan, const uint8_t *is_streamed,
                              const infer_options *options, infer_error *err) {
    const infer_type type = infer__trial_type(plan);
    infer__vk_device *device = &gpu->device;
    if (options->gpu_limits.tier || device->trusted_types[device->tier - INFER_TIER_FLOAT] >> type & 1)
        return infer__vk_take_plan(gpu, plan, is_streamed, options, err);

    infer__trial *trial = infer__trial_new(gpu->weights.heap, type, err);
    int ok = trial != NULL;
    while (ok) {
        ok = infer__load_during_trial(gpu, trial, plan, is_streamed, options, err);
        if (!ok || infer__trial_agrees(trial)) break;
        infer__vk_drop_weights(gpu);
        ok = infer__step_down(device, err);
    }
    infer__release(gpu->weights.heap, trial);
    if (ok) device->trusted_types[device->tier - INFER_TIER_FLOAT] |= (uint64_t)1 << type;
    return ok;
}

/* Takes over the instance of `found`. */
static infer__backend *infer__gpu_backend(infer__heap *heap, const infer__plan *plan, infer__vk_device *found,
                                          const uint8_t *is_streamed, const infer_options *options, infer_error *err) {
    infer__vk_backend *gpu = infer__vk_open_backend(heap, found, options, err);
    if (!gpu) return NULL;
    if (infer__load_on_gpu(gpu, plan, is_streamed, options, err)) return &gpu->base;
    gpu->base.destroy(&gpu->base);
    return NULL;
}

#endif
