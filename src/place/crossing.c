/* One run on one site, with what must reach the site before it and leave after it. */

/* The slots that a run takes from the host, and those that it leaves there. */
typedef struct infer__crossing {
    infer__slot_set imports, exports;
    uint32_t rows_in, rows_out;
    float *const *values; /* dense rows, for each slot */
    int streams;
    uint32_t streamed_layer;
} infer__crossing;

#ifdef INFER__VULKAN
/* Contexts take turns in the window. */
static int infer__run_on_gpu(infer__vk_runner *runner, const infer__batch *batch, const infer__crossing *crossing,
                             infer__output *outputs, infer_error *err) {
    const infer__vk_cut cut = {crossing->imports, crossing->exports, crossing->rows_in, crossing->rows_out};
    const infer__vk_backend *owner = runner->backend->parent ? runner->backend->parent : runner->backend;
    infer__vk_uploader *streamer = crossing->streams ? owner->weights.streamer : NULL;
    if (streamer) infer__mutex_lock(&streamer->mutex);
    const int ok = (!streamer || infer__vk_stream_layer(streamer, crossing->streamed_layer, err)) &&
                   infer__vk_run_between(runner, batch, cut, crossing->values, outputs, err);
    if (streamer) infer__mutex_unlock(&streamer->mutex);
    return ok;
}
#endif

static int infer__run_on_site(const infer__site *site, infer__runner *runner, const infer__batch *batch,
                              const infer__crossing *crossing, infer__output *outputs, infer_error *err) {
    const infer__slot_set imports = crossing->imports, exports = crossing->exports;
#ifdef INFER__VULKAN
    if (site->is_gpu) return infer__run_on_gpu((infer__vk_runner *)runner, batch, crossing, outputs, err);
#endif
    (void)site;
    int ok = 1;
    for (infer__slot slot = 0; ok && !infer__is_paused(batch) && imports >> slot; slot++)
        ok = !(imports >> slot & 1) || runner->write_slot(runner, slot, crossing->rows_in, crossing->values[slot], err);
    ok = ok && runner->run(runner, batch, outputs, err);
    for (infer__slot slot = 0; ok && !infer__is_paused(batch) && exports >> slot; slot++)
        ok = !(exports >> slot & 1) || runner->read_slot(runner, slot, crossing->rows_out, crossing->values[slot], err);
    return ok;
}
