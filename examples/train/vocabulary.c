/* Learns a vocabulary by byte-pair encoding: the commonest two neighbours become one token, again and again. */
#include "train.h"

enum { MAX_WORD = 32, WORD_SLOTS = 1 << 18, MAX_WORDS = WORD_SLOTS / 2 };

static const char *const control_names[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};

/* Each distinct word once, end to end. */
typedef struct symbol {
    int token;
    uint32_t pairs; /* how often the text has this and the next together: the word's count, or 0 at its end */
} symbol;

static int is_letter(char c) {
    return (c & 0x80) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

static size_t control_length(const char *at) {
    for (int i = 0; *at == '<' && i < FIRST_MERGE - END_OF_TEXT; i++)
        if (!strncmp(at, control_names[i], strlen(control_names[i]))) return strlen(control_names[i]);
    return 0;
}

static int is_punctuation(const char *at) {
    return *at > ' ' && !is_letter(*at) && (*at < '0' || *at > '9') && !control_length(at);
}

/* Letters or punctuation, after at most one space. This is near enough to how the tokenizer will cut the text. */
static size_t word_length(const char *word) {
    size_t length = *word == ' ';
    const int of_letters = is_letter(word[length]);
    while (length < MAX_WORD && (of_letters ? is_letter(word[length]) : is_punctuation(word + length))) length++;
    return length ? length : 1;
}

/* Returns the number of symbols. Words that first appear after MAX_WORDS others are rare, and are left out. */
static size_t count_words(const char *text, symbol *symbols) {
    struct word {
        const char *text;
        uint32_t length, count;
    } *table = allocate(WORD_SLOTS, sizeof *table);
    for (size_t length, distinct = 0; *text; text += length) {
        length = control_length(text);
        if (length) continue;
        length = word_length(text);
        size_t slot = hash_bytes(1, text, length) % WORD_SLOTS;
        while (table[slot].count && (table[slot].length != length || memcmp(table[slot].text, text, length) != 0))
            slot = (slot + 1) % WORD_SLOTS;
        if (table[slot].count || distinct++ < MAX_WORDS)
            table[slot] = (struct word){text, (uint32_t)length, table[slot].count + 1};
    }
    size_t count = 0;
    for (const struct word *word = table; word < table + WORD_SLOTS; word++)
        for (size_t i = 0; i < word->length; i++)
            symbols[count++] = (symbol){(unsigned char)word->text[i], i + 1 < word->length ? word->count : 0};
    free(table);
    return count;
}

/* Returns left * size + right, or -1 if no pair comes twice. `totals` has size * size zeros, and is left so. */
static int commonest_pair(const symbol *symbols, size_t count, uint32_t *totals, int size) {
    int best = -1;
    uint32_t most = 1;
    for (size_t i = 0; i + 1 < count; i++) {
        const int pair = symbols[i].token * size + symbols[i + 1].token;
        totals[pair] += symbols[i].pairs;
        if (totals[pair] <= most) continue;
        most = totals[pair];
        best = pair;
    }
    for (size_t i = 0; i + 1 < count; i++) totals[symbols[i].token * size + symbols[i + 1].token] = 0;
    return best;
}

static size_t merge_pair(symbol *symbols, size_t count, int left, int right, int merged) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const int is_pair = symbols[i].pairs && symbols[i].token == left && symbols[i + 1].token == right;
        symbols[kept++] = is_pair ? (symbol){merged, symbols[++i].pairs} : symbols[i];
    }
    return kept;
}

static infer_string spelled(const char *first, const char *between, const char *second) {
    char *start = joined(first, between), *all = joined(start, second);
    free(start);
    return (infer_string){all, strlen(all)};
}

static void add_token(vocabulary *words, const char *first, const char *second, infer_token_kind kind) {
    words->names[words->size] = spelled(first, "", second);
    words->kinds[words->size++] = kind;
}

/* GGUF follows GPT-2: a printable byte is that Latin-1 character, and the others count up from U+0100. */
static void add_bytes(vocabulary *words) {
    for (int byte = 0, spare = 0x100; byte < 256; byte++) {
        const int code = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad) ? byte : spare++;
        const char ascii[] = {(char)code, 0}, utf8[] = {(char)(0xc0 | code >> 6), (char)(0x80 | (code & 0x3f)), 0};
        add_token(words, code < 0x80 ? ascii : utf8, "", INFER_TOKEN_NORMAL);
    }
}

vocabulary vocabulary_learn(const char *text, int size) {
    vocabulary words = {0, 0, allocate(size, sizeof(infer_string)), allocate(size, sizeof(infer_string)),
                        allocate(size, sizeof(int32_t))};
    add_bytes(&words);
    while (words.size < FIRST_MERGE)
        add_token(&words, control_names[words.size - END_OF_TEXT], "", INFER_TOKEN_CONTROL);

    symbol *symbols = allocate((size_t)MAX_WORDS * MAX_WORD, sizeof *symbols);
    uint32_t *totals = allocate((size_t)size * size, sizeof *totals);
    size_t count = count_words(text, symbols);
    for (int pair; words.size < size && (pair = commonest_pair(symbols, count, totals, size)) >= 0;) {
        const char *left = words.names[pair / size].data, *right = words.names[pair % size].data;
        count = merge_pair(symbols, count, pair / size, pair % size, words.size);
        words.merges[words.merge_count++] = spelled(left, " ", right);
        add_token(&words, left, right, INFER_TOKEN_NORMAL);
    }
    for (char name[32]; words.size < size;) { /* a short text runs out of pairs */
        snprintf(name, sizeof name, "<|unused%d|>", words.size);
        add_token(&words, name, "", INFER_TOKEN_UNUSED);
    }
    free(symbols);
    free(totals);
    return words;
}

void vocabulary_free(vocabulary *words) {
    for (int i = 0; i < words->size; i++) {
        free((void *)words->names[i].data);
        free((void *)words->merges[i].data);
    }
    free(words->names);
    free(words->merges);
    free(words->kinds);
}
