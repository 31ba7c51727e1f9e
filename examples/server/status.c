/* What the server says of itself: /health, /v1/models, /props and /metrics. */
#define _POSIX_C_SOURCE 200809L
#include "server.h"

#include <string.h>

void serve_health(exchange *x) {
    x->json = json_pack("{s:s}", "status", "ok");
}

static json_t *describe_model(const server *all) {
    const infer_model_info *info = all->info;
    return json_pack("{s:o,s:s,s:I,s:s,s:{s:I,s:I,s:I,s:I,s:I}}", "id", text_of(all->alias), "object", "model",
                     "created", (json_int_t)all->start_time, "owned_by", "infer.h", "meta", "n_vocab",
                     (json_int_t)info->vocabulary_size, "n_ctx_train", (json_int_t)info->context_length, "n_embd",
                     (json_int_t)info->width, "n_params", (json_int_t)info->parameters, "size",
                     (json_int_t)info->weight_bytes);
}

void serve_models(exchange *x) {
    x->json = json_pack("{s:s,s:[o]}", "object", "list", "data", describe_model(x->server));
}

void serve_model(exchange *x) {
    if (strcmp(x->path_ending, x->server->alias) == 0 ||
        refuse(x, 404, "model", "there is no model '%.200s'", x->path_ending))
        x->json = describe_model(x->server);
}

void serve_props(exchange *x) {
    const server *all = x->server;
    const infer_vocabulary vocabulary = infer_tokenizer_vocabulary(all->info->tokenizer);
    const infer_value *stored = infer_gguf_value(all->info->gguf, "tokenizer.chat_template");
    json_t *chat_template = all->chat.chat_template ? text_of(all->chat.chat_template)
                            : stored && stored->string.length
                                ? text_of_bytes(stored->string.data, stored->string.length)
                                : text_of("");
    x->json = json_pack("{s:{s:I,s:o},s:I,s:o,s:o,s:o,s:o,s:o,s:o,s:{s:b,s:b}}", "default_generation_settings", "n_ctx",
                        (json_int_t)all->max_length, "params", describe_sampling(all), "total_slots",
                        (json_int_t)all->parallel, "model_alias", text_of(all->alias), "model_path",
                        text_of(all->generation.setup.path), "device", text_of(all->info->device.name), "chat_template",
                        chat_template, "bos_token", token_name(all, vocabulary.bos), "eos_token",
                        token_name(all, vocabulary.eos), "modalities", "vision", 0, "audio", 0);
}

void serve_metrics(exchange *x) {
    const activity now = batching_activity();
    const infer_stats *warm_up = &x->server->warm_up;
    const struct {
        const char *name, *help;
        double value;
    } metrics[] = {
        {"prompt_tokens_total", "Tokens of prompts that were computed",
         (double)(now.stats.prompt_tokens - warm_up->prompt_tokens)},
        {"prompt_seconds_total", "Their share of the batches' time",
         now.stats.prompt_seconds - warm_up->prompt_seconds},
        {"reused_tokens_total", "Tokens of prompts that came from the cache", (double)now.reused_tokens},
        {"generated_tokens_total", "Tokens of replies", (double)now.reply_tokens},
        {"generated_seconds_total", "Their share of the batches' time",
         now.stats.generated_seconds - warm_up->generated_seconds},
        {"batches_total", "Steps of the scheduler", (double)now.steps},
        {"replies_total", "Replies that finished", (double)now.replies},
        {"replies_cancelled_total", "Replies that were given up, as when a connection closes", (double)now.cancelled},
        {"replies_paused_total", "Times that a reply had to give up its cache and wait", (double)now.pauses},
        {"requests_refused_total", "Requests that found the queue full", (double)now.refused},
        {"replies_running", "Replies in the batch", (double)now.running},
        {"replies_waiting", "Replies in the queue", (double)now.waiting},
        {"cache_bytes", "Memory that the key-value cache holds", (double)now.stats.cache_bytes},
        {"cache_used_bytes", "The part of it that is in use or kept for later prompts",
         (double)now.stats.cache_bytes_used}};
    size_t size;
    FILE *text = open_memstream(&x->text, &size);
    for (size_t i = 0; text && i < CLI_COUNT(metrics); i++) {
        const char *name = metrics[i].name;
        fprintf(text, "# HELP infer_%s %s.\n# TYPE infer_%s %s\ninfer_%s %.15g\n", name, metrics[i].help, name,
                strstr(name, "_total") ? "counter" : "gauge", name, metrics[i].value);
    }
    if (!text || fclose(text)) cli_fail("out of memory");
    x->text_type = "text/plain; version=0.0.4; charset=utf-8";
}
