/* Chooses how attention divides a batch among workgroups. shaders/lib/attention.glsl explains lines and runs. */

typedef struct infer__vk_attention_tiling {
    infer__vk_kernel kernel;
    uint32_t threads, tile_lines, parts, staged_chunks, head_parts;
} infer__vk_attention_tiling;

enum {
    INFER__VK_PARTIALS_BYTES = 32 << 20,
    INFER__VK_NARROW_HEAD = 256, /* the widest that one team's registers hold */
    INFER__VK_UNSPLIT_KEYS = 512 /* up to here, merging costs more than dividing the keys saves */
};

static uint32_t infer__vk_group(const infer__attention *attention) {
    return attention->heads / attention->kv_heads;
}

static uint32_t infer__vk_attention_bytes(const infer__vk_attention_tiling *tiling, const infer__attention *attention,
                                          int is_decoding) {
    const uint32_t padded = infer__vk_padded_head(attention);
    const uint32_t live = is_decoding ? INFER__MIN(infer__vk_group(attention), tiling->tile_lines) : tiling->tile_lines;
    const uint32_t common = tiling->threads * 4 + (is_decoding ? live * padded * 2 : 0) + 64;
    if (tiling->kernel == infer__kernel_attention_float)
        return common + live * padded * 4 + tiling->tile_lines * 532 + 512;
    const uint32_t merging = tiling->parts > 1 ? tiling->parts * live * (padded * 4 + 16) : 0;
    const uint32_t adding = tiling->head_parts > 1 ? tiling->threads * (live <= 8 ? 32 : 64) : 0;
    return common + merging + adding + tiling->staged_chunks * padded * 128;
}

static int infer__vk_attention_fits(const infer__vk_device *device, const infer__vk_attention_tiling *tiling,
                                    const infer__attention *attention, int is_decoding) {
    return infer__vk_fits(device, tiling->threads, infer__vk_attention_bytes(tiling, attention, is_decoding));
}

static infer__vk_attention_tiling infer__vk_float_attention(const infer__vk_device *device,
                                                            const infer__attention *attention, uint32_t lines,
                                                            int is_decoding) {
    infer__vk_attention_tiling tiling = {infer__kernel_attention_float, 128, 16, 4, 0, 1};
    while (tiling.tile_lines > 4 &&
           (tiling.tile_lines / 2 >= lines || tiling.tile_lines * infer__vk_padded_head(attention) > 2048 ||
            !infer__vk_attention_fits(device, &tiling, attention, is_decoding))) {
        tiling.tile_lines /= 2;
    }
    return tiling;
}

/* The fewest teams that can divide a head and take up to four slices each. */
static uint32_t infer__vk_head_parts(const infer__attention *attention) {
    const uint32_t slices = infer__vk_padded_head(attention) / 32;
    uint32_t parts = 1;
    while (slices % parts || slices / parts > 4) parts++;
    return parts;
}

/* Teams that each read their own keys finish soonest when there are few lines or few keys. */
static infer__vk_attention_tiling infer__vk_direct_attention(const infer__vk_device *device,
                                                             const infer__attention *attention, uint32_t runs,
                                                             uint32_t keys, int is_decoding) {
    const uint32_t groups = runs * attention->kv_heads, processors = device->adapter.processors;
    const uint32_t head_parts = infer__vk_head_parts(attention) == 2 ? 2 : 1;
    /* Eight teams take a whole processor. They need more than four chunks of keys, or more new heads than four can
     * rotate at once. */
    const int has_work =
        keys > 4 * 32 || head_parts > 1 || (infer__vk_group(attention) + 2) * attention->head_size > 4 * 32 * 8;
    const uint32_t teams = !is_decoding                       ? (groups > 4 * processors ? head_parts : 4)
                           : groups <= processors && has_work ? 8
                           : groups <= 2 * processors         ? 4
                                                              : 2;
    infer__vk_attention_tiling tiling = {infer__kernel_attention_fragment, 0, 16, teams / head_parts, 0, head_parts};
    for (;; tiling.parts /= 2) {
        tiling.threads = 32 * tiling.parts * head_parts;
        if (tiling.parts == 1 || infer__vk_attention_fits(device, &tiling, attention, is_decoding)) return tiling;
    }
}

static infer__vk_attention_tiling infer__vk_staged_attention(const infer__vk_device *device,
                                                             const infer__attention *attention, uint32_t lines) {
    infer__vk_attention_tiling tiling = {infer__kernel_attention_fragment, 0, 0, 1, 0, 1};
    /* Enough teams to share the fetching of a wide head. */
    tiling.tile_lines = INFER__MAX(infer__vk_power_of_two_from(lines), attention->head_size > 128 ? 64u : 32u);
    tiling.tile_lines = INFER__MIN(tiling.tile_lines, device->adapter.limits.invocations >= 256 ? 128u : 64u);
    tiling.threads = 2 * tiling.tile_lines;
    tiling.staged_chunks = tiling.threads == 256 ? 2 : 1;
    while (tiling.staged_chunks && !infer__vk_attention_fits(device, &tiling, attention, 0)) tiling.staged_chunks--;
    return tiling;
}

/* For many lines, with teams that divide the head. */
static infer__vk_attention_tiling infer__vk_wide_attention(const infer__vk_device *device,
                                                           const infer__attention *attention, uint32_t lines) {
    infer__vk_attention_tiling tiling = {infer__kernel_attention_fragment, 0, lines > 256 ? 32u : 16u, 1, 0, 1};
    tiling.head_parts = infer__vk_head_parts(attention);
    for (; tiling.tile_lines >= 16; tiling.tile_lines /= 2) {
        tiling.threads = 2 * tiling.tile_lines * tiling.head_parts;
        if (infer__vk_attention_fits(device, &tiling, attention, 0)) return tiling;
    }
    return infer__vk_float_attention(device, attention, lines, 0);
}

/* `lines` and `keys` are those of the longest run. */
static infer__vk_attention_tiling infer__vk_choose_attention(const infer__vk_device *device,
                                                             const infer__attention *attention, uint32_t runs,
                                                             uint32_t lines, uint32_t keys, int is_decoding) {
    if (device->tier != INFER_TIER_FRAGMENT) return infer__vk_float_attention(device, attention, lines, is_decoding);
    const int is_small = lines <= 16 || (lines <= 512 && keys <= 256);
    /* Staging a head of eight slices spills registers, and pays only over many keys. */
    const int stages_badly = !is_decoding && !is_small && attention->head_size > 192 && keys <= 1024;
    if (attention->head_size > INFER__VK_NARROW_HEAD || stages_badly)
        return infer__vk_wide_attention(device, attention, lines);
    return is_decoding || is_small || attention->latent_size
               ? infer__vk_direct_attention(device, attention, runs, keys, is_decoding)
               : infer__vk_staged_attention(device, attention, lines);
}

/* How many workgroups share the keys of one tile: enough to fill the device. `keys` is a power of two. */
static uint32_t infer__vk_choose_splits(const infer__vk_device *device, const infer__attention *attention,
                                        const infer__vk_attention_tiling *tiling, uint32_t tile_count, uint32_t keys) {
    const int is_wide = attention->head_size > INFER__VK_NARROW_HEAD; /* and so has one part */
    if (keys <= INFER__VK_UNSPLIT_KEYS && !is_wide) return 1;
    const uint32_t resident =
        tiling->kernel == infer__kernel_attention_float ? 4 : INFER__MAX(256 / tiling->threads, 1);
    const uint32_t to_fill = device->adapter.processors * resident / (tile_count * attention->kv_heads);
    const uint32_t with_work = keys / INFER__MAX(32 * tiling->parts, is_wide ? 32u : 128u);
    return INFER__MAX(INFER__MIN(to_fill, with_work), 1);
}
