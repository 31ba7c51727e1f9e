/* What the engine uses to hold a sequence to a constraint. */

/* A vocabulary sorted for making masks. It takes tens of milliseconds and a few megabytes, so build one when the first
 * constraint is used and keep it. It never changes: any number of matchers may share it. */
typedef struct infer__token_trie infer__token_trie;

/* The tokenizer must outlive the trie. */
static infer__token_trie *infer__token_trie_new(const infer_tokenizer *tokenizer, const infer_host *host,
                                                infer_error *err);
static void infer__token_trie_free(infer__token_trie *trie); /* accepts NULL */

/* One sequence's place in one constraint, and a bounded cache of what it has worked out, which grows as it is used. */
typedef struct infer__matcher infer__matcher;

/* Starts at the beginning of a text; takes microseconds. The constraint must outlive the matcher, and so must
 * the trie that it is given for masks. `tokenizer` may be NULL if it is to see no tokens. Fails if the grammar names a
 * token that the vocabulary lacks. */
static infer__matcher *infer__matcher_open(const infer_constraint *constraint, const infer_tokenizer *tokenizer,
                                           const infer_host *host, infer_error *err);
static void infer__matcher_free(infer__matcher *matcher); /* accepts NULL */

/* Accepts a NULL matcher. */
static void infer__matcher_use_trie(infer__matcher *matcher, const infer__token_trie *trie);

/* Returns to the beginning, and keeps the cache. */
static void infer__matcher_reset(infer__matcher *matcher);

/* Whether `token` may come next: well under a microsecond, as a rule. Tokens that end generation may exactly when the
 * text may end; other control tokens only where the grammar names them; ids out of range never. A matcher that runs
 * out of memory says no; the calls that take an error try again, and report it. */
static int infer__matcher_allows(infer__matcher *matcher, int32_t token);

/* The same for every token: bit `id % 64` of word `id / 64`, over the tokenizer's vocabulary (a model may have more
 * logits than that). At least one bit is set. The words last until the next call on this matcher. NULL on failure. */
static const uint64_t *infer__matcher_mask(infer__matcher *matcher, infer_error *err);

/* Moves past a token. One that is not allowed is INFER_ERROR_ARGUMENT. A failure leaves the matcher where it was. */
static int infer__matcher_accept(infer__matcher *matcher, int32_t token, infer_error *err);

/* Whether the text so far is a whole one. */
static int infer__matcher_may_end(const infer__matcher *matcher);
