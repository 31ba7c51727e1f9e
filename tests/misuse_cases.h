/* Every public function, given what it cannot take. Part of test_safety.c. */

#define REFUSES(call) CHECK(((void)(call), err.code == INFER_ERROR_ARGUMENT && err.message[0]))
#define GIVES_NOTHING(call) CHECK(!(call))

static void misuse_of_files_and_matrices(void) {
    infer_error err;
    size_t count = 1;
    float numbers[32] = {0};
    const infer_gguf *gguf = fuzz_models[0].model->gguf;
    REFUSES(infer_gguf_open(NULL, NULL, &err));
    REFUSES(infer_gguf_open_memory(NULL, 9, NULL, &err));
    GIVES_NOTHING(infer_gguf_values(NULL, &count) || count);
    GIVES_NOTHING(infer_gguf_tensors(NULL, &count) || count);
    GIVES_NOTHING(!infer_gguf_values(gguf, NULL) || !infer_gguf_tensors(gguf, NULL));
    GIVES_NOTHING(infer_gguf_value(NULL, "a") || infer_gguf_value(gguf, NULL));
    GIVES_NOTHING(infer_gguf_tensor(NULL, "a") || infer_gguf_tensor(gguf, NULL));
    GIVES_NOTHING(infer_value_element(NULL, 0).key);
    GIVES_NOTHING(infer_type_name((infer_type)255) || infer_row_size((infer_type)255, 32));
    REFUSES(infer_quantize(INFER_TYPE_Q8_0, NULL, numbers, 32, &err));
    REFUSES(infer_quantize_weighted(INFER_TYPE_Q8_0, numbers, NULL, NULL, 32, &err));
    REFUSES(infer_dequantize(INFER_TYPE_Q8_0, NULL, numbers, 32, &err));
    REFUSES(infer_dequantize(INFER_TYPE_Q8_0, numbers, NULL, 32, &err));
    REFUSES(infer_gguf_writer_new(NULL, NULL, 0, NULL, 0, NULL, &err));
    REFUSES(infer_gguf_write(NULL, "a", 1, &err));
    REFUSES(infer_gguf_commit(NULL, &err));
    REFUSES(infer_matrix_new(NULL, NULL, &err));
    REFUSES(infer_matrix_multiply(NULL, 0, numbers, 1, numbers, &err));
    REFUSES(infer_matrix_time(NULL, 0, 1, numbers, 1, &err));
    infer_matrix *matrix = infer_matrix_new(infer_gguf_tensor(gguf, "blk.0.ffn_up.weight"), &fuzz_options, NULL);
    REFUSES(infer_matrix_multiply(matrix, 1, numbers, 1, numbers, &err));
    REFUSES(infer_matrix_multiply(matrix, 0, NULL, 1, numbers, &err));
    REFUSES(infer_matrix_multiply(matrix, 0, numbers, 1, NULL, &err));
    REFUSES(infer_matrix_time(matrix, 1, UINT32_MAX, numbers, 1, &err));
    infer_matrix_free(matrix);
}

static void misuse_of_text(void) {
    infer_error err;
    const int32_t bad_id = -2;
    const infer_json *json = infer_json_parse("{\"a\": 1}", 8, NULL, NULL);
    const infer_tokenizer *tokenizer = fuzz_models[0].model->tokenizer;
    REFUSES(infer_tokenizer_new(NULL, NULL, &err));
    GIVES_NOTHING(infer_tokenizer_vocabulary(NULL).size || infer_tokenizer_token(tokenizer, bad_id).kind);
    REFUSES(infer_tokenize(NULL, "a", 1, 0, NULL, 0, &err));
    REFUSES(infer_tokenize(tokenizer, "a", 1, 0, NULL, 1, &err));
    REFUSES(infer_detokenize(tokenizer, &bad_id, 1, 0, NULL, 0, &err));
    REFUSES(infer_json_parse(NULL, 1, NULL, &err));
    GIVES_NOTHING(infer_json_get(NULL, "a") || infer_json_get(json, NULL));
    REFUSES(infer_template_render(NULL, 1, NULL, 0, NULL, 0, NULL, &err));
    REFUSES(infer_template_render("a", 1, json->items, 0, NULL, 0, NULL, &err));
    REFUSES(infer_constraint_from_grammar(NULL, 1, NULL, &err));
    REFUSES(infer_constraint_from_schema(NULL, 1, NULL, &err));
    REFUSES(infer_constraint_check(NULL, NULL, "a", 1, &err));
    infer_json_free(json);
}

static void misuse_of_loading(void) {
    infer_error err;
    infer_layout layout;
    const tiny_file file = fuzz_models[0].file;
    const infer_value nameless = {.type = INFER_VALUE_U32};
    const infer_options bad[] = {{.device = "abacus"},  {.device = "cpu,cpu,"},
                                 {.first_layer = 9},    {.end_layer = 9},
                                 {.override_count = 1}, {.overrides = &nameless, .override_count = 1}};
    GIVES_NOTHING(!infer_devices(NULL, 1, NULL));
    REFUSES(infer_load(NULL, NULL, &err));
    REFUSES(infer_loader_new(NULL, NULL, &err));
    REFUSES(infer_loader_wait(NULL, 0, NULL, &err));
    infer_loader_cancel(NULL);
    infer_loader_free(NULL);
    REFUSES(infer_load_memory(NULL, 9, NULL, &err));
    for (size_t i = 0; i < INFER__COUNT(bad); i++) REFUSES(infer_load_memory(file.data, file.size, &bad[i], &err));
    REFUSES(infer_estimate(NULL, NULL, &layout, &err));
    REFUSES(infer_estimate(fuzz_models[0].model->gguf, NULL, NULL, &err));
    GIVES_NOTHING(infer_model_describe(NULL) || infer_embedding_size(NULL) || infer_model_trim(NULL, 0));
    infer_vulkan_needs needs;
    REFUSES(infer_vulkan_enable(NULL, NULL, &needs, &err));
    REFUSES(infer_vulkan_enable(&(infer_vulkan){0}, NULL, &needs, &err));
    REFUSES(infer_model_pipeline_cache(NULL, NULL, 0, &err));
    REFUSES(infer_model_pipeline_cache(fuzz_models[0].model, NULL, 1, &err));
    REFUSES(infer_adapter_load(NULL, "tests/fixtures/gpt2.gguf", &err));
    REFUSES(infer_adapter_load(fuzz_models[0].model, NULL, &err));
    REFUSES(infer_adapter_load_memory(NULL, file.data, file.size, &err));
    const infer_context_options contexts[] = {{.max_length = UINT32_MAX},
                                              {.batch_rows = UINT32_MAX},
                                              {.max_draft = UINT32_MAX},
                                              {.key_type = (infer_cache_type)3},
                                              {.value_type = (infer_cache_type)-1},
                                              {.when_full = (infer_when_full)3},
                                              {.sampling.bias_count = 1},
                                              {.sampling.alternatives = UINT32_MAX},
                                              {.sampling.temperature = NAN}};
    REFUSES(infer_context_new(NULL, NULL, &err));
    for (size_t i = 0; i < INFER__COUNT(contexts); i++)
        REFUSES(infer_context_new(fuzz_models[0].model, &contexts[i], &err));
}

/* With no context, even good arguments are refused. */
static void misuse_without_a_handle(void) {
    infer_error err;
    float number = 0;
    size_t count = 1;
    const char *const text = "a";
    const infer_row row = {0};
    const infer_request_options request = {.prompt = "a"};
    REFUSES(infer_eval(NULL, &row, 1, &err));
    REFUSES(infer_eval_hidden(NULL, &row, 1, NULL, NULL, &err));
    REFUSES(infer_logits(NULL, 0, &err));
    REFUSES(infer_sample(NULL, 0, &err));
    REFUSES(infer_sequence_copy(NULL, 1, 0, &err));
    GIVES_NOTHING((infer_sequence_truncate(NULL, 0, 0), infer_sequence_length(NULL, 0)));
    GIVES_NOTHING(infer_sequence_pages(NULL, 0, NULL, 0) || infer_profile(NULL, NULL, 0));
    GIVES_NOTHING(infer_context_stats(NULL).max_length || infer_context_reply(NULL));
    REFUSES(infer_prompt(NULL, text, &err));
    REFUSES(infer_set_prompt(NULL, text, &err));
    REFUSES(infer_infill(NULL, text, text, &err));
    REFUSES(infer_next(NULL, &err));
    REFUSES(infer_set_sampling(NULL, NULL, &err));
    REFUSES(infer_state_save(NULL, NULL, 0, &err));
    REFUSES(infer_state_load(NULL, text, 1, &err));
    REFUSES(infer_state_save_file(NULL, text, &err));
    REFUSES(infer_state_load_file(NULL, "tests/check.h", &err));
    REFUSES(infer_say(NULL, text, &err));
    REFUSES(infer_add_message(NULL, "user", text, &err));
    REFUSES(infer_set_chat(NULL, NULL, &err));
    GIVES_NOTHING(infer_messages(NULL, &count) || count);
    REFUSES(infer_set_messages(NULL, NULL, 0, &err));
    REFUSES(infer_messages_to_json(NULL, &err));
    REFUSES(infer_messages_from_json(NULL, "[]", 2, &err));
    REFUSES(infer_scheduler_new(NULL, NULL, &err));
    REFUSES(infer_request_new(NULL, &request, &err));
    REFUSES(infer_scheduler_add(NULL, NULL, &err));
    GIVES_NOTHING(infer_scheduler_step(NULL));
    REFUSES(infer_embed(NULL, &text, 1, NULL, &number, &err));
    REFUSES(infer_rank(NULL, text, &text, 1, NULL, &number, &err));
    GIVES_NOTHING(infer_similarity(NULL, &number, 1) != 0);
    REFUSES(infer_set_adapters(NULL, NULL, 0, &err));
    infer_gguf_free(NULL), infer_gguf_writer_free(NULL), infer_matrix_free(NULL), infer_tokenizer_free(NULL);
    infer_json_free(NULL), infer_constraint_free(NULL), infer_model_free(NULL), infer_context_free(NULL);
    infer_scheduler_free(NULL), infer_request_free(NULL), infer_adapter_free(NULL);
}

static void misuse_of_a_context(void) {
    infer_error err;
    const infer_context_options options = {.profile = 1};
    infer_context *context = infer_context_new(fuzz_models[0].model, &options, NULL);
    const infer_row rows[] = {{UINT32_MAX, 1, INFER_WANT_NOTHING},
                              {0, -1, INFER_WANT_NOTHING},
                              {0, PUPPET_VOCABULARY, INFER_WANT_NOTHING},
                              {0, 1, (infer_want)3}};
    const infer_message messages[] = {{0}, {.role = "assistant", .call_count = 1}};
    const infer_chat_options chats[] = {{.tool_use = (infer_tool_use)3}, {.tool_use = INFER_TOOLS_REQUIRED}};
    const infer_adapter_use no_adapter = {NULL, 1, 0, 0};
    REQUIRE(infer_prompt(context, "a", NULL));
    for (size_t i = 0; i < INFER__COUNT(rows); i++) REFUSES(infer_eval(context, &rows[i], 1, &err));
    REFUSES(infer_eval(context, NULL, 1, &err));
    REFUSES(infer_eval_hidden(context, NULL, 1, NULL, NULL, &err));
    REFUSES(infer_logits(context, SIZE_MAX, &err));
    REFUSES(infer_sample(context, SIZE_MAX, &err));
    REFUSES(infer_sequence_copy(context, UINT32_MAX, 0, &err));
    REFUSES(infer_sequence_copy(context, 0, UINT32_MAX, &err));
    GIVES_NOTHING((infer_sequence_truncate(context, UINT32_MAX, 0), infer_sequence_length(context, UINT32_MAX)));
    GIVES_NOTHING(infer_sequence_pages(context, UINT32_MAX, NULL, 0) || !infer_sequence_pages(context, 0, NULL, 1));
    GIVES_NOTHING(infer_profile(context, NULL, 16));
    REFUSES(infer_prompt(context, NULL, &err));
    REFUSES(infer_set_prompt(context, NULL, &err));
    REFUSES(infer_infill(context, NULL, NULL, &err));
    REFUSES(infer_state_save(context, NULL, SIZE_MAX, &err));
    REFUSES(infer_state_load(context, NULL, 99, &err));
    REFUSES(infer_state_save_file(context, NULL, &err));
    REFUSES(infer_state_load_file(context, NULL, &err));
    REFUSES(infer_add_message(context, NULL, "a", &err));
    for (size_t i = 0; i < INFER__COUNT(chats); i++) REFUSES(infer_set_chat(context, &chats[i], &err));
    for (size_t i = 0; i < INFER__COUNT(messages); i++) REFUSES(infer_set_messages(context, &messages[i], 1, &err));
    REFUSES(infer_set_messages(context, NULL, 1, &err));
    REFUSES(infer_messages_from_json(context, NULL, 2, &err));
    GIVES_NOTHING(infer_messages(context, NULL));
    REFUSES(infer_set_adapters(context, NULL, 1, &err));
    REFUSES(infer_set_adapters(context, &no_adapter, 1, &err));
    CHECK(tour_generate(context, &err));
    infer_context_free(context);
}

static void misuse_of_a_scheduler(void) {
    infer_error err;
    const int32_t bad_id = INT32_MAX;
    const infer_request_options good = {.prompt = "a"},
                                bad[] = {{0}, {.token_count = 1}, {.tokens = &bad_id, .token_count = 1}};
    infer_context *context = fuzz_context(), *other_context = infer_context_new(fuzz_models[1].model, NULL, NULL);
    infer_scheduler *scheduler = infer_scheduler_new(context, NULL, NULL),
                    *other = infer_scheduler_new(other_context, NULL, NULL);
    infer_request *request = infer_request_new(scheduler, &good, NULL);
    REFUSES(infer_request_new(scheduler, NULL, &err));
    for (size_t i = 0; i < INFER__COUNT(bad); i++) REFUSES(infer_request_new(scheduler, &bad[i], &err));
    REFUSES(infer_scheduler_add(scheduler, NULL, &err));
    REFUSES(infer_scheduler_add(other, request, &err));
    CHECK(infer_scheduler_add(scheduler, request, &err));
    REFUSES(infer_scheduler_add(scheduler, request, &err));
    infer_request_free(request);
    infer_scheduler_free(scheduler), infer_scheduler_free(other);
    infer_context_free(context), infer_context_free(other_context);
}

static void misuse_of_embedding(void) {
    infer_error err;
    float results[256];
    const char *const texts[] = {"a", NULL};
    for (int ranks = 0; ranks < 2; ranks++) {
        infer_model *model =
            infer_load(ranks ? "tests/fixtures/bert-rank.gguf" : "tests/fixtures/bert-mean.gguf", &fuzz_options, NULL);
        infer_context *context = infer_context_new(model, NULL, NULL);
        const infer_embed_options bad[] = {{.role = (infer_text_role)3}, {.dimensions = UINT32_MAX}};
        if (ranks) {
            REFUSES(infer_rank(context, NULL, texts, 1, NULL, results, &err));
            REFUSES(infer_rank(context, "a", texts, 2, NULL, results, &err));
            REFUSES(infer_rank(context, "a", texts, 1, NULL, NULL, &err));
        } else {
            REFUSES(infer_embed(context, NULL, 1, NULL, results, &err));
            REFUSES(infer_embed(context, texts, 2, NULL, results, &err));
            for (size_t i = 0; i < INFER__COUNT(bad); i++)
                REFUSES(infer_embed(context, texts, 1, &bad[i], results, &err));
        }
        infer_context_free(context);
        for (size_t i = 1; i < TOUR_VISITS; i++) CHECK(!tour(model, tour_visits[i], &err) && err.code);
        infer_model_free(model);
    }
}
