/* Finds out whether a device deals matrix elements to lanes in a way that shaders/lib/fragment.glsl knows. */

typedef struct infer__vk_probe {
    uint16_t left[32][8];
    uint16_t right[32][8]; /* four elements, then what the left's first two are multiplied by */
    float sums[32][4];
} infer__vk_probe;

/* Small integers in no pattern, so that sums are exact and any other layout gives other sums. */
static float infer__vk_probe_value(uint32_t matrix, uint32_t outer, uint32_t inner) {
    return (float)((((matrix * 16 + outer) * 16 + inner + 1) * 2654435761u >> 13) % 15) - 7;
}

static void infer__vk_deal_probe(infer__vk_probe *probe, uint32_t left_by_rows) {
    for (uint32_t lane = 0; lane < 32; lane++) {
        for (uint32_t i = 0; i < 8; i++) {
            const uint32_t pair = lane % 4 * 2 + i % 2;
            const uint32_t side = left_by_rows ? i / 4 : i / 2 % 2, far_columns = left_by_rows ? i / 2 % 2 : i / 4;
            const float left = infer__vk_probe_value(0, lane / 4 + side * 8, pair + far_columns * 8);
            const float right = i < 4 ? infer__vk_probe_value(1, lane / 4, pair + i / 2 * 8) : 16;
            /* Denormals: the first two before their multiplication, the rest in the matrix product. */
            probe->left[lane][i] = infer__float_to_half(ldexpf(left, i < 2 ? -24 : -20));
            probe->right[lane][i] = infer__float_to_half(right);
        }
    }
}

static int infer__vk_probe_matches(const infer__vk_probe *probe) {
    for (uint32_t lane = 0; lane < 32; lane++) {
        for (uint32_t i = 0; i < 4; i++) {
            float sum = 0;
            for (uint32_t k = 0; k < 16; k++) {
                sum += infer__vk_probe_value(0, lane / 4 + i / 2 * 8, k) *
                       infer__vk_probe_value(1, lane % 4 * 2 + i % 2, k);
            }
            if (probe->sums[lane][i] != ldexpf(sum, -20)) return 0;
        }
    }
    return 1;
}

/* Steps down to the matrix tier if the layout is another, unless the fragment tier was demanded. */
static int infer__vk_confirm_fragments(infer__vk_channel *channel, int is_demanded, infer_error *err) {
    infer__vk_device *device = channel->device;
    infer__vk_buffer buffer;
    if (!infer__vk_new_buffer(device, device->heap, &buffer, sizeof(infer__vk_probe), INFER__VK_FOR_READBACK,
                              "the probe", err)) {
        return 0;
    }
    infer__vk_dispatch dispatch;
    infer__vk_init_dispatch(&dispatch, infer__kernel_probe, 32, 1);
    dispatch.arguments.copy.from = buffer.address;
    dispatch.arguments.copy.to = buffer.address + offsetof(infer__vk_probe, sums);
    int ran = 1, matches = 0;
    for (uint32_t by_rows = 0; by_rows < 2 && ran && !matches; by_rows++) {
        device->left_by_rows = by_rows;
        infer__vk_deal_probe((infer__vk_probe *)buffer.mapped, by_rows);
        ran = infer__vk_run_once(channel, &dispatch, err);
        matches = ran && infer__vk_probe_matches((const infer__vk_probe *)buffer.mapped);
    }
    infer__vk_free_buffer(device, device->heap, &buffer);
    if (!ran || matches) return ran;

    const char *name = device->adapter.info.name;
    if (is_demanded)
        return infer__fail(err, INFER_ERROR_DEVICE, "%s lays out matrix fragments in an unknown way", name);
    infer__log(device->vk.host, INFER_LOG_INFO, "%s lays out matrix fragments in an unknown way: using shared memory",
               name);
    device->tier = INFER_TIER_MATRIX;
    return 1;
}
