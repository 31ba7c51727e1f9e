/* The container of saved state, which docs/state.md lays out: a header, tagged sections, and a checksum. */

enum { INFER__STATE_VERSION = 3 };

#define INFER__STATE_MAGIC "infer.st"

typedef struct infer__state_header {
    char magic[8];
    uint64_t version, size, model, adapters;
} infer__state_header;

/* A tag that is not known is refused. */
typedef enum infer__section_tag {
    INFER__SECTION_STREAM,
    INFER__SECTION_TOKENS,
    INFER__SECTION_REPLY,
    INFER__SECTION_MESSAGES,
    INFER__SECTION_LAYOUT,
    INFER__SECTION_PAGES,
    INFER__SECTION_COUNT
} infer__section_tag;

/* ---- A 64-bit hash. It finds damage, and is no defence against forgery. ---- */

typedef struct infer__digest {
    uint64_t value, word, size;
} infer__digest;

/* One to one in each argument, so a change within one word always shows. */
static uint64_t infer__digest_mix(uint64_t value, uint64_t word) {
    value = (value ^ word) * 0x9e3779b97f4a7c15u + 1;
    return value ^ value >> 29;
}

static void infer__digest_add(infer__digest *digest, const void *data, size_t size) {
    const uint8_t *bytes = (const uint8_t *)data;
    for (size_t at = 0; at < size;) {
        if (digest->size % 8 == 0 && size - at >= 8) {
            const size_t start = at;
            uint64_t value = digest->value;
            for (uint64_t word; size - at >= 8; at += 8) {
                memcpy(&word, bytes + at, sizeof word);
                value = infer__digest_mix(value, word);
            }
            digest->value = value;
            digest->size += at - start;
            continue;
        }
        digest->word |= (uint64_t)bytes[at++] << digest->size++ % 8 * 8;
        if (digest->size % 8) continue;
        digest->value = infer__digest_mix(digest->value, digest->word);
        digest->word = 0;
    }
}

static uint64_t infer__digest_end(const infer__digest *digest) {
    return infer__digest_mix(infer__digest_mix(digest->value, digest->word), digest->size);
}

/* Covers the architecture's settings, the vocabulary, and stretches from all over each tensor. Training changes nearly
 * every weight, and reading them all would take seconds. A model's name and chat template are left out. */
static uint64_t infer__model_fingerprint(const infer_model *model) {
    const uint64_t stretches = 16, stretch_bytes = 256;
    infer__digest digest = {0, 0, 0};
    size_t count;
    const char *architecture = model->info.architecture;
    const infer_value *values = infer_gguf_values(model->gguf, &count);
    for (const infer_value *value = values; value < values + count; value++) {
        if (strncmp(value->key, architecture, strlen(architecture)) != 0) continue;
        infer__digest_add(&digest, value->key, strlen(value->key));
        infer__digest_add(&digest, &value->number, sizeof value->number);
        infer__digest_add(&digest, value->string.data, value->string.length);
    }
    for (int32_t id = 0; id < model->tokenizer->vocabulary.size; id++) {
        const infer_string bytes = infer_tokenizer_token(model->tokenizer, id).bytes;
        infer__digest_add(&digest, bytes.data, bytes.length + 1);
    }
    const infer_tensor *tensors = infer_gguf_tensors(model->gguf, &count);
    for (const infer_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const uint64_t piece = INFER__MIN(tensor->size, stretch_bytes);
        infer__digest_add(&digest, tensor->name, strlen(tensor->name));
        infer__digest_add(&digest, &tensor->size, sizeof tensor->size);
        for (uint64_t i = 0; i < stretches; i++) {
            infer__digest_add(&digest, (const char *)tensor->data + (tensor->size - piece) * i / (stretches - 1),
                              (size_t)piece);
        }
    }
    return infer__digest_end(&digest);
}

static uint64_t infer__adapters_digest(const infer_context *context) {
    return context->adapted ? context->adapted->digest : 0;
}

/* ---- Writing ---- */

typedef struct infer__state_output {
    char *memory; /* with room for it all; or NULL */
#ifndef INFER_NO_STDIO
    infer__new_file *file;
#endif
    infer__digest digest;
} infer__state_output;

static int infer__state_write(infer__state_output *output, const void *data, size_t size, infer_error *err) {
    if (output->memory && size) memcpy(output->memory + output->digest.size, data, size);
    infer__digest_add(&output->digest, data, size);
#ifndef INFER_NO_STDIO
    if (output->file) return infer__new_file_write(output->file, data, size, err);
#endif
    (void)err;
    return 1;
}

typedef struct infer__section {
    const void *data; /* may be unaligned */
    uint64_t size;
} infer__section;

static uint64_t infer__state_size(const infer__section *sections) {
    uint64_t size = sizeof(infer__state_header) + sizeof(uint64_t);
    for (int tag = 0; tag < INFER__SECTION_COUNT; tag++) size += 2 * sizeof(uint64_t) + sections[tag].size;
    return size;
}

/* Writes all that comes before the pages, which are the last section. */
static int infer__state_write_start(infer__state_output *output, const infer_context *context,
                                    const infer__section *sections, infer_error *err) {
    infer__state_header header = {{0},
                                  INFER__STATE_VERSION,
                                  infer__state_size(sections),
                                  infer__model_fingerprint(context->model),
                                  infer__adapters_digest(context)};
    memcpy(header.magic, INFER__STATE_MAGIC, sizeof header.magic);
    int ok = infer__state_write(output, &header, sizeof header, err);
    for (uint64_t tag = 0; ok && tag < INFER__SECTION_COUNT; tag++) {
        const uint64_t label[2] = {tag, sections[tag].size};
        ok = infer__state_write(output, label, sizeof label, err) &&
             (tag == INFER__SECTION_PAGES ||
              infer__state_write(output, sections[tag].data, (size_t)sections[tag].size, err));
    }
    return ok;
}

static int infer__state_write_end(infer__state_output *output, infer_error *err) {
    const uint64_t checksum = infer__digest_end(&output->digest);
    return infer__state_write(output, &checksum, sizeof checksum, err);
}

/* ---- Reading ---- */

static int infer__fail_damaged_state(const char *cause, infer_error *err) {
    return infer__fail(err, INFER_ERROR_CORRUPT, "the saved state is damaged: %s", cause);
}

/* Checks the container and finds its sections. One that is absent is left empty. */
static int infer__state_open(const infer_context *context, const char *data, size_t size, infer__section *sections,
                             infer_error *err) {
    infer__state_header header;
    uint64_t checksum, label[2];
    if (size < sizeof header.magic || memcmp(data, INFER__STATE_MAGIC, sizeof header.magic) != 0) {
        return infer__fail(err, INFER_ERROR_CORRUPT, "this is not saved state");
    }
    if (size < sizeof header + sizeof checksum) return infer__fail_damaged_state("it is cut off", err);
    memcpy(&header, data, sizeof header);
    if (header.version != INFER__STATE_VERSION) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the saved state has version %llu, and this library reads %d",
                           (unsigned long long)header.version, INFER__STATE_VERSION);
    }
    /* The buffer may be longer: the state shrinks if its cache is trimmed after the caller has asked for its size. */
    if (header.size > size || header.size < sizeof header + sizeof checksum)
        return infer__fail_damaged_state("it is cut off", err);
    const size_t end = (size_t)header.size - sizeof checksum;
    infer__digest digest = {0, 0, 0};
    infer__digest_add(&digest, data, end);
    memcpy(&checksum, data + end, sizeof checksum);
    if (checksum != infer__digest_end(&digest)) return infer__fail_damaged_state("its checksum is wrong", err);
    if (header.model != infer__model_fingerprint(context->model))
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the state was saved with another model");
    if (header.adapters != infer__adapters_digest(context))
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the state was saved with other adapters, or other scales");

    memset(sections, 0, INFER__SECTION_COUNT * sizeof *sections);
    for (size_t at = sizeof header; at < end; at += (size_t)label[1]) {
        if (end - at < sizeof label) return infer__fail_damaged_state("a section is cut off", err);
        memcpy(label, data + at, sizeof label);
        at += sizeof label;
        if (label[1] > end - at) return infer__fail_damaged_state("a section is cut off", err);
        if (label[0] >= INFER__SECTION_COUNT) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the saved state has a section of the unknown kind %llu",
                               (unsigned long long)label[0]);
        }
        sections[label[0]].data = data + at;
        sections[label[0]].size = label[1];
    }
    return 1;
}
