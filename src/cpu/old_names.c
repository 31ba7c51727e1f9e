/* What the engine calls until it passes a device's id. */
typedef char infer__cpu_kernels;
static const char infer__cpu_ids[2][16] = {"cpu", "reference"};
#define infer__portable_kernels infer__cpu_ids[0][0]
#define infer__reference_kernels infer__cpu_ids[1][0]

INFER__MAYBE_UNUSED static infer__backend *infer__cpu_backend_new(infer__heap *heap, const infer__plan *plan,
                                                                  const char *id, uint32_t threads, infer_error *err) {
    return infer__is_cpu_device(id) ? infer__cpu_backend_for(heap, plan, id, threads, NULL, err) : NULL;
}
