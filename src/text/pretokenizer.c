/* Pre-tokenizers: the rules that cut text into words before byte-level BPE. Models state them as regular expressions;
 * here each is a function, with its expression above it. In those, L, M, N, P and S are Unicode's letters, marks,
 * numbers, punctuation and symbols. */

/* Returns the end of the match that starts at `at`, or `at` if there is none. `at` is before `end`. */
typedef const char *(*infer__pattern)(const char *at, const char *end);

/* ---- Parts that patterns share ---- */

/* 's|'t|'re|'ve|'m|'ll|'d */
static const char *infer__match_contraction(const char *at, const char *end, int any_case) {
    if (end - at < 2 || *at != '\'') return at;
    const int case_bit = any_case ? 'a' - 'A' : 0;
    const int first = at[1] | case_bit, second = end - at > 2 ? at[2] | case_bit : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return at + 2;
    if ((first == 'r' || first == 'v') && second == 'e') return at + 3;
    return first == 'l' && second == 'l' ? at + 3 : at;
}

/* [prefix]?[body]+ */
static const char *infer__match_run(const char *at, const char *end, unsigned prefix, unsigned body) {
    const char *start = infer__skip_some(at, end, prefix & ~body, 1);
    const char *stop = infer__skip_all(start, end, body);
    return stop > start ? stop : at;
}

/* " ?[body]+[trailers]*" */
static const char *infer__match_spaced_run(const char *at, const char *end, unsigned body, const char *trailers) {
    const char *start = at + (*at == ' ');
    const char *stop = infer__skip_all(start, end, body);
    if (stop == start) return at;
    while (stop < end && *stop && strchr(trailers, *stop)) stop++;
    return stop;
}

/* \s+(?!\S)|\s+, after \s*[\r\n]+ if `ends_at_newline`. The last space is left for the word that follows. */
static const char *infer__match_spaces(const char *at, const char *end, int ends_at_newline) {
    const char *stop = at, *last = at, *after_newline = NULL;
    for (;;) {
        const infer__character character = infer__character_at(stop, end);
        if (!(character.class_bit & INFER__CLASS_SPACE)) break;
        last = stop;
        stop = character.next;
        if (character.class_bit == INFER__CLASS_NEWLINE) after_newline = stop;
    }
    if (ends_at_newline && after_newline) return after_newline;
    return stop == end || last == at ? stop : last;
}

/* [^\r\nLN] */
#define INFER__WORD_PREFIX (~(unsigned)(INFER__CLASS_NEWLINE | INFER__CLASS_LETTER | INFER__CLASS_NUMBER))
/* [^\sLN] */
#define INFER__SIGNS (~(unsigned)(INFER__CLASS_SPACE | INFER__CLASS_LETTER | INFER__CLASS_NUMBER))

/* N{1,digits}| ?[signs]+[trailers]*|\s*[\r\n]+|\s+(?!\S)|\s+ */
static const char *infer__match_non_word(const char *at, const char *end, size_t digits, unsigned signs,
                                         const char *trailers) {
    const char *stop = infer__skip_some(at, end, INFER__CLASS_NUMBER, digits);
    if (stop == at) stop = infer__match_spaced_run(at, end, signs, trailers);
    return stop > at ? stop : infer__match_spaces(at, end, 1);
}

/* (?i:contraction)|[^\r\nLN]?[letters]+|non-word */
static const char *infer__match_gpt4_style(const char *at, const char *end, unsigned letters, size_t digits) {
    const char *stop = infer__match_contraction(at, end, 1);
    if (stop == at) stop = infer__match_run(at, end, INFER__WORD_PREFIX, letters);
    return stop > at ? stop : infer__match_non_word(at, end, digits, INFER__SIGNS & ~letters, "\r\n");
}

static const char *infer__match_han(const char *at, const char *end) {
    static const infer__character_range han[] = {{0x2e80, 0x2fd5}, {0x3005, 0x3005}, {0x3007, 0x3007},
                                                 {0x3021, 0x3029}, {0x3038, 0x303b}, {0x3400, 0x4dbf},
                                                 {0x4e00, 0x9fff}, {0xf900, 0xfad9}, {0x20000, 0x323af}};
    return infer__skip_ranges(at, end, han, INFER__COUNT(han));
}

static infer__character infer__word_character_at(const char *at, const char *end, int without_han) {
    infer__character character = infer__character_at(at, end);
    if (without_han && infer__match_han(at, character.next) > at) character.class_bit = 0;
    return character;
}

/* [^\r\nLN]?[upper]*[lower]+|[^\r\nLN]?[upper]+[lower]*, where caseless letters and marks count as both. */
static const char *infer__match_cased_word(const char *at, const char *end, int without_han) {
    const unsigned both = INFER__CLASS_CASELESS | INFER__CLASS_MARK;
    const char *start = infer__skip_some(at, end, INFER__WORD_PREFIX & ~both, 1);
    const char *stop = start, *after_lower = NULL;
    unsigned letters = INFER__CLASS_UPPER | INFER__CLASS_LOWER | both;
    for (;;) {
        const infer__character character = infer__word_character_at(stop, end, without_han);
        if (!(character.class_bit & letters)) break;
        stop = character.next;
        if (character.class_bit == INFER__CLASS_LOWER) letters = INFER__CLASS_LOWER | both;
        if (character.class_bit != INFER__CLASS_UPPER) after_lower = stop;
    }
    if (after_lower) return after_lower;
    return stop > start ? stop : at;
}

/* ---- Patterns ---- */

/* contraction| ?L+| ?N+| ?[^\sLN]+|\s+(?!\S)|\s+ */
static const char *infer__match_gpt2(const char *at, const char *end) {
    const char *stop = infer__match_contraction(at, end, 0);
    if (stop == at) stop = infer__match_spaced_run(at, end, INFER__CLASS_LETTER, "");
    if (stop == at) stop = infer__match_spaced_run(at, end, INFER__CLASS_NUMBER, "");
    if (stop == at) stop = infer__match_spaced_run(at, end, INFER__SIGNS, "");
    return stop > at ? stop : infer__match_spaces(at, end, 0);
}

static const char *infer__match_llama3(const char *at, const char *end) {
    return infer__match_gpt4_style(at, end, INFER__CLASS_LETTER, 3);
}

static const char *infer__match_qwen2(const char *at, const char *end) {
    return infer__match_gpt4_style(at, end, INFER__CLASS_LETTER, 1);
}

static const char *infer__match_qwen35(const char *at, const char *end) {
    return infer__match_gpt4_style(at, end, INFER__CLASS_LETTER | INFER__CLASS_MARK, 1);
}

/* cased-word(?i:contraction)?|non-word */
static const char *infer__match_gpt4o(const char *at, const char *end) {
    const char *stop = infer__match_cased_word(at, end, 0);
    if (stop > at) return infer__match_contraction(stop, end, 1);
    return infer__match_non_word(at, end, 3, INFER__SIGNS, "\r\n/");
}

/* Han+|cased-word-without-Han(?i:contraction)?|non-word */
static const char *infer__match_kimi(const char *at, const char *end) {
    const char *stop = infer__match_han(at, end);
    if (stop > at) return stop;
    stop = infer__match_cased_word(at, end, 1);
    if (stop > at) return infer__match_contraction(stop, end, 1);
    return infer__match_non_word(at, end, 3, INFER__SIGNS, "\r\n");
}

/* cased-word|non-word */
static const char *infer__match_tekken(const char *at, const char *end) {
    const char *stop = infer__match_cased_word(at, end, 0);
    return stop > at ? stop : infer__match_non_word(at, end, 1, INFER__SIGNS, "\r\n/");
}

/* [ASCII's P and S][A-Za-z]+|[^\r\nLPS]?[LM]+| ?[PS]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+ */
static const char *infer__match_deepseek3(const char *at, const char *end) {
    static const infer__character_range ascii_letters[] = {{'A', 'Z'}, {'a', 'z'}};
    const unsigned signs = INFER__CLASS_PUNCTUATION | INFER__CLASS_SYMBOL;
    const infer__character first = infer__character_at(at, end);
    if (first.code_point < 0x80 && (first.class_bit & signs)) {
        const char *stop = infer__skip_ranges(first.next, end, ascii_letters, INFER__COUNT(ascii_letters));
        if (stop > first.next) return stop;
    }
    const char *stop =
        infer__match_run(at, end, ~(INFER__CLASS_NEWLINE | signs), INFER__CLASS_LETTER | INFER__CLASS_MARK);
    if (stop == at) stop = infer__match_spaced_run(at, end, signs, "\r\n");
    return stop > at ? stop : infer__match_spaces(at, end, 1);
}

/* N */
static const char *infer__match_digit(const char *at, const char *end) {
    return infer__skip_some(at, end, INFER__CLASS_NUMBER, 1);
}

/* N{1,3} */
static const char *infer__match_three_digits(const char *at, const char *end) {
    return infer__skip_some(at, end, INFER__CLASS_NUMBER, 3);
}

/* [\r\n] */
static const char *infer__match_newline(const char *at, const char *end) {
    return infer__skip_some(at, end, INFER__CLASS_NEWLINE, 1);
}

/* \s?L+ */
static const char *infer__match_letters(const char *at, const char *end) {
    return infer__match_run(at, end, INFER__CLASS_SPACE, INFER__CLASS_LETTER);
}

/* \s?P+ */
static const char *infer__match_punctuation(const char *at, const char *end) {
    return infer__match_run(at, end, INFER__CLASS_SPACE, INFER__CLASS_PUNCTUATION);
}

static const char *infer__match_han_and_kana(const char *at, const char *end) {
    static const infer__character_range ranges[] = {{0x3040, 0x30ff}, {0x4e00, 0x9fa5}};
    return infer__skip_ranges(at, end, ranges, INFER__COUNT(ranges));
}

static const char *infer__match_asian_scripts(const char *at, const char *end) {
    static const infer__character_range ranges[] = {{0x0800, 0x9fa5}, {0xac00, 0xd7ff}};
    return infer__skip_ranges(at, end, ranges, INFER__COUNT(ranges));
}

/* \s?[ranges]+ */
static const char *infer__match_spaced_ranges(const char *at, const char *end, const infer__character_range *ranges,
                                              size_t count) {
    const char *start = infer__skip_some(at, end, INFER__CLASS_SPACE, 1);
    const char *stop = infer__skip_ranges(start, end, ranges, count);
    return stop > start || start == at ? stop : infer__skip_ranges(at, start, ranges, count);
}

/* DeepSeek's list of the letters that have case. */
static const char *infer__match_listed_letters(const char *at, const char *end) {
    static const infer__character_range ranges[] = {
        {0x41, 0x5a},       {0x61, 0x7a},       {0xb5, 0xb5},       {0xc0, 0xd6},       {0xd8, 0xf6},
        {0xf8, 0x1ba},      {0x1bc, 0x1bf},     {0x1c4, 0x293},     {0x295, 0x2af},     {0x370, 0x373},
        {0x376, 0x377},     {0x37b, 0x37d},     {0x37f, 0x37f},     {0x386, 0x386},     {0x388, 0x38a},
        {0x38c, 0x38c},     {0x38e, 0x3a1},     {0x3a3, 0x3f5},     {0x3f7, 0x481},     {0x48a, 0x52f},
        {0x531, 0x556},     {0x10a0, 0x10c5},   {0x13a0, 0x13f5},   {0x13f8, 0x13fd},   {0x1c90, 0x1cba},
        {0x1cbd, 0x1cbf},   {0x1d00, 0x1d2b},   {0x1d6b, 0x1d77},   {0x1d79, 0x1d9a},   {0x1e00, 0x1f15},
        {0x1f18, 0x1f1d},   {0x1f20, 0x1f45},   {0x1f48, 0x1f4d},   {0x1f50, 0x1f57},   {0x1f59, 0x1f59},
        {0x1f5b, 0x1f5b},   {0x1f5d, 0x1f5d},   {0x1f5f, 0x1f7d},   {0x1f80, 0x1fb4},   {0x1fb6, 0x1fbc},
        {0x1fbe, 0x1fbe},   {0x1fc2, 0x1fc4},   {0x1fc6, 0x1fcc},   {0x1fd0, 0x1fd3},   {0x1fd6, 0x1fdb},
        {0x1fe0, 0x1fec},   {0x1ff2, 0x1ff4},   {0x1ff6, 0x1ffc},   {0x2102, 0x2102},   {0x2107, 0x2107},
        {0x210a, 0x2113},   {0x2115, 0x2115},   {0x2119, 0x211d},   {0x2124, 0x2124},   {0x2126, 0x2126},
        {0x2128, 0x2128},   {0x212a, 0x212d},   {0x212f, 0x2134},   {0x2139, 0x2139},   {0x213c, 0x213f},
        {0x2145, 0x2149},   {0x214e, 0x214e},   {0x2183, 0x2184},   {0x2c00, 0x2c7b},   {0x2c7e, 0x2ce4},
        {0x2ceb, 0x2cee},   {0x2cf2, 0x2cf3},   {0xa640, 0xa66d},   {0xa680, 0xa69b},   {0xa722, 0xa76f},
        {0xa771, 0xa787},   {0xa78b, 0xa78e},   {0xab70, 0xabbf},   {0xfb00, 0xfb06},   {0xfb13, 0xfb17},
        {0xff21, 0xff3a},   {0xff41, 0xff5a},   {0x10400, 0x1044f}, {0x104b0, 0x104d3}, {0x104d8, 0x104fb},
        {0x10c80, 0x10cb2}, {0x10cc0, 0x10cf2}, {0x118a0, 0x118df}, {0x1e900, 0x1e943}};
    return infer__match_spaced_ranges(at, end, ranges, INFER__COUNT(ranges));
}

static const char *infer__match_listed_signs(const char *at, const char *end) {
    static const infer__character_range ranges[] = {{'!', '/'},       {':', '~'},       {0x2018, 0x201f},
                                                    {0x3000, 0x3002}, {0xff01, 0xff0f}, {0xff1a, 0xff5e}};
    return infer__match_spaced_ranges(at, end, ranges, INFER__COUNT(ranges));
}

/* Cuts as \s+$ does, in linear time: by matching all that comes before those spaces. */
static const char *infer__match_trimmed(const char *at, const char *end) {
    for (const char *stop = at;;) {
        const char *next = infer__skip_all(stop, end, INFER__CLASS_SPACE);
        if (next == end) return stop > at ? stop : end;
        stop = infer__character_at(next, end).next;
    }
}

/* N+ */
static const char *infer__match_number(const char *at, const char *end) {
    return infer__skip_all(at, end, INFER__CLASS_NUMBER);
}

/* ---- The table ---- */

enum { INFER__MAX_PATTERNS = 6 };

enum {
    INFER__WHOLE_WORDS = 1, /* a word that is a token is taken as it is, whatever the merges would make of it */
    INFER__ADDS_BOS = 2     /* unless the file says otherwise */
};

typedef struct infer__pretokenizer {
    const char *names; /* values of tokenizer.ggml.pre, with a space between them */
    unsigned flags;
    /* Each cuts what the one before it left: its matches, and the stretches between them. */
    infer__pattern patterns[INFER__MAX_PATTERNS];
} infer__pretokenizer;

static const infer__pretokenizer infer__pretokenizers[] = {
    {"gpt-2 phi-2 mpt olmo jais gigachat a.x-4.0 mellum exaone4 trillion granite-docling", 0, {infer__match_gpt2}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b", 0, {infer__match_digit, infer__match_gpt2}},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2",
     INFER__WHOLE_WORDS | INFER__ADDS_BOS,
     {infer__match_llama3}},
    {"dbrx smaug-bpe chatglm-bpe", 0, {infer__match_llama3}},
    {"glm4", INFER__WHOLE_WORDS, {infer__match_llama3}},
    {"qwen2 deepseek-r1-qwen stablelm2 megrez hunyuan kormo solar-open grok-2", 0, {infer__match_qwen2}},
    {"qwen35", 0, {infer__match_qwen35}},
    {"gpt-4o llama4 minimax-m2", 0, {infer__match_gpt4o}},
    {"kimi-k2", 0, {infer__match_kimi}},
    {"tekken pixtral", INFER__WHOLE_WORDS | INFER__ADDS_BOS, {infer__match_tekken}},
    {"deepseek-v3 hunyuan-dense", 0, {infer__match_three_digits, infer__match_han_and_kana, infer__match_deepseek3}},
    {"deepseek-coder",
     0,
     {infer__match_newline, infer__match_letters, infer__match_punctuation, infer__match_asian_scripts,
      infer__match_digit}},
    {"deepseek-llm",
     0,
     {infer__match_newline, infer__match_listed_letters, infer__match_listed_signs, infer__match_trimmed,
      infer__match_asian_scripts, infer__match_number}},
};

/* NULL if the name is unknown. */
static const infer__pretokenizer *infer__find_pretokenizer(const char *name) {
    const size_t size = strlen(name);
    for (size_t i = 0; i < INFER__COUNT(infer__pretokenizers); i++) {
        for (const char *known = infer__pretokenizers[i].names; *known;) {
            const size_t known_size = strcspn(known, " ");
            if (known_size == size && !memcmp(known, name, size)) return &infer__pretokenizers[i];
            known += known_size + (known[known_size] == ' ');
        }
    }
    return NULL;
}

/* Walks through a text's words. Level 0 is the text, and level i + 1 is the piece that pattern i last cut. */
typedef struct infer__splitter {
    const infer__pretokenizer *pretokenizer;
    const char *at;
    const char *ends[INFER__MAX_PATTERNS + 1];
    size_t level;
} infer__splitter;

static void infer__splitter_start(infer__splitter *splitter, const infer__pretokenizer *pretokenizer, const char *text,
                                  const char *end) {
    INFER__ZERO(*splitter);
    splitter->pretokenizer = pretokenizer;
    splitter->at = text;
    splitter->ends[0] = end;
}

/* The end of the match at `at`, or else of the stretch before the next match. */
static const char *infer__cut_piece(infer__pattern pattern, const char *at, const char *end) {
    const char *stop = pattern(at, end);
    if (stop > at) return stop;
    do {
        stop = infer__character_at(stop, end).next;
    } while (stop < end && pattern(stop, end) == stop);
    return stop;
}

/* Moves `splitter->at`, which is before the text's end, past one word. */
static void infer__splitter_advance(infer__splitter *splitter) {
    const infer__pattern *patterns = splitter->pretokenizer->patterns;
    size_t level = splitter->level;
    while (splitter->ends[level] == splitter->at) level--;
    for (; level < INFER__MAX_PATTERNS && patterns[level]; level++) {
        splitter->ends[level + 1] = infer__cut_piece(patterns[level], splitter->at, splitter->ends[level]);
    }
    splitter->at = splitter->ends[level];
    splitter->level = level;
}
