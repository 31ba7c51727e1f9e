/* Cache pages to and from their portable form. The host moves the bits; shaders/lib/cache.glsl has the device's layout.
 */

/* Where one strip's fields lie on the device. A field's place, in bits, is the sum of its position's, its slice's and
 * its dimension's. */
typedef struct infer__vk_strip_layout {
    uint32_t bits, slices;
    int keeps_octets; /* as the portable form has them */
    uint32_t position_bits[INFER__PAGE_TOKENS], dimension_bits[32];
    uint32_t scale_bytes[INFER__PAGE_TOKENS]; /* of the first slice */
} infer__vk_strip_layout;

/* An octet is four pairs, and a pair's fields lie 16 bits apart. */
static uint32_t infer__vk_field_bits(uint32_t bits, uint32_t pair, uint32_t member) {
    return pair * bits / 16 * 32 + pair * bits % 16 + member * 16;
}

static void infer__vk_lay_out_strip(const infer__vk_runner *runner, const infer__attention *attention,
                                    infer__cache_side side, infer__vk_strip_layout *layout) {
    const uint32_t bits = infer__vk_cache_bits(runner, side), slices = infer__vk_padded_head(attention) / 32,
                   octet = 8 * bits;
    layout->bits = bits;
    layout->slices = slices;
    layout->keeps_octets = side == INFER__KEYS && bits == 16;
    for (uint32_t position = 0; position < INFER__PAGE_TOKENS; position++) {
        const uint32_t chunk = position / 32, run = position % 32 / 8, key = position % 8;
        const uint32_t in_chunk = side == INFER__KEYS ? (run * 32 + key * 4) * octet
                                                      : key / 2 * octet + infer__vk_field_bits(bits, run, key % 2);
        const uint32_t scale = side == INFER__KEYS ? key * 4 + run : key / 2 * 8 + run * 2 + key % 2;
        layout->position_bits[position] = chunk * slices * 128 * octet + in_chunk;
        layout->scale_bytes[position] = slices * 256 * bits + 2 * (chunk * slices * 32 + scale);
    }
    for (uint32_t dimension = 0; dimension < 32; dimension++) {
        const uint32_t group = dimension / 8, pair = dimension % 8 / 2, member = dimension % 2;
        layout->dimension_bits[dimension] = side == INFER__KEYS
                                                ? group * octet + infer__vk_field_bits(bits, pair, member)
                                                : (pair * 32 + (group * 2 + member) * 4) * octet;
    }
}

/* Moves up to 32 dimensions of one cell, in either direction. What it moves into starts as zeros. */
static void infer__vk_move_slice(const infer__vk_strip_layout *layout, uint8_t *strip, uint32_t position,
                                 uint32_t slice, uint8_t *block, uint32_t count, int to_device) {
    const uint32_t start = layout->position_bits[position] + slice * 128 * 8 * layout->bits;
    if (layout->bits == 16) {
        for (size_t i = 0; i < count; i += layout->keeps_octets ? 8 : 1) {
            uint8_t *field = strip + (start + layout->dimension_bits[i]) / 8, *half = block + 2 * i;
            if (layout->keeps_octets) {
                memcpy(to_device ? field : half, to_device ? half : field, 16);
            } else {
                memcpy(to_device ? field : half, to_device ? half : field, 2);
            }
        }
        return;
    }
    uint8_t *scale = strip + layout->scale_bytes[position] + (size_t)slice * 64;
    memcpy(to_device ? scale : block, to_device ? block : scale, 2);
    const unsigned mask = (1u << layout->bits) - 1, sign = layout->bits == 8 ? 0x80 : 0; /* Q8_0's codes are signed */
    for (uint32_t i = 0; i < 32; i++) {
        const uint32_t bit = start + layout->dimension_bits[i], code_shift = layout->bits == 4 ? i / 16 * 4 : 0;
        uint8_t *field = strip + bit / 8, *code = block + 2 + (layout->bits == 4 ? i % 16 : i);
        if (to_device) {
            *field |= (uint8_t)(((*code >> code_shift & mask) ^ sign) << bit % 8);
        } else {
            *code |= (uint8_t)(((*field >> bit % 8 & mask) ^ sign) << code_shift);
        }
    }
}

/* One layer's strips of a page. */
static void infer__vk_move_layer(const infer__vk_runner *runner, const infer__attention *attention, uint8_t *on_device,
                                 uint8_t *portable, int to_device) {
    if (to_device) memset(on_device, 0, (size_t)infer__vk_layer_bytes(runner, attention));
    for (int i = INFER__KEYS; i <= (attention->latent_size ? INFER__KEYS : INFER__VALUES); i++) {
        const infer__cache_side side = (infer__cache_side)i;
        const size_t block_bytes = infer__cell_bytes(runner->base.cell_types[side], 32);
        const size_t cell_bytes = infer__cell_bytes(runner->base.cell_types[side], attention->head_size);
        const size_t cells = (size_t)attention->kv_heads * INFER__PAGE_TOKENS;
        infer__vk_strip_layout layout;
        infer__vk_lay_out_strip(runner, attention, side, &layout);
        if (!to_device) memset(portable, 0, cells * cell_bytes);
        for (size_t cell = 0; cell < cells; cell++, portable += cell_bytes) {
            uint8_t *strip = on_device + cell / INFER__PAGE_TOKENS * infer__vk_head_bytes(runner, attention);
            for (uint32_t slice = 0; slice < layout.slices; slice++) {
                infer__vk_move_slice(&layout, strip, cell % INFER__PAGE_TOKENS, slice, portable + slice * block_bytes,
                                     INFER__MIN(attention->head_size - 32 * slice, 32u), to_device);
            }
        }
        on_device += infer__vk_side_bytes(runner, attention, side);
    }
}

static void infer__vk_move_page(const infer__vk_runner *runner, infer__page_kind kind, uint8_t *on_device,
                                uint8_t *portable, int to_device) {
    if (kind == INFER__PAGE_STATE) {
        memcpy(to_device ? on_device : portable, to_device ? portable : on_device,
               (size_t)runner->base.page_bytes[kind]);
        return;
    }
    for (infer__strip strip = infer__strips(runner->backend->plan, kind, runner->base.cell_types);
         infer__next_strip(&strip);) {
        if (strip.side != INFER__KEYS || strip.head) continue;
        infer__vk_move_layer(runner, strip.attention, on_device + runner->layer_offsets[strip.layer],
                             portable + strip.offset, to_device);
    }
}

static int infer__vk_read_page(infer__runner *base, infer__page_kind kind, infer__page page, void *portable,
                               infer_error *err) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    const infer__vk_buffer *copy = infer__vk_host_copy(runner, base->page_bytes[kind], err);
    if (!copy || !infer__vk_copy_now(&runner->channel, copy->address, page, base->page_bytes[kind], err)) return 0;
    infer__vk_move_page(runner, kind, (uint8_t *)copy->mapped, (uint8_t *)portable, 0);
    return 1;
}

static int infer__vk_write_page(infer__runner *base, infer__page_kind kind, infer__page page, const void *portable,
                                infer_error *err) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    const infer__vk_buffer *copy = infer__vk_host_copy(runner, base->page_bytes[kind], err);
    if (!copy) return 0;
    infer__vk_move_page(runner, kind, (uint8_t *)copy->mapped, (uint8_t *)portable, 1);
    return infer__vk_copy_now(&runner->channel, page, copy->address, base->page_bytes[kind], err);
}

static int infer__vk_copy_page(infer__runner *base, infer__page_kind kind, infer__page to, infer__page from,
                               infer_error *err) {
    return infer__vk_copy_now(&((infer__vk_runner *)base)->channel, to, from, base->page_bytes[kind], err);
}

/* An offset that does not fit its 32 bits belongs to a page too large for any slab. */
static int infer__vk_offer_pages(infer__vk_runner *runner, infer_error *err) {
    const infer__plan *plan = runner->backend->plan;
    infer__runner *base = &runner->base;
    runner->layer_offsets = INFER__NEW(runner->heap, uint32_t, plan->cache_layer_count + 1, "cache layout", err);
    if (!runner->layer_offsets) return 0;
    for (uint32_t layer = 0; layer < plan->cache_layer_count; layer++) {
        const infer__attention *attention = plan->cache_layers[layer];
        uint64_t *bytes = &base->page_bytes[infer__attention_page_kind(attention)];
        runner->layer_offsets[layer] = (uint32_t)*bytes;
        *bytes += infer__vk_layer_bytes(runner, attention);
    }
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const uint64_t bytes = infer__is_visiting(step) ? infer__vk_layer_bytes(runner, &step->attention) : 0;
        runner->visit_page_bytes = INFER__MAX(runner->visit_page_bytes, bytes);
    }
    base->page_bytes[INFER__PAGE_STATE] = plan->state_floats * sizeof(float);
    base->max_slab_bytes = INFER__MIN(runner->device->adapter.limits.allocation_bytes, (uint64_t)128 << 20);
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) {
        base->max_slab_bytes = INFER__MAX(base->max_slab_bytes, base->page_bytes[kind]);
    }
    base->cell_types[INFER__KEYS] = infer__cell_type(runner->options.key_type, INFER_TYPE_F16);
    base->cell_types[INFER__VALUES] = infer__cell_type(runner->options.value_type, INFER_TYPE_F16);
    base->copy_page = infer__vk_copy_page;
    base->read_page = infer__vk_read_page;
    base->write_page = infer__vk_write_page;
    return 1;
}
