/* The target for what `infer convert` reads: safetensors, and the JSON and template beside them. Part of targets.h.
 *
 * The command's sources are compiled in here, with its files in memory and a jump in place of its exit. */
#include <errno.h>
#include <libgen.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

/* An input is these files in turn, each ended by a byte of 1. An empty one is absent. */
static const char *const fuzz_file_names[] = {"model.safetensors",
                                              "config.json",
                                              "tokenizer.json",
                                              "tokenizer_config.json",
                                              "special_tokens_map.json",
                                              "generation_config.json",
                                              "chat_template.jinja",
                                              "1_Pooling/config.json",
                                              "model.safetensors.index.json"};
enum { FUZZ_FILES = sizeof fuzz_file_names / sizeof fuzz_file_names[0] };

/* Comes before each of the command's allocations, which it leaves to the system when it fails. */
typedef struct fuzz_block {
    struct fuzz_block *next, **link;
    size_t size, padding;
} fuzz_block;

static struct {
    tiny_file files[FUZZ_FILES];
    fuzz_block *blocks;
    jmp_buf exit;
} fuzz_command;

/* With an index, the weights are under any other name. */
static FILE *fuzz_open(const char *path, const char *mode) {
    const int is_sharded = fuzz_command.files[FUZZ_FILES - 1].size != 0;
    const tiny_file *file = is_sharded && strstr(path, "shard") ? fuzz_command.files : NULL;
    for (size_t i = is_sharded; i < FUZZ_FILES; i++) {
        if (!strcmp(path + strlen("./"), fuzz_file_names[i])) file = &fuzz_command.files[i];
    }
    errno = ENOENT;
    return file && file->size ? fmemopen(file->data, file->size, mode) : NULL;
}

static void *fuzz_calloc(size_t count, size_t size) {
    fuzz_block *block = count <= fuzz_memory_cap / size ? fuzz_allocate(NULL, sizeof *block + count * size) : NULL;
    if (!block) return NULL;
    *block = (fuzz_block){fuzz_command.blocks, &fuzz_command.blocks, count * size, 0};
    if (block->next) block->next->link = &block->next;
    fuzz_command.blocks = block;
    return memset(block + 1, 0, block->size);
}

static void fuzz_free(void *memory) {
    if (!memory) return;
    fuzz_block *block = (fuzz_block *)memory - 1;
    *block->link = block->next;
    if (block->next) block->next->link = block->link;
    fuzz_release(NULL, block, sizeof *block + block->size);
}

static void *fuzz_realloc(void *memory, size_t size) {
    void *resized = fuzz_calloc(1, size);
    if (!resized || !memory) return resized;
    memcpy(resized, memory, INFER__MIN(size, ((fuzz_block *)memory - 1)->size));
    fuzz_free(memory);
    return resized;
}

#define infer_json_parse(text, size, host, err) infer_json_parse(text, size, &fuzz_host, err)
#define fopen fuzz_open
#define calloc fuzz_calloc
#define realloc fuzz_realloc
#define free fuzz_free
#define fprintf(file, ...) (void)snprintf(NULL, 0, __VA_ARGS__)
#define signal(number, handler) (void)(handler)
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "examples/cli/convert_config.c"
#include "examples/cli/convert_support.c"
#include "examples/cli/convert_tensors.c"
#include "examples/cli/convert_tokenizer.c"
#include "examples/cli/safetensors.c"
#include "examples/cli/support.c"
/* NOLINTEND(bugprone-suspicious-include) */
#undef infer_json_parse
#undef fopen
#undef calloc
#undef realloc
#undef free
#undef fprintf
#undef signal

static char fuzz_complaint[256];

void cli_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fuzz_complaint, sizeof fuzz_complaint, format, arguments);
    va_end(arguments);
    longjmp(fuzz_command.exit, 1);
}

void cli_check(const infer_error *err) {
    if (err->code) cli_fail("%s", err->message);
}

void cli_progress(const char *work, double fraction) {
    (void)work, (void)fraction;
}

int64_t cli_integer(const char *option, const char *text, int64_t least, int64_t most) {
    const int64_t value = strtoll(text, NULL, 10);
    if (value < least || value > most) cli_fail("%s", option);
    return value;
}

/* Safetensors that begin with their JSON get its size before it, and weights after it. */
static inline void fuzz_make_folder(const char *data, size_t size) {
    enum { WEIGHT_BYTES = 1 << 12 };
    for (size_t i = 0, at = 0; i < FUZZ_FILES && at < size; i++) {
        const char *end = memchr(data + at, 1, size - at);
        const size_t length = end ? (size_t)(end - data) - at : size - at;
        const int is_header = i == 0 && data[0] == '{';
        if (is_header) tiny_append_u64(&fuzz_command.files[i], length);
        tiny_append(&fuzz_command.files[i], data + at, length);
        if (is_header) memset(tiny_append(&fuzz_command.files[i], NULL, WEIGHT_BYTES), 0x2c, WEIGHT_BYTES);
        at += length + 1;
    }
}

/* Returns whether it converted. What it writes must be a valid file. */
static inline int fuzz_converts(const char *data, size_t size) {
    static const infer_type types[] = {INFER_TYPE_F32, INFER_TYPE_F16, INFER_TYPE_Q8_0};
    static conversion job;
    char path[64];
    snprintf(path, sizeof path, "/tmp/infer-fuzz-%ld.gguf", (long)getpid());
    fuzz_make_folder(data, size);
    job = (conversion){.folder = "."};
    fuzz_complaint[0] = '\0';
    if (!setjmp(fuzz_command.exit)) {
        convert_config(&job);
        convert_tokenizer(&job);
        convert_tensors(&job, path, types[size % 3]);
        infer_gguf *gguf = infer_gguf_open(path, &fuzz_host, NULL);
        FUZZ_EXPECT(gguf);
        infer_gguf_free(gguf);
        infer_model_free(infer_load(path, &fuzz_options, NULL));
        remove(path);
    }
    convert_release(&job);
    for (fuzz_block *block = fuzz_command.blocks, *next; block; block = next) {
        next = block->next;
        fuzz_free(block + 1);
    }
    for (size_t i = 0; i < FUZZ_FILES; i++) tiny_free(&fuzz_command.files[i]);
    memset(fuzz_command.files, 0, sizeof fuzz_command.files);
    return !fuzz_complaint[0];
}

static inline void fuzz_convert(const char *data, size_t size) {
    fuzz_converts(data, size);
}

/* ---- Seeds, written with ' for " ---- */

static inline void fuzz_write(tiny_file *file, const char *text) {
    for (; *text; text++) tiny_append(file, *text == '\'' ? "\"" : text, 1);
}

/* `tensors` has a name and a shape for each, such as "a 2,4 b 2 ". */
static inline void fuzz_seed_folder(fuzz_sink *sink, const char *tensors, const char *other_files) {
    tiny_file input = {NULL, 0};
    fuzz_write(&input, "{'__metadata__':{}");
    while (*tensors) {
        char entry[256], *end;
        const char *shape = strchr(tensors, ' ') + 1;
        long bytes = 2 * strtol(shape, &end, 10);
        if (*end == ',') bytes *= strtol(end + 1, &end, 10);
        snprintf(entry, sizeof entry, ",'%.*s':{'dtype':'BF16','shape':[%.*s],'data_offsets':[0,%ld]}",
                 (int)(shape - 1 - tensors), tensors, (int)(end - shape), shape, bytes);
        fuzz_write(&input, entry);
        tensors = end + 1;
    }
    fuzz_write(&input, "}\1");
    fuzz_write(&input, other_files);
    check_that(fuzz_converts((const char *)input.data, input.size), fuzz_complaint, __FILE__, __LINE__);
    fuzz_seed_file(sink, input);
}

#define FUZZ_SIZES "'hidden_size':4,'intermediate_size':4,'num_hidden_layers':1,'num_attention_heads':2,"
#define FUZZ_BYTE_PAIRS                                                                                                \
    "\1{'added_tokens':[{'id':3,'content':'<e>','special':true}],'pre_tokenizer':{'type':'Sequence','pretokenizers':"  \
    "[{'type':'ByteLevel','add_prefix_space':false}]},'model':{'vocab':{'a':0,'b':1,'ab':2},'merges':[['a','b']]}}"

static inline void fuzz_convert_seeds(fuzz_sink *sink) {
    const char *const llama_layer =
        "model.norm.weight 4 model.layers.0.input_layernorm.weight 4 model.layers.0.self_attn.q_proj.weight 4,4 "
        "model.layers.0.self_attn.q_proj.bias 4 model.layers.0.self_attn.k_proj.weight 4,4 "
        "model.layers.0.self_attn.v_proj.weight 4,4 model.layers.0.self_attn.o_proj.weight 4,4 "
        "model.layers.0.post_attention_layernorm.weight 4 model.layers.0.mlp.gate_proj.weight 4,4 "
        "model.layers.0.mlp.up_proj.weight 4,4 model.layers.0.mlp.down_proj.weight 4,4 ";
    char tensors[1024], files[8192];
    snprintf(tensors, sizeof tensors, "%smodel.embed_tokens.weight 6,4 lm_head.weight 6,4 ", llama_layer);
    fuzz_seed_folder(sink, tensors,
                     "{'architectures':['Qwen2ForCausalLM']," FUZZ_SIZES "'vocab_size':6,'tie_word_embeddings':true,"
                     "'rope_scaling':{'type':'yarn','factor':4,'mscale':1,'mscale_all_dim':2}}" FUZZ_BYTE_PAIRS
                     "\1{'added_tokens_decoder':{'4':{'content':'<t>'}},'chat_template':[{'name':'n','template':'t'}]}"
                     "\1{'eos_token':{'content':'<e>'}}\1{'eos_token_id':[3,2]}\1\1\1{'weight_map':{'a':'shard'}}");

    int length = snprintf(files, sizeof files, "%s",
                          "{'architectures':['MistralForCausalLM']," FUZZ_SIZES "'vocab_size':259,'rope_parameters':{"
                          "'rope_type':'llama3','factor':8,'low_freq_factor':1,'high_freq_factor':4}}\1"
                          "{'pre_tokenizer':{'type':'Metaspace','replacement':'\xe2\x96\x81'},'model':{"
                          "'byte_fallback':true,'merges':['a b'],'vocab':{'a':256,'ab':257");
    for (int i = 0; i < 256; i++) length += snprintf(files + length, 16, ",'<0x%02X>':%d", i, i);
    snprintf(files + length, 32, "}}}\1\1\1\1a\r\nb");
    snprintf(tensors, sizeof tensors, "%smodel.embed_tokens.weight 259,4 lm_head.weight 259,4 ", llama_layer);
    fuzz_seed_folder(sink, tensors, files);

    fuzz_seed_folder(sink,
                     "wte.weight 4,4 wpe.weight 8,4 ln_f.weight 4 ln_f.bias 4 h.0.ln_1.weight 4 h.0.ln_2.weight 4 "
                     "h.0.attn.c_attn.weight 4,12 h.0.attn.c_attn.bias 12 h.0.attn.c_proj.weight 4,4 h.0.attn.bias 1 "
                     "h.0.mlp.c_fc.weight 4,32 h.0.mlp.c_proj.weight 32,4 ",
                     "{'architectures':['GPT2LMHeadModel'],'n_layer':1,'n_embd':4,'n_inner':32,'n_head':2,"
                     "'n_positions':8,'vocab_size':4}" FUZZ_BYTE_PAIRS);
    fuzz_seed_folder(
        sink,
        "embeddings.word_embeddings.weight 4,4 embeddings.position_embeddings.weight 8,4 "
        "embeddings.token_type_embeddings.weight 2,4 embeddings.LayerNorm.weight 4 pooler.dense.weight 4,4 "
        "encoder.layer.0.attention.self.query.weight 4,4 encoder.layer.0.attention.self.key.weight 4,4 "
        "encoder.layer.0.attention.self.value.weight 4,4 encoder.layer.0.attention.output.dense.weight 4,4 "
        "encoder.layer.0.attention.output.LayerNorm.weight 4 encoder.layer.0.intermediate.dense.weight 4,4 "
        "encoder.layer.0.output.dense.weight 4,4 encoder.layer.0.output.LayerNorm.weight 4 ",
        "{'architectures':['BertModel']," FUZZ_SIZES "'vocab_size':4,'max_position_embeddings':8}\1"
        "{'normalizer':{'type':'BertNormalizer'},'pre_tokenizer':{'type':'BertPreTokenizer'},'post_processor':{'type':"
        "'TemplateProcessing','single':[{'SpecialToken':{'id':'c'}},{},{'SpecialToken':{'id':'s'}}]},"
        "'model':{'vocab':{'c':0,'s':1,'a':2,'##a':3}}}\1\1\1\1\1{'pooling_mode_cls_token':true}");
}
