/* Small models whose replies a test dictates, and ways to collect replies. Include infer.h's implementation first. */
#ifndef PUPPET_H
#define PUPPET_H

#include "tiny_model.h"

enum { PUPPET_VOCABULARY = 300, PUPPET_A = TINY_SPACE + 1 };

static const char *const puppet_markers[] = {"<|user|>", "<|assistant|>", "<|system|>",  "<|tool|>",
                                             "<think>",  "</think>",      "<tool_call>", "</tool_call>",
                                             "<PRE>",    "<SUF>",         "<MID>",       NULL};

/* The first four markers are control tokens. */
static const char puppet_template[] =
    "{% if tools %}<|system|>{% for tool in tools %}{{ tool.function.name }} {% endfor %}in "
    "<tool_call></tool_call></s>{% endif %}"
    "{% for m in messages %}"
    "{% if m.role == 'user' %}<|user|>{% elif m.role == 'system' %}<|system|>{% elif m.role == 'tool' %}<|tool|>"
    "{% else %}<|assistant|>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}</s>"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>"
    "{% if enable_thinking is defined %}<think>{% if not enable_thinking %}</think>{% endif %}{% endif %}{% endif %}";

static inline tiny_spec puppet_spec(const char *architecture, uint32_t layers) {
    tiny_spec spec = tiny_default(architecture);
    spec.layers = layers;
    spec.width = spec.ffn = spec.head_size = 32;
    spec.markers = puppet_markers;
    spec.chat_template = puppet_template;
    return spec;
}

/* A model that answers each token of `script` with the next, because its layer adds nothing to the embedding. */
static inline tiny_file scripted_model_with(const char *const *markers, const int32_t *script, size_t count) {
    tiny_spec spec = puppet_spec("llama", 1);
    spec.markers = markers;
    tiny_file file = tiny_build(&spec);
    static const char *const names[] = {"token_embd.weight", "output.weight", "blk.0.attn_output.weight",
                                        "blk.0.ffn_down.weight"};
    float *weights[4];
    for (int i = 0; i < 4; i++) {
        size_t size;
        weights[i] = tiny_tensor(&file, names[i], &size);
        memset(weights[i], 0, size);
    }
    for (size_t i = 0; i + 1 < count; i++) {
        weights[0][(size_t)script[i] * spec.width + i] = 1;
        weights[1][(size_t)script[i + 1] * spec.width + i] = 10;
    }
    return file;
}

static inline tiny_file scripted_model(const int32_t *script, size_t count) {
    return scripted_model_with(puppet_markers, script, count);
}

/* ---- Dictating to a model on the CPU ---- */

static struct {
    int32_t tokens[1024];
    size_t count, next;
} puppet;

static inline int puppet_run(infer__runner *runner, const infer__batch *batch, infer__output *outputs,
                             infer_error *err) {
    if (!infer__cpu_run(runner, batch, outputs, err)) return 0;
    if (batch->output_count && !infer__is_paused(batch))
        ((float *)outputs[0].logits)[puppet.next < puppet.count ? puppet.tokens[puppet.next] : TINY_EOS] += 100;
    return 1;
}

/* Makes the next reply `text`, a byte or a marker a token, as far as any constraint lets it. Call it before the prompt.
 */
static inline void puppet_dictate(infer_context *context, const char *text) {
    context->engine.runner->run = puppet_run;
    puppet.count = puppet.next = 0;
    while (*text) {
        int marker = 0;
        while (puppet_markers[marker] && strncmp(text, puppet_markers[marker], strlen(puppet_markers[marker])) != 0)
            marker++;
        const int is_letter = *text >= 'a' && *text <= 'z';
        const int32_t plain = is_letter ? PUPPET_A + *text - 'a' : TINY_FIRST_BYTE + (unsigned char)*text;
        puppet.tokens[puppet.count++] = puppet_markers[marker] ? PUPPET_VOCABULARY - 1 - marker : plain;
        text += puppet_markers[marker] ? strlen(puppet_markers[marker]) : 1;
    }
}

/* What up to `most` calls to infer_next streamed. It lasts until the next call. */
static inline const char *puppet_collect(infer_context *context, int most, infer_error *err) {
    static char text[1 << 14];
    text[0] = '\0';
    for (const char *piece; most-- && (piece = infer_next(context, err)); puppet.next++) {
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s", piece);
    }
    return text;
}

/* The next `count` tokens, with -1 for any past the reply's end. */
static inline void puppet_tokens(infer_context *context, int32_t *tokens, size_t count) {
    for (size_t i = 0; i < count; i++)
        tokens[i] = infer_next(context, NULL) ? infer_context_reply(context)->last.token : -1;
}

/* The text of sequence 0, with its control tokens. It lasts until the next call. */
static inline const char *puppet_seen(const infer_context *context) {
    static char text[1 << 14];
    infer_page_info page = {0};
    infer_sequence_pages(context, 0, &page, 1);
    infer_detokenize(context->model->tokenizer, page.tokens, infer_sequence_length(context, 0), INFER_TOKENIZE_CONTROL,
                     text, sizeof text, NULL);
    return text;
}

/* Up to 1,023 random letters, each a token. Texts whose seeds differ by four share a buffer. If it is inlined,
 * gcc warns that printing one may take all four. */
__attribute__((noinline, unused)) static const char *puppet_letters(size_t count, uint64_t seed) {
    static char texts[4][1024];
    char *text = texts[seed % 4];
    for (size_t i = 0; i < count; i++) text[i] = (char)('a' + check_random(&seed) % 26);
    text[count] = '\0';
    return text;
}

#endif
