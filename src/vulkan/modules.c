/* The compiled shaders. */

static infer__vk_module infer__vk_find_module(infer__vk_kernel kernel) {
/* clang-format off */
/* amalgamate.sh puts spv/ here */
/* clang-format on */
#define INFER__VK_MODULE(name) {#name, infer__spirv_##name, sizeof infer__spirv_##name},
    static const infer__vk_module modules[] = {INFER__VK_KERNELS(INFER__VK_MODULE)};
    return modules[kernel];
}
