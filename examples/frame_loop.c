/* A game's loop at 60 frames a second, in which a model writes a reply without costing a frame. There is no window:
 * filling a buffer for half of each frame stands in for drawing.
 *
 *     cc -O2 -I. examples/frame_loop.c -lm -lvulkan && ./a.out model.gguf [apart|shared] [BUDGET_MS] [PROMPT]
 *
 * With `apart`, the library opens a Vulkan device of its own. With `shared`, it uses the game's device and queue. */
#define _POSIX_C_SOURCE 200809L
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vulkan/vulkan.h>

#define FRAME_SECONDS (1.0 / 60)
enum { MAX_FRAMES = 3600, QUIET_FRAMES = 30, PICTURE_BYTES = 64 << 20 };

typedef struct game {
    VkInstance instance;
    VkDevice device;
    VkQueue queue;
    VkBuffer picture;
    VkDeviceMemory memory;
    VkCommandPool pool;
    VkCommandBuffer drawing;
    VkFence drawn;
    /* For the library. */
    VkDeviceCreateInfo device_info;
    infer_vulkan_needs needs;
    infer_vulkan vulkan;
} game;

static void must(int ok, const char *problem) {
    if (ok) return;
    fprintf(stderr, "%s\n", problem);
    exit(1);
}

#define VK(call) must((call) >= VK_SUCCESS, "failed: " #call)
#define INFO(type, ...)                                                                                                \
    { .sType = VK_STRUCTURE_TYPE_##type##_INFO, __VA_ARGS__ }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* The first GPU's first queue. A real game would choose. */
static void open_device(game *g) {
    static const float priority = 1;
    static const VkDeviceQueueCreateInfo queue =
        INFO(DEVICE_QUEUE_CREATE, .queueCount = 1, .pQueuePriorities = &priority);
    const VkApplicationInfo application = INFO(APPLICATION, .apiVersion = VK_API_VERSION_1_2);
    VkPhysicalDevice gpu = NULL;
    VK(vkCreateInstance(&(VkInstanceCreateInfo)INFO(INSTANCE_CREATE, .pApplicationInfo = &application), NULL,
                        &g->instance));
    VK(vkEnumeratePhysicalDevices(g->instance, &(uint32_t){1}, &gpu));

    infer_error err;
    g->vulkan = (infer_vulkan){.instance = g->instance, .physical_device = gpu, .api_version = application.apiVersion};
    g->device_info = (VkDeviceCreateInfo)INFO(DEVICE_CREATE, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue);
    must(infer_vulkan_enable(&g->vulkan, &g->device_info, &g->needs, &err), err.message);
    VK(vkCreateDevice(gpu, &g->device_info, NULL, &g->device));
    vkGetDeviceQueue(g->device, 0, 0, &g->queue);
    g->vulkan.device = g->device;
    g->vulkan.queue = g->queue;
    g->vulkan.device_create_info = &g->device_info;
}

static void make_picture(game *g) {
    VkMemoryRequirements needs;
    const VkBufferCreateInfo buffer =
        INFO(BUFFER_CREATE, .size = PICTURE_BYTES, .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    VK(vkCreateBuffer(g->device, &buffer, NULL, &g->picture));
    vkGetBufferMemoryRequirements(g->device, g->picture, &needs);
    VkPhysicalDeviceMemoryProperties memories;
    vkGetPhysicalDeviceMemoryProperties(g->vulkan.physical_device, &memories);
    VkMemoryAllocateInfo memory = INFO(MEMORY_ALLOCATE, .allocationSize = needs.size);
    while (!(needs.memoryTypeBits >> memory.memoryTypeIndex & 1) ||
           !(memories.memoryTypes[memory.memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT))
        memory.memoryTypeIndex++;
    VK(vkAllocateMemory(g->device, &memory, NULL, &g->memory));
    VK(vkBindBufferMemory(g->device, g->picture, g->memory, 0));

    const VkCommandPoolCreateInfo pool =
        INFO(COMMAND_POOL_CREATE, .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT);
    VK(vkCreateCommandPool(g->device, &pool, NULL, &g->pool));
    const VkCommandBufferAllocateInfo commands =
        INFO(COMMAND_BUFFER_ALLOCATE, .commandPool = g->pool, .commandBufferCount = 1);
    VK(vkAllocateCommandBuffers(g->device, &commands, &g->drawing));
    VK(vkCreateFence(g->device, &(VkFenceCreateInfo)INFO(FENCE_CREATE, .flags = 0), NULL, &g->drawn));
}

static void record_drawing(const game *g, int layers) {
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT,
                                     VK_ACCESS_TRANSFER_WRITE_BIT};
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
    VK(vkBeginCommandBuffer(g->drawing, &(VkCommandBufferBeginInfo)INFO(COMMAND_BUFFER_BEGIN, .flags = 0)));
    for (int layer = 0; layer < layers; layer++) {
        vkCmdPipelineBarrier(g->drawing, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
        vkCmdFillBuffer(g->drawing, g->picture, 0, VK_WHOLE_SIZE, (uint32_t)layer);
    }
    VK(vkEndCommandBuffer(g->drawing));
}

static void start_drawing(const game *g) {
    VK(vkResetFences(g->device, 1, &g->drawn));
    VK(vkQueueSubmit(g->queue, 1, &(VkSubmitInfo)INFO(SUBMIT, .commandBufferCount = 1, .pCommandBuffers = &g->drawing),
                     g->drawn));
}

static void finish_drawing(const game *g) {
    VK(vkWaitForFences(g->device, 1, &g->drawn, VK_TRUE, UINT64_MAX));
}

/* Finds how many layers take half a frame. */
static void size_drawing(const game *g) {
    for (int trial = 0, layers = 1; trial < 5; trial++) {
        record_drawing(g, layers);
        const double start = now();
        start_drawing(g);
        finish_drawing(g);
        layers = 1 + (int)(layers * (FRAME_SECONDS / 2) / (now() - start));
    }
}

static void close_device(const game *g) {
    vkDestroyFence(g->device, g->drawn, NULL);
    vkDestroyCommandPool(g->device, g->pool, NULL);
    vkDestroyBuffer(g->device, g->picture, NULL);
    vkFreeMemory(g->device, g->memory, NULL);
    vkDestroyDevice(g->device, NULL);
    vkDestroyInstance(g->instance, NULL);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Plays until the reply ends, or a few frames without one. A frame's time leaves out its wait for the next. */
static void play(const game *g, infer_context *speaker) {
    static double times[MAX_FRAMES];
    infer_error err = {0};
    size_t frames = 0;
    for (const char *text = ""; text && frames < (speaker ? MAX_FRAMES : QUIET_FRAMES); frames++) {
        const double start = now();
        start_drawing(g);
        finish_drawing(g);
        /* The model's work goes after the frame's, into the time when the GPU would be idle. */
        if (speaker && (text = infer_next(speaker, &err))) fputs(text, stdout);
        times[frames] = now() - start;
        const double rest = FRAME_SECONDS - times[frames];
        if (rest > 0) nanosleep(&(struct timespec){0, (long)(rest * 1e9)}, NULL);
    }
    must(!err.code, err.message);
    qsort(times, frames, sizeof *times, compare);
    fprintf(stderr, "%s: %zu frames; median %.1f ms, 99th percentile %.1f ms, longest %.1f ms\n",
            speaker ? "\nspeaking" : "silent", frames, times[frames / 2] * 1e3, times[frames * 99 / 100] * 1e3,
            times[frames - 1] * 1e3);
}

int main(int argc, char **argv) {
    static game g;
    const int shares = argc > 2 && !strcmp(argv[2], "shared");
    must(argc <= 2 || shares || !strcmp(argv[2], "apart"),
         "usage: frame_loop MODEL [apart|shared] [BUDGET_MS] [PROMPT]");
    open_device(&g);
    make_picture(&g);

    infer_error err;
    const infer_options options = {.vulkan = shares ? &g.vulkan : NULL};
    infer_model *model = infer_load(argc > 1 ? argv[1] : "models/tiny.gguf", &options, &err);
    must(model != NULL, err.message);
    const infer_context_options stepping = {.nonblocking = 1,
                                            .time_budget = (argc > 3 ? strtod(argv[3], NULL) : 4) / 1000,
                                            .when_full = INFER_FULL_SHIFT,
                                            .sampling = {.max_tokens = 200, .ignore_end = 1}};
    infer_context *speaker = infer_context_new(model, &stepping, &err);
    must(speaker && infer_prompt(speaker, argc > 4 ? argv[4] : "Once upon a time", &err), err.message);

    size_drawing(&g);
    play(&g, NULL);
    play(&g, speaker);

    infer_context_free(speaker);
    infer_model_free(model);
    close_device(&g);
    return 0;
}
