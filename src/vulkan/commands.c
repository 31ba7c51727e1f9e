/* Recording commands, submitting them and waiting. A channel serves one thread. */

typedef struct infer__vk_channel {
    infer__vk_device *device;
    VkCommandPool pool;
    VkCommandBuffer scratch; /* for commands that run once */
    VkFence fences[2];       /* which submissions take in turn, so that one can queue behind another */
    uint32_t submitted, finished;
} infer__vk_channel;

static int infer__vk_new_commands(const infer__vk_channel *channel, VkCommandBuffer *commands, infer_error *err) {
    VkCommandBufferAllocateInfo info;
    INFER__VK_INIT(info, COMMAND_BUFFER_ALLOCATE_INFO);
    info.commandPool = channel->pool;
    info.commandBufferCount = 1;
    const infer__vk_device *device = channel->device;
    return infer__vk_check(device->vk.AllocateCommandBuffers(device->handle, &info, commands), "make commands", err);
}

/* `channel` is zeroed. Whether this succeeds or not, infer__vk_close_channel must follow. */
static int infer__vk_open_channel(infer__vk_channel *channel, infer__vk_device *device, infer_error *err) {
    const infer__vk *vk = &device->vk;
    channel->device = device;
    VkCommandPoolCreateInfo pool;
    INFER__VK_INIT(pool, COMMAND_POOL_CREATE_INFO);
    pool.flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
    pool.queueFamilyIndex = device->adapter.queue_family;
    VkFenceCreateInfo fence;
    INFER__VK_INIT(fence, FENCE_CREATE_INFO);
    VkResult result = vk->CreateCommandPool(device->handle, &pool, NULL, &channel->pool);
    for (int i = 0; i < 2 && result == VK_SUCCESS; i++)
        result = vk->CreateFence(device->handle, &fence, NULL, &channel->fences[i]);
    return infer__vk_check(result, "make a command pool", err) &&
           infer__vk_new_commands(channel, &channel->scratch, err);
}

/* Counts the oldest submission as finished if it is. It polls for `polling_seconds`, and then sleeps if it `waits`. A
 * failure leaves no work on the device. */
static int infer__vk_await_oldest(infer__vk_channel *channel, double polling_seconds, int waits, infer_error *err) {
    infer__vk_device *device = channel->device;
    const VkFence *fence = &channel->fences[channel->finished % 2];
    const double end = infer__seconds() + polling_seconds;
    VkResult result;
    do {
        result = device->vk.GetFenceStatus(device->handle, *fence);
    } while (result == VK_NOT_READY && infer__seconds() < end);
    if (result == VK_NOT_READY && !waits) return 1;
    if (result == VK_NOT_READY) result = device->vk.WaitForFences(device->handle, 1, fence, VK_TRUE, UINT64_MAX);
    channel->finished++;
    if (result == VK_SUCCESS) return 1;
    infer__vk_lock_queue(device);
    device->vk.QueueWaitIdle(device->queue);
    infer__vk_unlock_queue(device);
    channel->finished = channel->submitted;
    return infer__vk_check(result, "finish its work", err);
}

/* Waits for all that was submitted. */
static int infer__vk_wait(infer__vk_channel *channel, double polling_seconds, infer_error *err) {
    while (channel->finished != channel->submitted) {
        if (!infer__vk_await_oldest(channel, polling_seconds, 1, err)) return 0;
    }
    return 1;
}

/* Accepts a zeroed channel. */
static void infer__vk_close_channel(infer__vk_channel *channel) {
    const infer__vk_device *device = channel->device;
    if (!device) return;
    infer__vk_wait(channel, 0, NULL);
    for (int i = 0; i < 2; i++) device->vk.DestroyFence(device->handle, channel->fences[i], NULL);
    device->vk.DestroyCommandPool(device->handle, channel->pool, NULL);
}

/* At most one earlier submission may be unfinished. */
static int infer__vk_submit(infer__vk_channel *channel, const VkCommandBuffer *commands, uint32_t count,
                            infer_error *err) {
    infer__vk_device *device = channel->device;
    const VkFence *fence = &channel->fences[channel->submitted % 2];
    VkSubmitInfo info;
    INFER__VK_INIT(info, SUBMIT_INFO);
    info.commandBufferCount = count;
    info.pCommandBuffers = commands;
    VkResult result = device->vk.ResetFences(device->handle, 1, fence);
    infer__vk_lock_queue(device);
    if (result == VK_SUCCESS) result = device->vk.QueueSubmit(device->queue, 1, &info, *fence);
    infer__vk_unlock_queue(device);
    channel->submitted += result == VK_SUCCESS;
    return infer__vk_check(result, "take the work", err);
}

/* What a barrier makes wait for what. Between kernels, the narrowest one takes under half the time of a general one. */
typedef enum infer__vk_user { INFER__VK_KERNEL, INFER__VK_TRANSFER, INFER__VK_HOST } infer__vk_user;

static void infer__vk_barrier(const infer__vk_device *device, VkCommandBuffer commands, infer__vk_user before,
                              infer__vk_user after) {
    static const struct {
        VkPipelineStageFlags stage;
        VkAccessFlags reads, writes;
    } users[] = {{VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT, VK_ACCESS_SHADER_WRITE_BIT},
                 {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT, VK_ACCESS_TRANSFER_WRITE_BIT},
                 {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT, 0}};
    VkMemoryBarrier barrier;
    INFER__VK_INIT(barrier, MEMORY_BARRIER);
    barrier.srcAccessMask = users[before].writes;
    barrier.dstAccessMask = users[after].reads | users[after].writes;
    device->vk.CmdPipelineBarrier(commands, users[before].stage, users[after].stage, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static int infer__vk_begin(const infer__vk_device *device, VkCommandBuffer commands, infer_error *err) {
    VkCommandBufferBeginInfo info;
    INFER__VK_INIT(info, COMMAND_BUFFER_BEGIN_INFO);
    return infer__vk_check(device->vk.BeginCommandBuffer(commands, &info), "record commands", err);
}

static int infer__vk_end(const infer__vk_device *device, VkCommandBuffer commands, infer_error *err) {
    return infer__vk_check(device->vk.EndCommandBuffer(commands), "record commands", err);
}

/* Records `count` of a compiled dispatch's workgroups. */
static void infer__vk_record_groups(const infer__vk_device *device, VkCommandBuffer commands,
                                    infer__vk_dispatch *dispatch, uint32_t first, uint32_t count) {
    const infer__vk *vk = &device->vk;
    INFER__TRACE(vk->host, "vulkan: step %u dispatches %s, %u groups", dispatch->step,
                 infer__vk_find_module(dispatch->variant.kernel).name, count);
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch->pipeline);
    for (uint32_t done = 0, piece = 0; done < count; done += piece) {
        piece = INFER__MIN(count - done, device->adapter.limits.workgroups);
        dispatch->arguments.first_group = first + done;
        vk->CmdPushConstants(commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, INFER__VK_ARGUMENT_BYTES,
                             &dispatch->arguments);
        vk->CmdDispatch(commands, piece, 1, 1);
    }
}

/* Ends the scratch commands, runs them and waits. */
static int infer__vk_run_scratch(infer__vk_channel *channel, infer_error *err) {
    return infer__vk_end(channel->device, channel->scratch, err) &&
           infer__vk_submit(channel, &channel->scratch, 1, err) && infer__vk_wait(channel, 1e-3, err);
}

/* Runs one dispatch after all earlier ones, and waits until the host can read what it wrote. */
static int infer__vk_run_once(infer__vk_channel *channel, infer__vk_dispatch *dispatch, infer_error *err) {
    infer__vk_device *device = channel->device;
    if (!infer__vk_compile(device, dispatch, 1, err) || !infer__vk_begin(device, channel->scratch, err)) return 0;
    infer__vk_barrier(device, channel->scratch, INFER__VK_KERNEL, INFER__VK_KERNEL);
    infer__vk_record_groups(device, channel->scratch, dispatch, 0, dispatch->groups);
    infer__vk_barrier(device, channel->scratch, INFER__VK_KERNEL, INFER__VK_HOST);
    return infer__vk_run_scratch(channel, err);
}

enum { INFER__VK_COPY_THREADS = 128 };

/* `bytes` is a multiple of 16. */
static uint32_t infer__vk_copy_groups(uint64_t bytes) {
    return (uint32_t)INFER__DIVIDE_UP(bytes / 16, INFER__VK_COPY_THREADS);
}

/* Fewer groups than infer__vk_copy_groups gives take several rounds. */
static void infer__vk_set_copy(infer__vk_dispatch *dispatch, uint64_t to, uint64_t from, uint64_t bytes) {
    dispatch->arguments.copy.vector_count = (uint32_t)(bytes / 16);
    dispatch->arguments.copy.stride = dispatch->groups * INFER__VK_COPY_THREADS;
    dispatch->arguments.copy.from = from;
    dispatch->arguments.copy.to = to;
}

static int infer__vk_copy_now(infer__vk_channel *channel, uint64_t to, uint64_t from, uint64_t bytes,
                              infer_error *err) {
    INFER__TRACE(channel->device->vk.host, "vulkan: copying %llu bytes", (unsigned long long)bytes);
    infer__vk_dispatch dispatch;
    infer__vk_init_dispatch(&dispatch, infer__kernel_copy, INFER__VK_COPY_THREADS, infer__vk_copy_groups(bytes));
    infer__vk_set_copy(&dispatch, to, from, bytes);
    return infer__vk_run_once(channel, &dispatch, err);
}
