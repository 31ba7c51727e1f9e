/* Grammars, schemas and the matcher. tests/peer/schemas.py checks schemas against other validators. */
#define _POSIX_C_SOURCE 200809L /* NOLINT: for popen */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"
#include "counted_host.h"
#include "tiny_vocabulary.h"

static infer__matcher *new_matcher(const infer_constraint *constraint, const infer__token_trie *trie,
                                   const infer_host *host, infer_error *err) {
    infer__matcher *matcher = infer__matcher_open(constraint, trie->tokenizer, host, err);
    infer__matcher_use_trie(matcher, trie);
    return matcher;
}

static infer_error err;
static char buffer[1 << 20];

/* In these tests a schema is written with ' for ", and a grammar is what has a "::=". */
static const char *with_quotes(const char *text) {
    static char copy[1 << 12];
    snprintf(copy, sizeof copy, "%s", text);
    for (char *at = strchr(copy, '\''); at; at = strchr(at, '\'')) *at = '"';
    return copy;
}

static infer_constraint *compile_with(const char *source, const infer_host *host) {
    if (strstr(source, "::=")) return infer_constraint_from_grammar(source, strlen(source), host, &err);
    return infer_constraint_from_schema(with_quotes(source), strlen(source), host, &err);
}

static int matches(const infer_constraint *constraint, const char *text) {
    return infer_constraint_check(constraint, NULL, text, strlen(text), &err);
}

/* Each text starts with + if it must match and - if it must not, and ends with a backtick. */
static void check_texts(const char *source, const char *texts) {
    infer_constraint *constraint = compile_with(source, NULL);
    if (!CHECK(constraint)) printf("    %s: %s\n", source, err.message);
    for (const char *at = with_quotes(texts); constraint && *at; at = strchr(at, '`') + 1) {
        const int size = (int)strcspn(at + 1, "`");
        const int found = infer_constraint_check(constraint, NULL, at + 1, (size_t)size, &err);
        if (!CHECK(found == (*at == '+'))) printf("    %s: %.*s\n", source, size + 1, at);
    }
    infer_constraint_free(constraint);
}

static void check_refusal(const char *source, const char *message) {
    infer_constraint *constraint = compile_with(source, NULL);
    if (!CHECK(!constraint && strstr(err.message, message))) printf("    %.70s: %s\n", source, err.message);
    infer_constraint_free(constraint);
}

static char *repeated(char *out, const char *piece, size_t count) {
    while (count--) out += sprintf(out, "%s", piece);
    return out;
}

static void grammar_syntax(void) {
    check_texts("root ::= \"a\" | \"b\" x? # a comment\nx ::= [0-9x-]+", "+a`+b`+b9-x`-`-ab`-by`");
    check_texts("root ::= \"a\"{2} \"b\"{1,} \"c\"{ 0 , 2 }", "+aab`+aabbbcc`-ab`-aabccc`");
    check_texts("root ::= \"\\x41\\u00e9\\U0001F600\\t\\\"\" [\\]\\\\]", "+Aé😀\t']`-Aé😀\t'`");
    check_texts("root ::= [^a-zé] .", "+Aé`+😀\n`-éa`-A`-A\xff`-A\xed\xa0\x80`-A\xc0\x80`-A\xc3`");
    check_texts("root ::=\n  ( \"a\" # one\n  \"b\" ) |\n  \"c\"\n  | e\ne ::= | \"d\"", "+ab`+c`+`+d`-a`");
    check_texts("\xef\xbb\xbf# saved on Windows\r\nroot ::= a |\r\n a a\r\n\r\na ::= \"x\"", "+x`+xx`-xxx`");
}

static void grammar_errors_give_the_place(void) {
    check_refusal("root ::= a\r\na ::= \"é\" missing", "line 2, column 11: rule 'missing' is not defined");
    check_refusal("root ::= \"a\" \"b", "line 1, column 14: this is never closed");
    check_refusal("root ::= \"\\q\"", "column 12: unknown escape");
    check_refusal("root ::= \"a\"{3,2}", "wrong order");
    check_refusal("root ::= \"a\" )", "column 14: expected an element");
    check_refusal("start ::= \"a\"", "no rule named 'root'");
    check_refusal("root ::= \"a\" root", "no text can finish 'root'");
}

static void hostile_grammars(void) {
    repeated(repeated(repeated(repeated(buffer, "root ::= ", 1), "(", 60000), "\"a\"", 1), ")", 60000);
    check_refusal(buffer, "nested more than 256 deep");
    check_refusal("root ::= sum\nsum ::= \"\"  \"-\"? sum \"+1\" | \"1\"", "rule 'sum' is left-recursive");
    check_texts("root ::= (\"a\"* | \"\")* (\"b\"?){5000} \"c\"", "+c`+aabbc`-ba`");

    /* Each parenthesis doubles the ways to parse what follows. */
    infer_constraint *constraint =
        compile_with("root ::= t \"+\" root | t \"-\" root | t\nt ::= \"(\" root \")\" | \"1\"", NULL);
    repeated(repeated(repeated(buffer, "(", 30000), "1+1", 1), ")", 30000);
    CHECK(matches(constraint, buffer));
    infer_constraint_free(constraint);

    char *out = repeated(buffer, "root ::= r0\nr20000 ::= \"a\"\n", 1);
    for (int i = 0; i < 20000; i++) out += sprintf(out, "r%d ::= r%d | \"b\" r%d\n", i, i + 1, i + 1);
    check_texts(buffer, "+a`+bba`-b`");

    /* Too many parses are an error, and not an endless wait. */
    out = repeated(buffer, "root ::= r0\nr20000 ::= \"a\"\n", 1);
    for (int i = 0; i < 20000; i++) out += sprintf(out, "r%d ::= r%d \"b\" | r%d\n", i, i + 1, i + 1);
    constraint = compile_with(buffer, NULL);
    CHECK(constraint && !matches(constraint, "abb") && strstr(err.message, "too ambiguous"));
    infer_constraint_free(constraint);
}

static void objects(void) {
    check_texts("{'type':'object','properties':{}}", "+{}`+{'a':[1,{}]}`-[]`-{'a':1,}`");
    check_texts("{'properties':{'a':{'type':'null'},'é':{}},'required':['é'],'additionalProperties':false}",
                "+{'é':1}`+{'a':null,'\\u00E9':1}`+{'é':1,'a':null}`-{'a':null}`-{'é':1,'é':1}`-{'é':1,'b':1}`");
    check_texts("{'properties':{'a':{'type':'null'}}}", "+{'ab':1,'':2}`-{'a':1}`-{'\\u0061':1}`-{'a':null,'a':1}`");
    check_texts("{'required':['a'],'maxProperties':2}", "+{'a':1,'b':1}`-{'b':1,'a':1}`-{'a':1,'b':1,'c':1}`");
    check_texts("{'type':'object','properties':{'next':{'$ref':'#'}},'additionalProperties':false}",
                "+{'next':{'next':{}}}`-{'next':1}`");
    check_texts("{'oneOf':[{'required':['a']},{'required':['b']}]}", "+{'a':1}`+{'b':1}`-{'a':1,'b':1}`-{}`-1`");
    check_texts("{'properties':{'a':{}},'required':['a']}",
                "+{'a':1,'b':1,'c':1,'d':1}`-{'a':1,'b':1,'c':1,'d':1,'e':1}`");
    check_texts("{'properties':{'a':{}},'additionalProperties':true}", "+{'a':1,'b':1,'c':1,'d':1,'e':1}`");
}

static void arrays(void) {
    check_texts("{'prefixItems':[{'const':1}],'items':{'type':'null'},'minItems':2,'maxItems':3}",
                "+[1,null]`+[1,null,null]`-[1]`-[null,null]`-[1,null,null,null]`");
    check_texts(
        "{'items':{'type':'string'},'uniqueItems':true}",
        "+[]`+['a','ab','','[']`-['a','b','a']`-['\\u0061', 'a']`-['[\\'','\\\\','[\\'']`+['\\\\','\\'']`-[1]`");
    check_texts("{'items':{'items':{'type':'string','minLength':1},'uniqueItems':true,'minItems':1,'maxItems':2}}",
                "+[['a'],['a','b']]`-[['a'],['b','b']]`-[[]]`-[['']]`-[['a','b','c']]`");
    check_texts("{'items':{'enum':['a','b']},'uniqueItems':true}", "+[]`+['b','a']`-['a','a']`");
    check_texts("{'maxItems':0}", "+[ ]`-[1]`");
    check_texts("{}", "+ [\r\n\t1 ,\n\n  2\n]\r\n`-[1,        2]`-[\n\n\n]`-1\n\n`");
}

static void strings(void) {
    check_texts("{'minLength':2,'maxLength':2}", "+'é😀'`+'\\n\\ud83d\\ude00'`-'a'`-'abc'`-'a\\ud83d'`-'a\n'`");
    check_texts("{'pattern':'b+$|^x'}", "+'abb'`+'xa'`-'ba'`-'ax'`");
    check_texts("{'pattern':'^(?=.*\\\\d)(?!.*--)[\\\\w-]+$','maxLength':4}", "+'a-1'`-'ab'`-'1--'`-'12345'`");
    check_texts("{'pattern':'^\\\\p{Lu}\\\\p{L}*$'}", "+'Hé'`+'Жук'`-'hé'`-'H1'`");
    check_texts("{'format':'date'}", "+'2000-02-29'`+'2024-02-29'`-'1900-02-29'`-'2023-04-31'`");
    check_texts("{'format':'ipv6'}",
                "+'::'`+'fe80::1'`+'1:2:3:4:5:6:7:8'`+'::ffff:1.2.3.4'`-'1::2::3'`-'1:2:3:4::5:6:7:8'`");

    infer_constraint *constraint = compile_with("{'type':'string','maxLength':5000}", NULL);
    REQUIRE(constraint);
    CHECK(constraint->heap.host_bytes < 50000);
    for (size_t length = 5000; length <= 5001; length++) {
        repeated(repeated(repeated(buffer, "\"", 1), "é", length), "\"", 1);
        CHECK(matches(constraint, buffer) == (length == 5000));
    }
    infer_constraint_free(constraint);
}

static void numbers(void) {
    check_texts("{'type':'integer','minimum':-15,'exclusiveMaximum':120}", "+-15`+0`+119`--16`-120`-1.5`-01`--0`");
    check_texts("{'exclusiveMinimum':0,'exclusiveMaximum':1}", "+0.001`+0.9999`-0`-0.0`-1.0`-0.99999999999999999999`");
    check_texts("{'minimum':-2.5,'maximum':-0.05}", "+-2.50`+-0.05`+-1`--2.51`--0.049`-0`");
    check_texts("{'maximum':9223372036854775807}", "+9223372036854775807`-9223372036854775808`");
    check_texts("{'multipleOf':0.25}", "+-1.75`+3`+0.500`-0.3`-0.251`");
    check_texts("{'type':'number'}", "+-1.5e-07`+1E3`-1e999`-1.`-.5`");
}

static void cases_of_one_of_exclude_each_other(void) {
    check_texts("{'oneOf':[{'const':1},{'const':2},{'enum':[1.0]},{'const':'a'},{'const':'b'},{'enum':['b','c']}]}",
                "+2`+'a'`+'c'`-1`-'b'`-3`");
    check_texts("{'not':{'oneOf':[{'const':1},{'const':2},{'const':2}]}}", "+2`+3`+'a'`-1`");
    check_texts("{'type':'object','oneOf':[{'properties':{'t':{'const':1}},'required':['t']},"
                "{'properties':{'t':{'const':2}}},{'properties':{'t':{'const':3}}}]}",
                "+{'t':1}`+{'t':2}`-{}`-{'t':4}`");
}

/* `item` is a format for its own number and the next. */
static void check_large_schema(const char *start, const char *item, const char *end, const char *good,
                               const char *bad) {
    char *out = buffer + sprintf(buffer, "%s", with_quotes(start));
    for (int i = 0; i < 7000; i++) out += sprintf(out, with_quotes(item), i, i + 1);
    out += sprintf(out, "%s", with_quotes(end));
    infer_constraint *constraint = infer_constraint_from_schema(buffer, (size_t)(out - buffer), NULL, &err);
    check_that(constraint && matches(constraint, with_quotes(good)), err.message, __FILE__, __LINE__);
    CHECK(!matches(constraint, with_quotes(bad)));
    infer_constraint_free(constraint);
}

static void large_schemas_stay_within_the_bounds(void) {
    check_large_schema("{'additionalProperties':false,'properties':{", "'k%d':{},", "'z':{}}}", "{'k6999':1}",
                       "{'k':1}");
    check_large_schema("{'oneOf':[", "{'const':'k%d'},", "{'const':'k5'}]}", "'k6'", "'k5'");
    check_large_schema("{'type':'object','required':['t'],'oneOf':[", "{'properties':{'t':{'const':'%d'}}},", "false]}",
                       "{'t':'5'}", "{'t':'a'}");
    check_large_schema("{'$ref':'#/$defs/a6998','$defs':{", "'a%d':{'type':'array','items':{'$ref':'#/$defs/a%d'}},",
                       "'a7000':{'$ref':'#end'},'z':{'$anchor':'end','const':1}}}", "[[1]]", "[[2]]");
}

static void refusals_name_the_keyword(void) {
    check_refusal("{\r\n  'items': {'contains': {}}}", "line 2, column 13: cannot enforce 'contains'");
    check_refusal("{'items':{'type':'string','maxLength':1},'uniqueItems':true}", "cannot enforce 'uniqueItems'");
    check_refusal("\xef\xbb\xbf{'uniqueItems':true}", "line 1, column 2: cannot enforce 'uniqueItems'");
    check_refusal("{'pattern':'(a)\\\\1'}", "'pattern': back-references");
    check_refusal("{'format':'regex'}", "'format'");
    check_refusal("{'$ref':'other.json'}", "'$ref'");
    check_refusal("{'$ref':'#'}", "'$ref'");
    check_refusal("{'not':{'items':{'type':'null'}}}", "'items' under 'not'");
    check_refusal("{'minProperties':2}", "'minProperties'");
    check_refusal("{'pattern':'a.{40}$'}", "too");
    check_refusal("{'type':'text'}", "'type' must be");
    check_refusal("{'type':'string','minLength':3,'pattern':'^a?$'}", "no value");
    check_refusal("{'type':", "line 1, column 9");
}

/* ---- The matcher ---- */

enum { UNKNOWN, BOS, EOS, A, B, AB, THINK, CALL, C3, A9, FF, TOKEN_COUNT };

static infer_tokenizer *tiny_tokenizer(void) {
    static const tiny_token tokens[] = {{"<unk>", 2, 0},  {"<s>", 3, 0},    {"</s>", 3, 0},    {"a", 1, 0},
                                        {"b", 1, 0},      {"ab", 1, 0},     {"<think>", 4, 0}, {"<call>", 3, 0},
                                        {"<0xC3>", 6, 0}, {"<0xA9>", 6, 0}, {"<0xFF>", 6, 0},  {NULL, 0, 0}};
    static tiny_file file;
    tiny_start(&file, "llama", tokens);
    return tiny_load(&file, NULL, &err);
}

static int mask_agrees(infer__matcher *matcher, const uint64_t *mask) {
    for (int32_t id = 0; id < matcher->tokenizer->vocabulary.size; id++) {
        if (infer__matcher_allows(matcher, id) != (int)(mask[id / 64] >> id % 64 & 1)) return 0;
    }
    return 1;
}

static int allows_just(infer__matcher *matcher, uint64_t expected) {
    const uint64_t *mask = infer__matcher_mask(matcher, &err);
    return mask && *mask == expected && mask_agrees(matcher, &expected);
}

static void matcher_follows_tokens(void) {
    infer_tokenizer *tokenizer = tiny_tokenizer();
    infer__token_trie *trie = infer__token_trie_new(tokenizer, NULL, &err);
    infer_constraint *constraint = compile_with("root ::= \"b\" never | \"ab\" \"é\"*\nnever ::= \"a\" never", NULL);
    infer__matcher *matcher = new_matcher(constraint, trie, NULL, &err);
    REQUIRE(matcher);
    CHECK(allows_just(matcher, 1 << A | 1 << AB));
    CHECK(!infer__matcher_allows(matcher, -1) && !infer__matcher_allows(matcher, TOKEN_COUNT));
    CHECK(!infer__matcher_accept(matcher, B, &err) && err.code == INFER_ERROR_ARGUMENT);
    CHECK(infer__matcher_accept(matcher, AB, &err) && infer__matcher_may_end(matcher));
    CHECK(allows_just(matcher, 1 << EOS | 1 << C3));
    for (int i = 0; i < 301; i++) CHECK(infer__matcher_accept(matcher, i % 2 ? A9 : C3, &err));
    CHECK(allows_just(matcher, 1 << A9) && !infer__matcher_may_end(matcher));
    infer__matcher_reset(matcher);
    CHECK(allows_just(matcher, 1 << A | 1 << AB));
    infer__matcher_free(matcher);
    infer_constraint_free(constraint);

    constraint = compile_with("root ::= <call> !<think>* <[6]> \"a\"", NULL);
    matcher = new_matcher(constraint, trie, NULL, &err);
    CHECK(allows_just(matcher, 1 << CALL) && infer__matcher_accept(matcher, CALL, &err));
    CHECK(allows_just(matcher, (1 << TOKEN_COUNT) - (1 << A) - (1 << CALL)));
    CHECK(infer__matcher_accept(matcher, THINK, &err) && allows_just(matcher, 1 << A));
    CHECK(!matches(constraint, "") && err.code == INFER_ERROR_ARGUMENT);
    infer__matcher_free(matcher);
    infer_constraint_free(constraint);

    constraint = compile_with("root ::= <absent>", NULL);
    CHECK(!new_matcher(constraint, trie, NULL, &err) && strstr(err.message, "<absent>"));
    infer_constraint_free(constraint);
    infer__token_trie_free(trie);
    infer_tokenizer_free(tokenizer);
}

static void memory_stays_bounded(void) {
    infer_tokenizer *tokenizer = tiny_tokenizer();
    infer_constraint *constraint = compile_with("root ::= [ab]{200000} \"é\"", NULL);
    infer__matcher *matcher = infer__matcher_open(constraint, tokenizer, NULL, &err);
    for (int i = 0; i < 200000; i++) {
        REQUIRE(infer__matcher_allows(matcher, A));
        REQUIRE(!infer__matcher_allows(matcher, C3) && infer__matcher_accept(matcher, B, &err));
    }
    CHECK(infer__matcher_allows(matcher, C3) && !infer__matcher_allows(matcher, A));
    CHECK(matcher->heap.host_bytes < 16 << 20);
    infer__matcher_free(matcher);
    infer_constraint_free(constraint);
    infer_tokenizer_free(tokenizer);
}

static void every_allocation_may_fail(void) {
    static const char *const cases[][2] = {
        {"root ::= (\"a\" | [^b]{2,3} root)+ <[3]>?", "aa"},
        {"{'properties':{'a':{'oneOf':[{'minimum':1.5},{'maximum':1}]}},'items':{'enum':['a']},'uniqueItems':true,"
         "'patternProperties':{'^x':{'$ref':'#'}}}",
         "{\"xy\":{\"a\":1},\"b\":[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]}"}};
    infer_tokenizer *tokenizer = tiny_tokenizer();
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        for (size_t fail_at = 1, finished = 0; !finished; fail_at++) {
            counted_host counts;
            const infer_host host = counted_host_failing_at(&counts, fail_at);
            infer_constraint *constraint = compile_with(cases[i][0], &host);
            infer__token_trie *trie = constraint ? infer__token_trie_new(tokenizer, &host, &err) : NULL;
            infer__matcher *matcher = trie ? new_matcher(constraint, trie, &host, &err) : NULL;
            finished = matcher && (i || infer__matcher_mask(matcher, &err)) &&
                       (!i || infer_constraint_check(constraint, NULL, cases[i][1], strlen(cases[i][1]), &err));
            infer__matcher_free(matcher);
            infer__token_trie_free(trie);
            infer_constraint_free(constraint);
            REQUIRE(!counts.live_bytes && (finished || err.code == INFER_ERROR_OUT_OF_MEMORY));
        }
    }
    infer_tokenizer_free(tokenizer);
}

/* ---- On outside data ---- */

static char *read_data(const char *folder, const char *name, size_t *size) {
    enum { FILE_BYTES_MAX = 32 << 20 };
    char command[256];
    snprintf(command, sizeof command, "xz -dcf \"$INFER_TEST_DATA/%s/%s\"", folder, name);
    char *data = calloc(FILE_BYTES_MAX, 1);
    FILE *pipe = popen(command, "r"); /* NOLINT: the command is the test's own */
    if (!data || !pipe) abort();
    *size = fread(data, 1, FILE_BYTES_MAX - 1, pipe);
    CHECK(pclose(pipe) == 0);
    return data;
}

/* Masks take short cuts, and asking about each token takes none. */
static void check_masks(const infer__token_trie *trie, const char *source, const char *text) {
    infer_constraint *constraint = compile_with(source, NULL);
    infer__matcher *matcher = constraint ? new_matcher(constraint, trie, NULL, &err) : NULL;
    REQUIRE(matcher);
    int32_t ids[256];
    const size_t count = infer_tokenize(trie->tokenizer, with_quotes(text), strlen(text), 0, ids, 256, &err);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(infer__matcher_mask(matcher, &err));
        const uint64_t *mask = memcpy(buffer, infer__matcher_mask(matcher, &err), trie->words * sizeof *mask);
        if (!CHECK(mask_agrees(matcher, mask) && infer__matcher_accept(matcher, ids[i], &err))) {
            printf("    token %zu of %s\n", i, text);
            break;
        }
    }
    CHECK(infer__matcher_may_end(matcher));
    infer__matcher_free(matcher);
    infer_constraint_free(constraint);
}

static void masks_on_a_real_vocabulary(void) {
    static const char *const grammars[][2] = {{"arithmetic.gbnf", "a+1= (b)\n"},
                                              {"c.gbnf", "int f(){/*x*/return g(1);}"},
                                              {"chess.gbnf", "1. e4 O-O\n2. a8=Q Nf3#\n"},
                                              {"english.gbnf", "Hello, you."},
                                              {"japanese.gbnf", "人間は鬱。"},
                                              {"json.gbnf", "{'a': [1.5]}"},
                                              {"json_arr.gbnf", "[\n1,\n'é']"},
                                              {"list.gbnf", "- one 😀\n"}};
    if (!getenv("INFER_TEST_DATA")) SKIP("INFER_TEST_DATA is not set");
    size_t size;
    char *file = read_data("vocab", "qwen2.gguf.xz", &size);
    infer_gguf *gguf = infer_gguf_open_memory(file, size, NULL, &err);
    infer_tokenizer *tokenizer = infer_tokenizer_new(gguf, NULL, &err);
    infer_gguf_free(gguf);
    free(file);
    REQUIRE(tokenizer);
    infer__token_trie *trie = infer__token_trie_new(tokenizer, NULL, &err);
    for (size_t i = 0; i < INFER__COUNT(grammars); i++) {
        char *grammar = read_data("grammars", grammars[i][0], &size);
        check_masks(trie, grammar, grammars[i][1]);
        free(grammar);
    }
    check_masks(trie, "{'properties':{'name':{'maxLength':14}}}", "{'name':'a short 鬱 name','nam':1}");
    check_masks(trie, "{'minLength':3,'maxLength':140}", "'a long string that comes near'");
    check_masks(trie, "{'anyOf':[{'maxLength':3},{'pattern':'^[a-z ]{2,9}$'},{'pattern':'^.{6}!$'}]}", "'a b cde'");
    check_masks(trie, "root ::= [a-z ]{0,9} [^a]{3}", "the cat жук");
    check_masks(trie, "root ::= <|im_start|> !<|im_end|>* <|im_end|> | \"a\"", "a");

    /* Nearly every token leads to a state of its own. */
    char *out = repeated(buffer, "root ::= \"a\"", 1);
    for (int32_t id = 0; id < 40000; id++) {
        const char *word = infer_tokenizer_token(tokenizer, id).bytes.data;
        if (!word[strspn(word, " abcdefghijklmnopqrstuvwxyz")]) out += sprintf(out, "|\"%s%d\"", word, id);
    }
    check_masks(trie, buffer, "a");
    infer__token_trie_free(trie);
    infer_tokenizer_free(tokenizer);
}

int main(void) {
    RUN(grammar_syntax);
    RUN(grammar_errors_give_the_place);
    RUN(hostile_grammars);
    RUN(objects);
    RUN(arrays);
    RUN(strings);
    RUN(numbers);
    RUN(cases_of_one_of_exclude_each_other);
    RUN(large_schemas_stay_within_the_bounds);
    RUN(refusals_name_the_keyword);
    RUN(matcher_follows_tokens);
    RUN(memory_stays_bounded);
    RUN(every_allocation_may_fail);
    RUN(masks_on_a_real_vocabulary);
    return check_summary();
}
