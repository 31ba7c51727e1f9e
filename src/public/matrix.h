/* ======== Matrices ======== */

/* Weights of any type on any device, multiplied by the kernels that run models. One thread at a time may use it. */
typedef struct infer_matrix infer_matrix;

struct infer_options;

/* `tensor` has dimensions[1] rows of dimensions[0] weights, or is a stack of dimensions[2] such matrices. Its data is
 * borrowed, and must outlive the handle; its name and size are ignored. The options are those of infer_load. */
INFER_API infer_matrix *infer_matrix_new(const infer_tensor *tensor, const struct infer_options *options,
                                         infer_error *err);

/* Accepts NULL. */
INFER_API void infer_matrix_free(infer_matrix *matrix);

/* Multiplies matrix `index` of the stack by `vector_count` vectors of dimensions[0] floats, and stores dimensions[1]
 * floats for each. As in a model, kernels may round the inputs to 8 or 16 bits. */
INFER_API int infer_matrix_multiply(infer_matrix *matrix, uint32_t index, const float *inputs, size_t vector_count,
                                    float *outputs, infer_error *err);

/* Multiplies `count` matrices of the stack, from `first` on, by the same vectors, and keeps no results. Returns the
 * device's seconds for all those products, without the transfers; only `err` tells 0 from a failure. */
INFER_API double infer_matrix_time(infer_matrix *matrix, uint32_t first, uint32_t count, const float *inputs,
                                   size_t vector_count, infer_error *err);
