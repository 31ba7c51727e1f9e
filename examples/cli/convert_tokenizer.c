/* tokenizer.json and the settings beside it become GGUF's tokenizer metadata. */
#include "convert.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WORD_MARK "\xe2\x96\x81" /* U+2581, SentencePiece's space */

/* The numbers are GGUF's. */
enum { TOKEN_NORMAL = 1, TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_USER_DEFINED, TOKEN_UNUSED, TOKEN_BYTE };
enum { NO_TOKEN = -1 };

typedef struct vocabulary {
    conversion *job;
    const infer_json *tokenizer, *model, *settings, *special_tokens;
    int is_wordpiece;
    size_t size;
    infer_string *texts;
    int32_t *types;
    const infer_string **sorted; /* into `texts` */
} vocabulary;

/* ---- Tokens ---- */

static int compare_texts(const void *left, const void *right) {
    const infer_string *a = *(const infer_string *const *)left, *b = *(const infer_string *const *)right;
    if (a->length != b->length) return a->length < b->length ? -1 : 1;
    return memcmp(a->data, b->data, a->length);
}

static int64_t find_token(const vocabulary *vocab, const char *text) {
    const infer_string string = {text, strlen(text)}, *wanted = &string;
    const infer_string *const *found = bsearch(&wanted, vocab->sorted, vocab->size, sizeof(void *), compare_texts);
    return found ? *found - vocab->texts : NO_TOKEN;
}

static void set_token(vocabulary *vocab, int64_t id, infer_string text, int32_t type) {
    if (id < 0 || (uint64_t)id >= vocab->size) {
        cli_fail("token '%s' needs an id below config.json's vocab_size, %zu", text.data, vocab->size);
    }
    if (type == TOKEN_NORMAL && vocab->texts[id].data)
        cli_fail("tokenizer.json gives two tokens the id %lld", (long long)id);
    vocab->texts[id] = text;
    vocab->types[id] = type;
}

static void set_added_token(vocabulary *vocab, int64_t id, const infer_json *token) {
    const infer_json *content = json_member(token, "content", INFER_JSON_STRING);
    if (!content || !content->string.length) cli_fail("the added token with id %lld has no content", (long long)id);
    set_token(vocab, id, content->string, json_flag(token, "special", 0) ? TOKEN_CONTROL : TOKEN_USER_DEFINED);
}

static int64_t id_of(const infer_json *value) {
    if (!value || value->type == INFER_JSON_NULL) return NO_TOKEN;
    const int is_number = value->type == INFER_JSON_INTEGER || value->type == INFER_JSON_NUMBER;
    if (is_number && value->number == floor(value->number) && fabs(value->number) <= UINT32_MAX) {
        return (int64_t)value->number;
    }
    cli_fail("the token id for '%s' must be a whole number", value->key.data ? value->key.data : "a stop token");
}

static void read_tokens(vocabulary *vocab) {
    const infer_json *tokens = json_member(vocab->model, "vocab", INFER_JSON_OBJECT);
    if (!tokens || !tokens->count) cli_fail("tokenizer.json has no vocab");
    vocab->texts = convert_allocate(vocab->job, vocab->size, sizeof *vocab->texts);
    vocab->types = convert_allocate(vocab->job, vocab->size, sizeof *vocab->types);
    vocab->sorted = convert_allocate(vocab->job, vocab->size, sizeof(void *));
    for (size_t i = 0; i < tokens->count; i++)
        set_token(vocab, id_of(&tokens->items[i]), tokens->items[i].key, TOKEN_NORMAL);

    const infer_json *added = json_member(vocab->tokenizer, "added_tokens", INFER_JSON_ARRAY);
    for (size_t i = 0; added && i < added->count; i++) {
        set_added_token(vocab, id_of(infer_json_get(&added->items[i], "id")), &added->items[i]);
    }
    added = json_member(vocab->settings, "added_tokens_decoder", INFER_JSON_OBJECT);
    for (size_t i = 0; added && i < added->count; i++) {
        set_added_token(vocab, cli_integer("added_tokens_decoder", added->items[i].key.data, 0, INT32_MAX),
                        &added->items[i]);
    }

    /* Embeddings often have spare rows, and GGUF wants a token for each. */
    for (size_t id = 0; id < vocab->size; id++) {
        vocab->sorted[id] = &vocab->texts[id];
        if (vocab->texts[id].data) continue;
        const char *text = convert_format(vocab->job, "[PAD%zu]", id);
        set_token(vocab, (int64_t)id, (infer_string){text, strlen(text)}, TOKEN_UNUSED);
    }
    qsort(vocab->sorted, vocab->size, sizeof(void *), compare_texts);
    for (size_t i = 1; i < vocab->size; i++) {
        if (!compare_texts(&vocab->sorted[i - 1], &vocab->sorted[i]))
            cli_fail("token '%s' has two ids", vocab->sorted[i]->data);
    }
}

/* Each as "left right". Files spell a merge that way, or as a pair. */
static infer_string *read_merges(const vocabulary *vocab, size_t *count) {
    const infer_json *list = json_member(vocab->model, "merges", INFER_JSON_ARRAY);
    if (!list) cli_fail("tokenizer.json has no merges");
    infer_string *merges = convert_allocate(vocab->job, list->count, sizeof *merges);
    for (size_t i = 0; i < list->count; i++) {
        const infer_json *merge = &list->items[i];
        const char *text = merge->string.data;
        if (merge->count == 2 && merge->items[0].string.data && merge->items[1].string.data) {
            text = convert_format(vocab->job, "%s %s", merge->items[0].string.data, merge->items[1].string.data);
        }
        const char *space = text ? strchr(text, ' ') : NULL;
        if (!space || strchr(space + 1, ' ')) cli_fail("tokenizer.json: merge %zu is not two tokens without spaces", i);
        merges[i] = (infer_string){text, strlen(text)};
    }
    *count = list->count;
    return merges;
}

/* ---- The stages around the model: each is absent, one step, or a Sequence of steps ---- */

typedef struct json_list {
    const infer_json *items;
    size_t count;
} json_list;

/* An array's elements, or else the value alone, or else nothing. */
static json_list as_list(const infer_json *value) {
    if (value && value->type == INFER_JSON_ARRAY) return (json_list){value->items, value->count};
    return (json_list){value, value != NULL};
}

static int has_type(const infer_json *step, const char *type) {
    return !strcmp(json_text(step, "type", ""), type);
}

static json_list steps_of(const vocabulary *vocab, const char *stage, const char *list_key) {
    const infer_json *step = json_member(vocab->tokenizer, stage, INFER_JSON_OBJECT);
    return as_list(has_type(step, "Sequence") ? json_member(step, list_key, INFER_JSON_ARRAY) : step);
}

static const char *pattern_of(const infer_json *step, const char *kind) {
    return json_text(infer_json_get(step, "pattern"), kind, "");
}

static void refuse_step(const char *stage, const infer_json *step) {
    const char *pattern = pattern_of(step, "Regex");
    cli_fail("tokenizer.json: this form of the %s '%s' is not supported%s%s", stage, json_text(step, "type", "?"),
             *pattern ? ": " : "", pattern);
}

/* ---- Byte-level BPE ---- */

#define WORD_PATTERN(digits)                                                                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                                               \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static int splits_on(const infer_json *step, const char *pattern) {
    return has_type(step, "Split") && !strcmp(pattern_of(step, "Regex"), pattern) &&
           !strcmp(json_text(step, "behavior", ""), "Isolated") && !json_flag(step, "invert", 0);
}

static const char *name_pre_tokenizer(const vocabulary *vocab) {
    const json_list pre = steps_of(vocab, "pre_tokenizer", "pretokenizers");
    if (!pre.count) cli_fail("tokenizer.json has neither byte_fallback nor a ByteLevel pre_tokenizer");
    const infer_json *first = pre.items, *last = &pre.items[pre.count - 1];
    if (!has_type(last, "ByteLevel") || json_flag(last, "add_prefix_space", 1)) refuse_step("pre_tokenizer", last);
    if (pre.count > 2) refuse_step("pre_tokenizer", first + 1);
    if (json_flag(last, "use_regex", 1)) {
        if (pre.count == 1) return "gpt-2";
        if (has_type(first, "Digits") && json_flag(first, "individual_digits", 0)) return "smollm";
    } else {
        if (splits_on(first, WORD_PATTERN("\\p{N}{1,3}"))) return "llama-bpe";
        if (splits_on(first, WORD_PATTERN("\\p{N}"))) return "qwen2";
    }
    refuse_step("pre_tokenizer", first);
    return NULL;
}

static const char *put_byte_level(vocabulary *vocab) {
    const char *name = name_pre_tokenizer(vocab);
    /* GGUF cannot ask for NFC. Qwen has it, and it leaves nearly all text as it is. */
    const json_list normalizers = steps_of(vocab, "normalizer", "normalizers");
    for (size_t i = 0; i < normalizers.count; i++) {
        if (!has_type(&normalizers.items[i], "NFC")) refuse_step("normalizer", &normalizers.items[i]);
    }
    size_t count;
    const infer_string *merges = read_merges(vocab, &count);
    put_text(vocab->job, "tokenizer.ggml.model", "gpt2");
    put_array(vocab->job, "tokenizer.ggml.merges", INFER_VALUE_STRING, merges, count);
    return name;
}

/* ---- SentencePiece, which tokenizer.json spells as BPE with byte fallback ---- */

/* Checks that the steps only mark spaces, and returns whether they put one before the text. */
static int adds_space_prefix(const vocabulary *vocab) {
    int marks_spaces = 0, prefix = 0;
    const json_list normalizers = steps_of(vocab, "normalizer", "normalizers");
    for (size_t i = 0; i < normalizers.count; i++) {
        const infer_json *step = &normalizers.items[i];
        if (has_type(step, "Prepend") && !strcmp(json_text(step, "prepend", ""), WORD_MARK)) {
            prefix = 1;
        } else if (has_type(step, "Replace") && !strcmp(pattern_of(step, "String"), " ") &&
                   !strcmp(json_text(step, "content", ""), WORD_MARK)) {
            marks_spaces = 1;
        } else {
            refuse_step("normalizer", step);
        }
    }
    const json_list pre = steps_of(vocab, "pre_tokenizer", "pretokenizers");
    for (size_t i = 0; i < pre.count; i++) {
        const infer_json *step = &pre.items[i];
        const int splits_tokens = json_flag(step, "split", 1) && find_token(vocab, WORD_MARK WORD_MARK) != NO_TOKEN;
        if (!has_type(step, "Metaspace") || strcmp(json_text(step, "replacement", ""), WORD_MARK) != 0 ||
            splits_tokens) {
            refuse_step("pre_tokenizer", step);
        }
        marks_spaces = 1;
        prefix |= json_flag(step, "add_prefix_space", 1) && strcmp(json_text(step, "prepend_scheme", ""), "never") != 0;
    }
    if (!marks_spaces) cli_fail("tokenizer.json has byte_fallback, and does not mark spaces as SentencePiece does");
    return prefix;
}

/* SentencePiece joins the pair whose result scores highest, so a token's score is minus its first merge's rank. */
static const float *scores_from_merges(const vocabulary *vocab) {
    size_t count;
    const infer_string *merges = read_merges(vocab, &count);
    float *scores = convert_allocate(vocab->job, vocab->size, sizeof *scores);
    for (size_t id = 0; id < vocab->size; id++) scores[id] = -(float)count;
    for (size_t rank = count; rank-- > 0;) {
        const char *text = merges[rank].data, *space = strchr(text, ' ');
        const int64_t id =
            find_token(vocab, convert_format(vocab->job, "%.*s%s", (int)(space - text), text, space + 1));
        if (id == NO_TOKEN) cli_fail("tokenizer.json: the merge '%s' makes no token", text);
        scores[id] = -(float)rank;
    }
    return scores;
}

static const char *put_sentencepiece(vocabulary *vocab) {
    for (unsigned byte = 0; byte < 256; byte++) {
        const char *text = convert_format(vocab->job, "<0x%02X>", byte);
        const int64_t id = find_token(vocab, text);
        if (id == NO_TOKEN) cli_fail("tokenizer.json has byte_fallback, and lacks the token %s", text);
        vocab->types[id] = TOKEN_BYTE;
    }
    const int64_t unknown = find_token(vocab, json_text(vocab->model, "unk_token", ""));
    if (unknown != NO_TOKEN) vocab->types[unknown] = TOKEN_UNKNOWN;
    put_text(vocab->job, "tokenizer.ggml.model", "llama");
    put_flag(vocab->job, "tokenizer.ggml.add_space_prefix", adds_space_prefix(vocab));
    put_array(vocab->job, "tokenizer.ggml.scores", INFER_VALUE_F32, scores_from_merges(vocab), vocab->size);
    return "default";
}

/* ---- WordPiece ---- */

static const char *put_wordpiece(vocabulary *vocab) {
    enum { LONGEST_WORD = 100 };
    const infer_json *normalizer = json_member(vocab->tokenizer, "normalizer", INFER_JSON_OBJECT);
    const infer_json *pre = json_member(vocab->tokenizer, "pre_tokenizer", INFER_JSON_OBJECT);
    const infer_json *longest = json_member(vocab->model, "max_input_chars_per_word", INFER_JSON_INTEGER);
    const int lowers = json_flag(normalizer, "lowercase", 1);
    if (!has_type(normalizer, "BertNormalizer") || !json_flag(normalizer, "clean_text", 1) ||
        !json_flag(normalizer, "handle_chinese_chars", 1) || json_flag(normalizer, "strip_accents", lowers) != lowers) {
        refuse_step("normalizer", normalizer);
    }
    if (!has_type(pre, "BertPreTokenizer")) refuse_step("pre_tokenizer", pre);
    if (strcmp(json_text(vocab->model, "continuing_subword_prefix", "##"), "##") != 0 ||
        (longest && longest->integer != LONGEST_WORD)) {
        refuse_step("model", vocab->model);
    }
    put_text(vocab->job, "tokenizer.ggml.model", "bert");
    put_flag(vocab->job, "tokenizer.ggml.normalizer.lowercase", lowers);
    return "default";
}

/* GGUF marks the tokens that begin a word, where BERT marks the others. No token can be found by its text after this.
 */
static void mark_word_starts(vocabulary *vocab) {
    for (size_t id = 0; id < vocab->size; id++) {
        if (vocab->types[id] != TOKEN_NORMAL) continue;
        const char *text = vocab->texts[id].data;
        text = strncmp(text, "##", 2) != 0 || !text[2] ? convert_format(vocab->job, WORD_MARK "%s", text) : text + 2;
        vocab->texts[id] = (infer_string){text, strlen(text)};
    }
}

/* ---- Special tokens ---- */

static int is_token(const vocabulary *vocab, int64_t id) {
    return id >= 0 && (uint64_t)id < vocab->size;
}

/* The token that the tokenizer's settings name for a role such as "bos", or else the one that config.json numbers. */
static int64_t special_token(vocabulary *vocab, const char *role) {
    const infer_json *const files[] = {vocab->settings, vocab->special_tokens};
    for (size_t i = 0; i < CLI_COUNT(files); i++) {
        const infer_json *entry = infer_json_get(files[i], convert_format(vocab->job, "%s_token", role));
        const char *text = entry ? json_text(entry, "content", entry->string.data) : NULL;
        const int64_t id = text ? find_token(vocab, text) : NO_TOKEN;
        if (id == NO_TOKEN) continue;
        if (vocab->types[id] == TOKEN_NORMAL || vocab->types[id] == TOKEN_USER_DEFINED)
            vocab->types[id] = TOKEN_CONTROL;
        return id;
    }
    const json_list ids = as_list(infer_json_get(vocab->job->config, convert_format(vocab->job, "%s_token_id", role)));
    const int64_t id = id_of(ids.items);
    return is_token(vocab, id) ? id : NO_TOKEN;
}

static void put_token(const vocabulary *vocab, const char *role, int64_t id) {
    if (id != NO_TOKEN)
        put_u32(vocab->job, convert_format(vocab->job, "tokenizer.ggml.%s_token_id", role), (uint32_t)id);
}

/* A chat model may stop on several tokens. GGUF has room for three. */
static void put_stop_tokens(const vocabulary *vocab, int64_t eos) {
    static const char *const roles[] = {"eos", "eot", "eom"};
    int64_t stops[] = {eos, NO_TOKEN, NO_TOKEN};
    const infer_json *entry =
        infer_json_get(convert_optional_json(vocab->job, "generation_config.json"), "eos_token_id");
    if (!entry) entry = infer_json_get(vocab->job->config, "eos_token_id");
    const json_list ids = as_list(entry);
    for (size_t i = 0; i < ids.count; i++) {
        const int64_t id = id_of(&ids.items[i]);
        if (!is_token(vocab, id)) continue;
        size_t at = 0;
        while (at < CLI_COUNT(stops) && stops[at] != id && stops[at] != NO_TOKEN) at++;
        if (at == CLI_COUNT(stops)) {
            fprintf(stderr, "note: GGUF holds three stop tokens, so token %lld is not marked as one\n", (long long)id);
        } else {
            stops[at] = id;
        }
    }
    for (size_t i = 0; i < CLI_COUNT(stops); i++) put_token(vocab, roles[i], stops[i]);
}

/* If this piece of the post-processor's template is a special token, sets `*id` to it. */
static int adds_token(const vocabulary *vocab, const infer_json *piece, int64_t *id) {
    const char *text = json_text(infer_json_get(piece, "SpecialToken"), "id", NULL);
    if (!text) return 0;
    *id = find_token(vocab, text);
    if (*id == NO_TOKEN) cli_fail("tokenizer.json: the post_processor adds '%s', which is no token", text);
    return 1;
}

static void put_special_tokens(vocabulary *vocab) {
    int64_t bos = special_token(vocab, "bos"), eos = special_token(vocab, "eos");
    int add_bos = json_flag(vocab->settings, "add_bos_token", 0),
        add_eos = json_flag(vocab->settings, "add_eos_token", 0);
    const json_list processors = steps_of(vocab, "post_processor", "processors");
    for (size_t i = 0; i < processors.count; i++) {
        const infer_json *step = &processors.items[i], *pieces = json_member(step, "single", INFER_JSON_ARRAY);
        if (has_type(step, "ByteLevel")) continue;
        if (!has_type(step, "TemplateProcessing") || !pieces || !pieces->count) refuse_step("post_processor", step);
        add_bos = adds_token(vocab, &pieces->items[0], &bos);
        add_eos = adds_token(vocab, &pieces->items[pieces->count - 1], &eos);
        if (pieces->count != (size_t)add_bos + 1 + (size_t)add_eos) refuse_step("post_processor", step);
    }
    if (vocab->is_wordpiece) {
        if (!add_bos || !add_eos) cli_fail("tokenizer.json: the post_processor must put a token at each end");
        put_token(vocab, "seperator" /* sic */, eos);
    }
    put_token(vocab, "bos", bos);
    put_stop_tokens(vocab, eos);
    put_token(vocab, "unknown", special_token(vocab, "unk"));
    put_token(vocab, "padding", special_token(vocab, "pad"));
    put_flag(vocab->job, "tokenizer.ggml.add_bos_token", add_bos && bos != NO_TOKEN);
    put_flag(vocab->job, "tokenizer.ggml.add_eos_token", add_eos && eos != NO_TOKEN);
}

/* ---- Chat templates ---- */

/* Without the byte order mark and carriage returns that an editor on Windows adds. */
static const char *read_template_file(conversion *job, const char *name) {
    size_t size;
    char *saved = cli_read_file(convert_path(job, name), &size), *text = convert_allocate(job, size + 1, 1);
    if (strlen(saved) != size) cli_fail("%s is not UTF-8 text", convert_path(job, name));
    char *out = text;
    for (const char *c = saved + cli_mark_size(saved); *c; c++) {
        if (c[0] != '\r' || c[1] != '\n') *out++ = *c;
    }
    free(saved);
    return text;
}

static void put_chat_templates(conversion *job, const infer_json *settings) {
    const char *const key = "tokenizer.chat_template";
    const infer_json *entry = infer_json_get(settings, "chat_template");
    if (convert_has_file(job, "chat_template.jinja")) {
        put_text(job, key, read_template_file(job, "chat_template.jinja"));
    } else if (entry && entry->type == INFER_JSON_ARRAY) {
        for (size_t i = 0; i < entry->count; i++) {
            const char *name = json_text(&entry->items[i], "name", "default");
            put_text(job, strcmp(name, "default") ? convert_format(job, "%s.%s", key, name) : key,
                     json_text(&entry->items[i], "template", ""));
        }
    } else if (json_member(settings, "chat_template", INFER_JSON_STRING)) {
        put_text(job, key, json_text(settings, "chat_template", ""));
    }
}

void convert_tokenizer(conversion *job) {
    vocabulary vocab = {.job = job, .tokenizer = convert_json(job, "tokenizer.json"), .size = job->model.vocabulary};
    vocab.settings = convert_optional_json(job, "tokenizer_config.json");
    vocab.special_tokens = convert_optional_json(job, "special_tokens_map.json");
    vocab.model = json_member(vocab.tokenizer, "model", INFER_JSON_OBJECT);
    vocab.is_wordpiece = job->model.layout == LAYOUT_BERT;
    const char *type = vocab.is_wordpiece ? "WordPiece" : "BPE";
    if (strcmp(json_text(vocab.model, "type", type), type) != 0 || *json_text(vocab.model, "end_of_word_suffix", "") ||
        (!vocab.is_wordpiece && *json_text(vocab.model, "continuing_subword_prefix", ""))) {
        refuse_step("model", vocab.model);
    }
    read_tokens(&vocab);
    const char *pre = vocab.is_wordpiece                           ? put_wordpiece(&vocab)
                      : json_flag(vocab.model, "byte_fallback", 0) ? put_sentencepiece(&vocab)
                                                                   : put_byte_level(&vocab);
    if (json_flag(vocab.model, "ignore_merges", 0) && strcmp(pre, "llama-bpe") != 0) {
        cli_fail("tokenizer.json: ignore_merges is supported only with Llama 3's pre_tokenizer");
    }
    put_text(job, "tokenizer.ggml.pre", pre);
    put_array(job, "tokenizer.ggml.tokens", INFER_VALUE_STRING, vocab.texts, vocab.size);
    put_array(job, "tokenizer.ggml.token_type", INFER_VALUE_I32, vocab.types, vocab.size);
    put_special_tokens(&vocab);
    if (vocab.is_wordpiece) mark_word_starts(&vocab);
    put_chat_templates(job, vocab.settings);
}
