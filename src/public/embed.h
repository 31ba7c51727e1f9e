/* ======== Embeddings and reranking ======== */

/* These take a context of a model that is made for them, and such a model cannot generate. Give many texts in one call:
 * they share batches. Their tokens are counted in infer_stats' `prompt_tokens`. A text is UTF-8, and stays text. */

/* Search models are trained with a few words before queries, and others before documents. */
typedef enum infer_text_role { INFER_TEXT_PLAIN = 0, INFER_TEXT_QUERY, INFER_TEXT_DOCUMENT } infer_text_role;

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_embed_options {
    /* Drop the end of a text that is longer than the context's `max_length`. Otherwise that text is an error,
     * INFER_ERROR_CONTEXT_FULL, and nothing is computed. The rest of the fields are for infer_embed alone. */
    int cut;
    infer_text_role role; /* picks the prefix, for the well-known models that have one */
    const char *prefix;   /* goes before each text in that one's place */
    int unnormalised;     /* leave each embedding's length as it is, and not 1 */
    uint32_t dimensions;  /* keep only this many, of a model trained for that (Matryoshka); all */
} infer_embed_options;

/* The floats in one of the model's embeddings, or 0 if it makes none. */
INFER_API uint32_t infer_embedding_size(const infer_model *model);

/* Stores the texts' embeddings one after another, pooled as the model's file says. After a failure, `embeddings` may
 * hold anything. */
INFER_API int infer_embed(infer_context *context, const char *const *texts, size_t count,
                          const infer_embed_options *options, float *embeddings, infer_error *err);

/* The cosine of the angle between two embeddings: from -1 to 1, and 0 if either is all zeros. */
INFER_API float infer_similarity(const float *a, const float *b, size_t size);

/* Stores how well each document answers the query; more is better. A score is the classifier's logit, or a probability
 * from a model that answers yes or no. With a `count` of 0, it only tells whether the model ranks. */
INFER_API int infer_rank(infer_context *context, const char *query, const char *const *documents, size_t count,
                         const infer_embed_options *options, float *scores, infer_error *err);
