/* ======== Constraints ======== */

/* The texts that a reply may be. It never changes and belongs to no model, so threads and models may share it. */
typedef struct infer_constraint infer_constraint;

/* Compiles a grammar in llama.cpp's GBNF, which starts at the rule `root`. Errors give the line and column. */
INFER_API infer_constraint *infer_constraint_from_grammar(const char *text, size_t size, const infer_host *host,
                                                          infer_error *err);

/* Compiles a JSON Schema. Every text that the result allows is valid under it. A keyword that cannot be enforced is
 * INFER_ERROR_UNSUPPORTED, and the message names it. "{}" allows any JSON value. */
INFER_API infer_constraint *infer_constraint_from_schema(const char *text, size_t size, const infer_host *host,
                                                         infer_error *err);

INFER_API void infer_constraint_free(infer_constraint *constraint);

/* Whether `text` could be a finished reply. If not, the error is INFER_ERROR_CORRUPT and gives the line and column
 * where it goes astray. `tokenizer` may be NULL unless the grammar names tokens. */
INFER_API int infer_constraint_check(const infer_constraint *constraint, const infer_tokenizer *tokenizer,
                                     const char *text, size_t size, infer_error *err);
