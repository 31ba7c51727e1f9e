/* ======== GGUF files ======== */

/* Programs that only generate text need nothing from this section. */

/* The numbers are GGUF's. */
typedef enum infer_type {
    INFER_TYPE_F32 = 0,
    INFER_TYPE_F16 = 1,
    INFER_TYPE_Q4_0 = 2,
    INFER_TYPE_Q4_1 = 3,
    INFER_TYPE_Q5_0 = 6,
    INFER_TYPE_Q5_1 = 7,
    INFER_TYPE_Q8_0 = 8,
    INFER_TYPE_Q2_K = 10,
    INFER_TYPE_Q3_K = 11,
    INFER_TYPE_Q4_K = 12,
    INFER_TYPE_Q5_K = 13,
    INFER_TYPE_Q6_K = 14,
    INFER_TYPE_IQ2_XXS = 16,
    INFER_TYPE_IQ2_XS = 17,
    INFER_TYPE_IQ3_XXS = 18,
    INFER_TYPE_IQ1_S = 19,
    INFER_TYPE_IQ4_NL = 20,
    INFER_TYPE_IQ3_S = 21,
    INFER_TYPE_IQ2_S = 22,
    INFER_TYPE_IQ4_XS = 23,
    INFER_TYPE_IQ1_M = 29,
    INFER_TYPE_BF16 = 30,
    INFER_TYPE_TQ1_0 = 34,
    INFER_TYPE_TQ2_0 = 35,
    INFER_TYPE_MXFP4 = 39,
    INFER_TYPE_NVFP4 = 40,
    INFER_TYPE_Q1_0 = 41,
    INFER__TYPE_RANGE = 255 /* a file may hold types that have no name here, and C++ must allow their numbers */
} infer_type;

typedef struct infer_tensor {
    const char *name;
    infer_type type;
    uint32_t dimension_count;
    uint64_t dimensions[4]; /* the length of a row first; unused ones are 1 */
    const void *data;       /* in the file's own blocks */
    uint64_t size;          /* in bytes */
} infer_tensor;

/* "Q4_K" and so on, also for types that this version cannot compute. NULL if GGUF has no such type. */
INFER_API const char *infer_type_name(infer_type type);

/* The bytes that hold a row of `weight_count` weights. 0 if the type is unknown or the row is not whole blocks. */
INFER_API uint64_t infer_row_size(infer_type type, uint64_t weight_count);

/* The numbers are GGUF's. */
typedef enum infer_value_type {
    INFER_VALUE_U8 = 0,
    INFER_VALUE_I8,
    INFER_VALUE_U16,
    INFER_VALUE_I16,
    INFER_VALUE_U32,
    INFER_VALUE_I32,
    INFER_VALUE_F32,
    INFER_VALUE_BOOL,
    INFER_VALUE_STRING,
    INFER_VALUE_ARRAY,
    INFER_VALUE_U64,
    INFER_VALUE_I64,
    INFER_VALUE_F64
} infer_value_type;

typedef struct infer_string {
    const char *data;
    size_t length; /* in bytes */
} infer_string;

/* One entry of a file's metadata, or one element of an array. Fields that its type does not use are zero. */
typedef struct infer_value {
    const char *key; /* an element has its array's */
    infer_value_type type;
    int64_t integer;     /* integers and booleans; cast a U64 to uint64_t */
    double number;       /* floats, and integers again */
    infer_string string; /* a NUL follows an entry's string, and does not follow an element's */
    infer_value_type element_type;
    size_t count;
    const void *elements; /* an array of infer_string, or packed numbers that may be unaligned */
} infer_value;

/* An open file of version 2 or 3. It never changes, so threads may share it. Everything that it returns lasts until it
 * is freed. Opening checks every size and offset, and reads no weights. */
typedef struct infer_gguf infer_gguf;

#ifndef INFER_NO_STDIO
/* Maps the file at a UTF-8 path. The file must not be shortened while it is open. Any part of a split model, such as
 * "name-00001-of-00003.gguf", opens them all as one file, without the "split." keys. */
INFER_API infer_gguf *infer_gguf_open(const char *path, const infer_host *host, infer_error *err);
#endif

/* Borrows `data`, which must outlive the handle. It may have any alignment, and so may the tensors' data. */
INFER_API infer_gguf *infer_gguf_open_memory(const void *data, size_t size, const infer_host *host, infer_error *err);

INFER_API void infer_gguf_free(infer_gguf *gguf);

/* All of the metadata, or all of the tensors, as an array in the file's order. */
INFER_API const infer_value *infer_gguf_values(const infer_gguf *gguf, size_t *count);
INFER_API const infer_tensor *infer_gguf_tensors(const infer_gguf *gguf, size_t *count);

/* NULL if there is none of that name. */
INFER_API const infer_value *infer_gguf_value(const infer_gguf *gguf, const char *key);
INFER_API const infer_tensor *infer_gguf_tensor(const infer_gguf *gguf, const char *name);

/* Takes constant time. Past the end, or from what is not an array, it gives a zeroed value. */
INFER_API infer_value infer_value_element(const infer_value *array, size_t index);

/* Stores floats as F32, F16, BF16, Q4_0 to Q8_0, Q2_K to Q6_K, IQ4_NL or IQ4_XS, in infer_row_size(type, weight_count)
 * bytes. Rows that are whole blocks may be passed together. Except for F32, a weight that is not finite or is too large
 * for the type is an error. */
INFER_API int infer_quantize(infer_type type, const float *weights, void *blocks, size_t weight_count,
                             infer_error *err);

/* The same, minimising the squared errors times `importance`: NULL, or one finite number for each weight, such as the
 * mean square of the input that it multiplies. Q8_0 and the floats just round. */
INFER_API int infer_quantize_weighted(infer_type type, const float *weights, const float *importance, void *blocks,
                                      size_t weight_count, infer_error *err);

/* The reverse, for every type that has a name in infer_type. */
INFER_API int infer_dequantize(infer_type type, const void *blocks, float *weights, size_t weight_count,
                               infer_error *err);

#ifndef INFER_NO_STDIO
/* Writes a version 3 file under a temporary name beside `path`. Whatever `path` holds stays until infer_gguf_commit
 * succeeds. After any failure, the writer can only be freed. */
typedef struct infer_gguf_writer infer_gguf_writer;

/* Writes the metadata and the list of tensors, and keeps no pointer to them. Floats are taken from `number`, integers
 * and booleans from `integer`. The tensors' `data` and `size` are ignored. */
INFER_API infer_gguf_writer *infer_gguf_writer_new(const char *path, const infer_value *values, size_t value_count,
                                                   const infer_tensor *tensors, size_t tensor_count,
                                                   const infer_host *host, infer_error *err);

/* Takes the tensors' data in their order, in pieces of any size, and adds the padding. */
INFER_API int infer_gguf_write(infer_gguf_writer *writer, const void *data, size_t size, infer_error *err);

/* Checks that all the data came, flushes it to the disk and gives the file its name. */
INFER_API int infer_gguf_commit(infer_gguf_writer *writer, infer_error *err);

/* Removes the temporary file, unless it was committed. */
INFER_API void infer_gguf_writer_free(infer_gguf_writer *writer);
#endif
