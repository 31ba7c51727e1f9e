/* Defines INFER__VULKAN if the GPU back end can be built. */

#ifndef INFER_NO_VULKAN
#if !defined(__has_include)
#include <vulkan/vulkan_core.h>
#elif __has_include(<vulkan/vulkan_core.h>)
#include <vulkan/vulkan_core.h>
#endif
#ifdef VK_VERSION_1_3
#define INFER__VULKAN
typedef uint64_t infer__device_address;
#else
#pragma message("infer.h: no Vulkan 1.3 headers, so this build runs on the CPU alone. INFER_NO_VULKAN silences this.")
#endif
#endif
