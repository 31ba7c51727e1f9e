/* Embeddings and reranking: texts to tokens, and the model's results to vectors and scores. */

/* ---- Texts ---- */

/* A call's texts as tokens. Each is a head, the text and a tail, and only the text is ever cut. */
typedef struct infer__text_list {
    infer_context *context;
    int cuts;
    uint32_t limit; /* of each, in tokens */
    infer__pooled_text *texts;
    infer__token_list tokens, query, tail;
    infer__text_buffer joined;  /* the head's text, and then the text in hand */
    infer__text_buffer foreign; /* for each of its bytes, whether it is the caller's */
} infer__text_list;

static int infer__text_list_init(infer__text_list *list, infer_context *context, const char *const *texts, size_t count,
                                 int cuts, infer_error *err) {
    const infer__engine *engine = &context->engine;
    INFER__ZERO(*list);
    list->context = context;
    list->cuts = cuts;
    list->limit = engine->cache.max_length;
    if (engine->plan->is_bidirectional) list->limit = INFER__MIN(list->limit, engine->limits.max_rows);
    for (size_t i = 0; i < count; i++) {
        if (!texts || !texts[i])
            return infer__fail(err, INFER_ERROR_ARGUMENT, "text %llu is NULL", (unsigned long long)i);
    }
    list->texts = INFER__NEW(&context->heap, infer__pooled_text, count, "texts", err);
    return list->texts != NULL;
}

static void infer__text_list_release(infer__text_list *list) {
    void *const blocks[] = {list->texts,   list->tokens.at,   list->query.at,
                            list->tail.at, list->joined.data, list->foreign.data};
    for (size_t i = 0; i < INFER__COUNT(blocks); i++) infer__release(&list->context->heap, blocks[i]);
}

static int infer__join_text(infer__text_list *list, const char *text, size_t size, int is_foreign, infer_error *err) {
    infer__heap *heap = &list->context->heap;
    const size_t start = list->foreign.length = list->joined.length;
    if (!infer__text_append(&list->joined, heap, text, size, err) ||
        !infer__text_append(&list->foreign, heap, text, size, err))
        return 0;
    for (size_t i = 0; i < size; i++) list->foreign.data[start + i] = (char)is_foreign;
    return 1;
}

/* Adds the tokens of the joined text with `text` after it, up to the limit, and sets `*count` to how many it has in
 * all. The joined text is left as it was. */
static int infer__tokenize_joined(infer__text_list *list, const char *text, infer__token_list *tokens, size_t *count,
                                  infer_error *err) {
    const size_t head = list->joined.length;
    if (!infer__join_text(list, text, strlen(text), 1, err)) return 0;
    const size_t size = list->joined.length, room = INFER__MIN(2 * size + 2, (size_t)list->limit);
    list->joined.length = head;
    if (!INFER__RESERVE(&list->context->heap, tokens->at, tokens->capacity, tokens->count + room, "texts", err))
        return 0;
    /* A control token's name that is not wholly the model's own stays text. */
    infer_error failure;
    infer__clear_error(&failure);
    *count = infer__tokenize(list->context->model->tokenizer, list->joined.data, size, list->foreign.data,
                             INFER_TOKENIZE_CONTROL, tokens->at + tokens->count, room, &failure);
    tokens->count += INFER__MIN(*count, room);
    return !failure.code || infer__fail(err, failure.code, "%s", failure.message);
}

/* Adds BOS or EOS, if the model uses it. */
static int infer__add_text_end(const infer__text_list *list, infer__token_list *tokens, int is_last, infer_error *err) {
    const infer_tokenizer *tokenizer = list->context->model->tokenizer;
    const int32_t token = is_last ? tokenizer->eos : tokenizer->bos;
    const int is_used = (is_last ? tokenizer->adds_eos : tokenizer->adds_bos) && token != INFER__NO_TOKEN;
    return infer__add_tokens(tokens, &list->context->heap, &token, (size_t)is_used, err);
}

static int infer__fail_long_text(const infer__text_list *list, size_t index, size_t length, infer_error *err) {
    return infer__fail(err, INFER_ERROR_CONTEXT_FULL, "text %llu makes %llu tokens, and the greatest length is %u",
                       (unsigned long long)index, (unsigned long long)length, list->limit);
}

/* Closes text `index`, which has `length` tokens before the tail. Cutting must leave `least` of those. */
static int infer__close_text(infer__text_list *list, size_t index, size_t length, size_t least, infer_error *err) {
    infer__pooled_text *text = &list->texts[index];
    const size_t total = length + list->tail.count;
    if (total > list->limit && (!list->cuts || least + list->tail.count > list->limit))
        return infer__fail_long_text(list, index, total, err);
    if (!total) return infer__fail(err, INFER_ERROR_ARGUMENT, "text %llu is empty", (unsigned long long)index);
    text->length = (uint32_t)INFER__MIN(total, (size_t)list->limit);
    list->tokens.count = text->start + text->length - list->tail.count;
    return infer__add_tokens(&list->tokens, &list->context->heap, list->tail.at, list->tail.count, err);
}

/* Lists texts that follow the joined text. */
static int infer__list_texts(infer__text_list *list, const char *const *texts, size_t count, int has_bos,
                             infer_error *err) {
    size_t head, length;
    if (!infer__tokenize_joined(list, "", &list->tokens, &head, err)) return 0;
    list->tokens.count = 0;
    for (size_t i = 0; i < count; i++) {
        list->texts[i].start = list->tokens.count;
        if (has_bos && !infer__add_text_end(list, &list->tokens, 0, err)) return 0;
        const size_t bos = list->tokens.count - list->texts[i].start;
        if (!infer__tokenize_joined(list, texts[i], &list->tokens, &length, err) ||
            !infer__close_text(list, i, bos + length, bos + head + 1, err))
            return 0;
    }
    return 1;
}

static int infer__run_texts(infer__text_list *list, size_t count, float *results, size_t width, infer_error *err) {
    infer_context *context = list->context;
    const double start = infer__seconds();
    if (!infer__engine_pool(&context->engine, list->texts, count, list->tokens.at, results, width, err)) return 0;
    context->stats.prompt_tokens += list->tokens.count;
    context->stats.prompt_seconds += infer__seconds() - start;
    for (size_t i = 0; i < count * width; i++) {
        if (infer__is_finite(results[i])) continue;
        return infer__fail(err, INFER_ERROR_NUMERIC, "the model's result for text %llu is not finite",
                           (unsigned long long)(i / width));
    }
    return 1;
}

/* ---- Embeddings ---- */

/* A GGUF file does not hold these, so they go by its name: in lower case, and without what is not a letter or a digit.
 */
static const char *infer__known_prefix(const char *model_name, infer_text_role role) {
    static const char search[] = "Represent this sentence for searching relevant passages: ";
    static const char *const known[][3] = {
        {"nomicembedtext", "search_query: ", "search_document: "},
        {"qwen3embedding",
         "Instruct: Given a web search query, retrieve relevant passages that answer the query\nQuery:", ""},
        {"bgesmallen", search, ""},
        {"bgebaseen", search, ""},
        {"bgelargeen", search, ""},
        {"mxbaiembedlarge", search, ""},
        {"e5small", "query: ", "passage: "},
        {"e5base", "query: ", "passage: "},
        {"e5large", "query: ", "passage: "}};
    char name[128];
    size_t length = 0;
    for (; *model_name && length + 1 < sizeof name; model_name++) {
        const char c = (char)(*model_name >= 'A' && *model_name <= 'Z' ? *model_name - 'A' + 'a' : *model_name);
        if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) name[length++] = c;
    }
    name[length] = '\0';
    for (size_t i = 0; role && i < INFER__COUNT(known); i++) {
        if (strstr(name, known[i][0])) return known[i][role];
    }
    return "";
}

static double infer__embedding_dot(const float *a, const float *b, size_t size) {
    double sums[4] = {0, 0, 0, 0}; /* apart, so that the additions overlap */
    size_t i = 0;
    for (; i + 4 <= size; i += 4) {
        for (size_t k = 0; k < 4; k++) sums[k] += (double)a[i + k] * b[i + k];
    }
    for (; i < size; i++) sums[0] += (double)a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static void infer__normalise(float *embedding, size_t size) {
    const double length = sqrt(infer__embedding_dot(embedding, embedding, size)), factor = length > 0 ? 1 / length : 0;
    for (size_t i = 0; i < size; i++) embedding[i] = (float)(embedding[i] * factor);
}

INFER_API uint32_t infer_embedding_size(const infer_model *model) {
    return model && model->plan.pooling && !model->plan.ranks ? model->plan.widths[INFER__SLOT_RESULT] : 0;
}

INFER_API int infer_embed(infer_context *context, const char *const *texts, size_t count,
                          const infer_embed_options *given, float *embeddings, infer_error *err) {
    infer_embed_options options;
    INFER__ZERO(options);
    if (given) options = *given;
    if (!infer__is_given(context, "context", err) || (count && !infer__is_given(embeddings, "buffer", err))) return 0;
    const uint32_t whole = infer_embedding_size(context->model), size = options.dimensions ? options.dimensions : whole;
    if (!whole) return infer__fail_other_work(&context->model->plan, "make embeddings", err);
    if (size > whole)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the model's embeddings have %u dimensions, not %u", whole, size);
    if ((unsigned)options.role > INFER_TEXT_DOCUMENT)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "role is no infer_text_role");
    const char *prefix = options.prefix ? options.prefix : infer__known_prefix(context->model->info.name, options.role);

    infer__text_list list;
    const int ok =
        infer__text_list_init(&list, context, texts, count, options.cut, err) &&
        infer__add_text_end(&list, &list.tail, 1, err) && infer__join_text(&list, prefix, strlen(prefix), 1, err) &&
        infer__list_texts(&list, texts, count, 1, err) && infer__run_texts(&list, count, embeddings, size, err);
    infer__text_list_release(&list);
    for (size_t i = 0; ok && !options.unnormalised && i < count; i++) infer__normalise(embeddings + i * size, size);
    return ok;
}

INFER_API float infer_similarity(const float *a, const float *b, size_t size) {
    if (!a || !b) return 0;
    const double lengths = sqrt(infer__embedding_dot(a, a, size) * infer__embedding_dot(b, b, size));
    return lengths == 0 ? 0 : (float)(infer__embedding_dot(a, b, size) / lengths);
}

/* ---- Reranking ---- */

/* The template is plain text around "{query}" and "{document}". */
static int infer__list_templated_pairs(infer__text_list *list, const char *form, const char *query,
                                       const char *const *documents, size_t count, infer_error *err) {
    const char *query_at = strstr(form, "{query}"), *document_at = query_at ? strstr(query_at, "{document}") : NULL;
    if (!document_at)
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the rerank template lacks {query} and then {document}");
    const char *middle = query_at + strlen("{query}"), *tail = document_at + strlen("{document}");
    size_t tail_count;
    if (!infer__join_text(list, tail, strlen(tail), 0, err) ||
        !infer__tokenize_joined(list, "", &list->tail, &tail_count, err))
        return 0;
    list->joined.length = 0;
    return infer__join_text(list, form, (size_t)(query_at - form), 0, err) &&
           infer__join_text(list, query, strlen(query), 1, err) &&
           infer__join_text(list, middle, (size_t)(document_at - middle), 0, err) &&
           infer__list_texts(list, documents, count, 0, err);
}

/* How much of the query stays when a pair is cut to `room`. As in Transformers, the longer text loses first. */
static size_t infer__query_share(size_t query, size_t document, size_t room) {
    if (query <= document) return INFER__MIN(query, room / 2);
    return INFER__MIN(query, room - INFER__MIN(document, room / 2));
}

/* [CLS] query [SEP] document [SEP] */
static int infer__list_separated_pairs(infer__text_list *list, const char *query, const char *const *documents,
                                       size_t count, infer_error *err) {
    infer__heap *heap = &list->context->heap;
    infer__token_list *tokens = &list->tokens, document = {NULL, 0, 0};
    size_t query_length, length;
    int ok = infer__add_text_end(list, &list->tail, 1, err) &&
             infer__tokenize_joined(list, query, &list->query, &query_length, err);
    for (size_t i = 0; ok && i < count; i++) {
        infer__pooled_text *text = &list->texts[i];
        text->start = tokens->count;
        document.count = 0;
        ok = infer__add_text_end(list, tokens, 0, err) &&
             infer__tokenize_joined(list, documents[i], &document, &length, err);
        if (!ok) break;
        const size_t marks = tokens->count - text->start + 2 * list->tail.count, total = marks + query_length + length;
        if (total > list->limit && (!list->cuts || marks + 2 > list->limit)) {
            ok = infer__fail_long_text(list, i, total, err);
            break;
        }
        const size_t kept = infer__query_share(query_length, length, list->limit - marks);
        ok = infer__add_tokens(tokens, heap, list->query.at, kept, err) && infer__add_text_end(list, tokens, 1, err);
        text->second_text_at = (uint32_t)(tokens->count - text->start);
        ok = ok && infer__add_tokens(tokens, heap, document.at, document.count, err) &&
             infer__close_text(list, i, tokens->count - text->start, 0, err);
    }
    infer__release(heap, document.at);
    return ok;
}

INFER_API int infer_rank(infer_context *context, const char *query, const char *const *documents, size_t count,
                         const infer_embed_options *options, float *scores, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(query, "query", err) ||
        (count && !infer__is_given(scores, "buffer", err)))
        return 0;
    const infer__plan *plan = &context->model->plan;
    const size_t classes = plan->widths[INFER__SLOT_RESULT];
    const char *form = NULL;
    if (!plan->ranks) return infer__fail_other_work(plan, "rank texts", err);
    if (classes > 2)
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the model sorts texts into %u classes, and cannot rank them",
                           (unsigned)classes);
    if (!infer__gguf_string(context->model->gguf, "tokenizer.chat_template.rerank", INFER__OPTIONAL, &form, err))
        return 0;
    float *logits = INFER__NEW(&context->heap, float, classes *count, "scores", err);
    if (!logits) return 0;

    infer__text_list list;
    const int ok = infer__text_list_init(&list, context, documents, count, options && options->cut, err) &&
                   (form ? infer__list_templated_pairs(&list, form, query, documents, count, err)
                         : infer__list_separated_pairs(&list, query, documents, count, err)) &&
                   infer__run_texts(&list, count, logits, classes, err);
    infer__text_list_release(&list);
    const size_t yes = form ? 0 : 1; /* a template's labels are yes and no; an encoder's go up with relevance */
    for (size_t i = 0; ok && i < count; i++)
        scores[i] = classes == 1 ? logits[i] : 1 / (1 + expf(logits[2 * i + 1 - yes] - logits[2 * i + yes]));
    infer__release(&context->heap, logits);
    return ok;
}
