/* ======== Sampling ======== */

enum { INFER_OFF = -1, INFER_MAX_ALTERNATIVES = 128 };

typedef struct infer_bias {
    int32_t token;
    float bias; /* added to its logit; -INFINITY bans it */
} infer_bias;

/* How tokens are chosen, and when a reply ends. Meanings and defaults are llama.cpp's. Zero means the default, and
 * INFER_OFF turns a stage off. Equal logits rank by id, lowest first. Lists and strings are copied. */
typedef struct infer_sampling {
    int32_t top_k;     /* keep this many of the likeliest tokens; 40. Up to 128, a GPU picks them out itself */
    float top_p;       /* keep the fewest whose probabilities add up to this; 0.95 */
    float min_p;       /* keep those at least this fraction as likely as the best; 0.05 */
    float temperature; /* divides the logits; 0.8. INFER_OFF, and not 0, always takes the likeliest token */
    uint64_t seed;     /* the default differs each time */

    /* The stages, after the biases. The default is "penalties;dry;top_k;tfs_z;typ_p;top_p;min_p;xtc;temperature", and
     * "infill" is one more. Those below are off by default. */
    const char *order;
    float typical_p, tail_free_z;
    float xtc_probability, xtc_threshold;  /* how often to drop all but the last of the tokens above this; 0.1 */
    float dynamic_range, dynamic_exponent; /* the temperature moves this far with the entropy, to this power; 1 */
    float repeat_penalty, frequency_penalty, presence_penalty;
    uint32_t penalty_last_n;                 /* the tokens that those three look back on, the prompt's too; 64 */
    float dry_multiplier, dry_base;          /* DRY penalises a token that would extend a repeat; base 1.75 */
    uint32_t dry_allowed_length, dry_last_n; /* 2, and the whole sequence */
    const char *const *dry_breakers;         /* no repeat spans one. Ends with NULL; "\n", ":", "\"" and "*" */
    int mirostat;                     /* 1 or 2: runs after the biases and the temperature, in place of `order` */
    float mirostat_tau, mirostat_eta; /* 5 and 0.1 */
    const infer_bias *biases;
    size_t bias_count;
    int ignore_end; /* bans the tokens that end generation */

    /* These are for infer_next alone. */
    uint32_t max_tokens;     /* in one reply, with its reasoning; no limit by default */
    const char *const *stop; /* the content ends before the first of these. The list ends with NULL */
    uint32_t alternatives;   /* report each token's log probability, and those of this many of the likeliest */
    /* The content, after any reasoning, keeps to this. It alone then decides where the reply may end, so `stop` and
     * `ignore_end` do not apply, and only checked calls of tools are made. It is borrowed until the sampling is set
     * again. */
    const struct infer_constraint *constraint;
} infer_sampling;
