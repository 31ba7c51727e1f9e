/* The features that kernels use, and their places in a chain of Vulkan's structs. One table serves to ask what a GPU
 * offers, to turn features on, and to see what an application has turned on. */

typedef enum infer__vk_feature {
    INFER__VK_ADDRESSES,
    INFER__VK_SHORT_STORAGE,
    INFER__VK_HALVES,
    INFER__VK_DOT,
    INFER__VK_MEMORY_MODEL,
    INFER__VK_DEVICE_SCOPE,
    INFER__VK_FULL_SUBGROUPS,
    INFER__VK_MATRICES,
    INFER__VK_INT64, /* of Vulkan 1.0, so it has no struct of its own */
    INFER__VK_FEATURE_COUNT
} infer__vk_feature;

#define INFER__VK_MATRIX_FEATURES ((1u << INFER__VK_INT64) - (1u << INFER__VK_MEMORY_MODEL))

/* The shape of every small struct of features. */
typedef struct infer__vk_flags {
    VkStructureType sType;
    void *pNext;
    VkBool32 flags[4];
} infer__vk_flags;

typedef struct infer__vk_feature_structs {
    VkPhysicalDeviceFeatures2 head;
    infer__vk_flags own[INFER__VK_INT64];
} infer__vk_feature_structs;

/* A feature lies in a struct of its own or in that of a version of Vulkan. A chain may not have both. */
typedef struct infer__vk_feature_place {
    const char *name;
    VkStructureType types[2];
    size_t offsets[2];
} infer__vk_feature_place;

#define INFER__VK_TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name##_FEATURES
#define INFER__VK_PLACE(name, own, flag, minor)                                                                        \
    {                                                                                                                  \
#name, {INFER__VK_TYPE(own), INFER__VK_TYPE(VULKAN_1_##minor) }, {                                             \
            offsetof(infer__vk_flags, flags) + (flag) * sizeof(VkBool32),                                              \
                offsetof(VkPhysicalDeviceVulkan1##minor##Features, name)                                               \
        }                                                                                                              \
    }

static const infer__vk_feature_place infer__vk_feature_places[INFER__VK_FEATURE_COUNT] = {
    INFER__VK_PLACE(bufferDeviceAddress, BUFFER_DEVICE_ADDRESS, 0, 2),
    INFER__VK_PLACE(storageBuffer16BitAccess, 16BIT_STORAGE, 0, 1),
    INFER__VK_PLACE(shaderFloat16, SHADER_FLOAT16_INT8, 0, 2),
    INFER__VK_PLACE(shaderIntegerDotProduct, SHADER_INTEGER_DOT_PRODUCT, 0, 3),
    INFER__VK_PLACE(vulkanMemoryModel, VULKAN_MEMORY_MODEL, 0, 2),
    INFER__VK_PLACE(vulkanMemoryModelDeviceScope, VULKAN_MEMORY_MODEL, 1, 2),
    INFER__VK_PLACE(computeFullSubgroups, SUBGROUP_SIZE_CONTROL, 1, 3),
    {"cooperativeMatrix", {INFER__VK_MATRIX_FEATURES_TYPE}, {offsetof(infer__vk_flags, flags)}},
    {"shaderInt64",
     {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2},
     {offsetof(VkPhysicalDeviceFeatures2, features.shaderInt64)}}};

/* The feature's flag in the chain that starts with `link`, or NULL. */
static VkBool32 *infer__vk_find_flag(const void *link, int feature) {
    const infer__vk_feature_place *place = &infer__vk_feature_places[feature];
    for (VkBaseOutStructure start; link; link = start.pNext) {
        memcpy(&start, link, sizeof start);
        for (int i = 0; i < 2; i++) {
            if (place->offsets[i] && start.sType == place->types[i])
                return (VkBool32 *)(void *)((char *)link + place->offsets[i]);
        }
    }
    return NULL;
}

/* A bit for each feature that is on in the chain. */
static uint32_t infer__vk_features_in(const void *chain) {
    uint32_t features = 0;
    for (int i = 0; i < INFER__VK_FEATURE_COUNT; i++) {
        const VkBool32 *flag = infer__vk_find_flag(chain, i);
        features |= (uint32_t)(flag && *flag) << i;
    }
    return features;
}

static uint32_t infer__vk_enabled_features(const VkDeviceCreateInfo *info) {
    const int has_int64 = info->pEnabledFeatures && info->pEnabledFeatures->shaderInt64;
    return infer__vk_features_in(info) | (uint32_t)has_int64 << INFER__VK_INT64;
}

/* Turns features on in the chain of `head`, which gains the structs that it lacks from `spare`. */
static void infer__vk_set_features(void *head, uint32_t features, infer__vk_feature_structs *spare) {
    for (int i = 0; i < INFER__VK_FEATURE_COUNT; i++) {
        if (!(features >> i & 1)) continue;
        if (!infer__vk_find_flag(head, i) && i != INFER__VK_INT64) {
            INFER__ZERO(spare->own[i]);
            spare->own[i].sType = infer__vk_feature_places[i].types[0];
            infer__vk_chain(head, &spare->own[i]);
        }
        VkBool32 *flag = infer__vk_find_flag(head, i);
        if (flag) *flag = VK_TRUE;
    }
}

/* Which of `features` the GPU offers. Their structs must be known to its driver. */
static uint32_t infer__vk_offered_features(const infer__vk *vk, VkPhysicalDevice gpu, uint32_t features) {
    infer__vk_feature_structs structs;
    INFER__VK_INIT(structs.head, PHYSICAL_DEVICE_FEATURES_2);
    infer__vk_set_features(&structs.head, features, &structs);
    vk->GetPhysicalDeviceFeatures2(gpu, &structs.head);
    return infer__vk_features_in(&structs.head) & features;
}

static void infer__vk_enable_features(VkDeviceCreateInfo *info, uint32_t features, infer__vk_feature_structs *spare) {
    infer__vk_set_features(info, features, spare);
    if (!(features >> INFER__VK_INT64 & 1) || infer__vk_find_flag(info, INFER__VK_INT64)) return;
    INFER__ZERO(spare->head);
    if (info->pEnabledFeatures) spare->head.features = *info->pEnabledFeatures;
    spare->head.features.shaderInt64 = VK_TRUE;
    info->pEnabledFeatures = &spare->head.features;
}

static int infer__vk_enables_extension(const VkDeviceCreateInfo *info, const char *name) {
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        if (!strcmp(info->ppEnabledExtensionNames[i], name)) return 1;
    }
    return 0;
}
