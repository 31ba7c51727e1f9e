/* A checkpoint is the model in F32, which any engine can run, with the rest of the training's state as metadata. The
 * vocabulary follows from the text, so a run that resumes learns it again. */
#include "train.h"

enum { FORMAT_VERSION = 1 };

static uint64_t checksum(const trainer *run) {
    return hash_bytes((uint64_t)run->step, run->weights, 3 * run->networks->weight_count * sizeof(float));
}

void checkpoint_save(const char *path, metadata list, const trainer *run, uint64_t text_hash) {
    put_integer(&list, "train.version", INFER_VALUE_U32, FORMAT_VERSION);
    put_integer(&list, "train.text_hash", INFER_VALUE_U64, (int64_t)text_hash);
    put_integer(&list, "train.step", INFER_VALUE_I32, run->step);
    put_integer(&list, "train.checksum", INFER_VALUE_U64, (int64_t)checksum(run));
    put_array(&list, "train.moments", INFER_VALUE_F32, run->means, 2 * run->networks->weight_count);
    model_write(path, &list, run->networks, INFER_TYPE_F32);
}

static int64_t integer_of(const infer_gguf *file, const char *path, const char *key) {
    const infer_value *value = infer_gguf_value(file, key);
    if (!value) fail("'%s' is not a checkpoint of this trainer: it has no %s", path, key);
    return value->integer;
}

void checkpoint_load(const char *path, const metadata *list, trainer *run, uint64_t text_hash) {
    infer_error err;
    infer_gguf *file = infer_gguf_open(path, NULL, &err);
    if (!file) fail("cannot resume from '%s': %s", path, err.message);
    const long long version = integer_of(file, path, "train.version");
    if (version != FORMAT_VERSION) fail("'%s' has format version %lld, not %d", path, version, FORMAT_VERSION);
    if ((uint64_t)integer_of(file, path, "train.text_hash") != text_hash) fail("'%s' is of another text", path);
    for (const infer_value *wanted = list->values; wanted < list->values + list->count; wanted++) {
        if (wanted->type != INFER_VALUE_U32) continue;
        const long long found = integer_of(file, path, wanted->key);
        if (found != wanted->integer)
            fail("'%s' has %s %lld, and the options give %lld", path, wanted->key, found, (long long)wanted->integer);
    }

    /* The checksum finds whatever is missing here, too. */
    const network *net = run->networks;
    for (const node *n = net->nodes; n <= net->logits; n++) {
        const infer_tensor *tensor = n->operation ? NULL : infer_gguf_tensor(file, n->name);
        if (tensor && tensor->size == n->rows * n->columns * sizeof(float))
            memcpy(n->value, tensor->data, tensor->size);
    }
    const infer_value *moments = infer_gguf_value(file, "train.moments");
    if (moments && moments->element_type == INFER_VALUE_F32 && moments->count == 2 * net->weight_count)
        memcpy(run->means, moments->elements, moments->count * sizeof(float));
    run->step = (int)integer_of(file, path, "train.step");
    if ((uint64_t)integer_of(file, path, "train.checksum") != checksum(run)) fail("'%s' is damaged", path);
    infer_gguf_free(file);
}
