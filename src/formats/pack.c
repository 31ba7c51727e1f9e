/* Packs 256 fitted weights into zeroed blocks: the reverse of unpack.c, which describes the layouts. */

static void infer__put_half(uint8_t *bytes, float value) {
    const uint16_t half = infer__float_to_half(value);
    memcpy(bytes, &half, sizeof half);
}

static void infer__pack_nibbles(const uint8_t *__restrict indices, uint8_t *__restrict bytes) {
    for (size_t i = 0; i < 16; i++) bytes[i] = (uint8_t)((indices[i] & 15) | indices[i + 16] << 4);
}

/* Stores `bits` bits of each index, from bit `first` up, in runs of 32. */
static void infer__pack_runs(const uint8_t *__restrict indices, int first, int bits, uint8_t *__restrict bytes) {
    for (int run = 0; run < 8; run++, indices += 32) {
        uint8_t *to = bytes + (size_t)(run * bits / 8) * 32;
        for (size_t i = 0; i < 32; i++)
            to[i] |= (uint8_t)((indices[i] >> first & ((1 << bits) - 1)) << (run * bits % 8));
    }
}

/* Eight blocks of Q4_0, Q4_1, Q5_0, Q5_1 or IQ4_NL. */
static void infer__pack_small_blocks(const infer__fit_rules *rules, const infer__fitted *fitted, uint8_t *out) {
    for (size_t block = 0; block < 8; block++, out += 16) {
        const uint8_t *indices = fitted->indices + 32 * block;
        infer__put_half(out, fitted->scales[block]);
        if (rules->has_minimum) infer__put_half(out + 2, -fitted->minimums[block]);
        out += rules->has_minimum ? 4 : 2;
        for (size_t i = 0; rules->highest - rules->lowest == 31 && i < 4; i++) {
            const uint64_t eight = infer__load_u64(indices + 8 * i);
            *out++ = (uint8_t)((eight >> 4 & 0x0101010101010101u) * 0x0102040810204080u >> 56); /* gathers the bits */
        }
        infer__pack_nibbles(indices, out);
    }
}

static void infer__pack_q2_k(const infer__fitted *fitted, uint8_t *block) {
    for (size_t group = 0; group < 16; group++)
        block[group] = (uint8_t)(fitted->scales[group] + 16 * fitted->minimums[group]);
    infer__pack_runs(fitted->indices, 0, 2, block + 16);
    infer__put_half(block + 80, fitted->scale_unit);
    infer__put_half(block + 82, fitted->minimum_unit);
}

static void infer__pack_q3_k(const infer__fitted *fitted, uint8_t *block) {
    infer__pack_runs(fitted->indices, 2, 1, block);
    infer__pack_runs(fitted->indices, 0, 2, block + 32);
    for (size_t group = 0; group < 16; group++) {
        const int scale = (int)fitted->scales[group] + 32;
        block[96 + group % 8] |= (uint8_t)((scale & 15) << (group / 8 * 4));
        block[104 + group % 4] |= (uint8_t)(scale >> 4 << (group / 4 * 2));
    }
    infer__put_half(block + 108, fitted->scale_unit);
}

/* The beginning of Q4_K and Q5_K. */
static void infer__pack_run_scales(const infer__fitted *fitted, uint8_t *block) {
    infer__put_half(block, fitted->scale_unit);
    infer__put_half(block + 2, fitted->minimum_unit);
    for (size_t run = 0; run < 4; run++) {
        const int late_scale = (int)fitted->scales[run + 4], late_minimum = (int)fitted->minimums[run + 4];
        block[4 + run] = (uint8_t)((int)fitted->scales[run] | late_scale >> 4 << 6);
        block[8 + run] = (uint8_t)((int)fitted->minimums[run] | late_minimum >> 4 << 6);
        block[12 + run] = (uint8_t)((late_scale & 15) | late_minimum << 4);
    }
}

static void infer__pack_q4_k(const infer__fitted *fitted, uint8_t *block) {
    infer__pack_run_scales(fitted, block);
    infer__pack_runs(fitted->indices, 0, 4, block + 16);
}

static void infer__pack_q5_k(const infer__fitted *fitted, uint8_t *block) {
    infer__pack_run_scales(fitted, block);
    infer__pack_runs(fitted->indices, 4, 1, block + 16);
    infer__pack_runs(fitted->indices, 0, 4, block + 48);
}

static void infer__pack_q6_k(const infer__fitted *fitted, uint8_t *block) {
    for (size_t i = 0; i < 128; i++) {
        const uint8_t *index = fitted->indices + i / 64 * 128 + i % 64;
        block[i] = (uint8_t)((index[0] & 15) | index[64] << 4);
    }
    infer__pack_runs(fitted->indices, 4, 2, block + 128);
    for (size_t group = 0; group < 16; group++) block[192 + group] = (uint8_t)(int)fitted->scales[group];
    infer__put_half(block + 208, fitted->scale_unit);
}

static void infer__pack_iq4_xs(const infer__fitted *fitted, uint8_t *block) {
    infer__put_half(block, fitted->scale_unit);
    for (size_t run = 0; run < 8; run++) {
        const int scale = (int)fitted->scales[run] + 32;
        block[2 + run / 4] |= (uint8_t)(scale >> 4 << (run % 4 * 2));
        block[4 + run / 2] |= (uint8_t)((scale & 15) << (run % 2 * 4));
        infer__pack_nibbles(fitted->indices + 32 * run, block + 8 + 16 * run);
    }
}
