/* Chooses each product's kernel and tile from its shape and from what the device reports. */

enum { INFER__VK_MAX_TILE_TOKENS = 128 }; /* slots have this many spare rows, so that kernels may read whole tiles */

/* See INFER__K_* in shader_interface.h. */
typedef struct infer__vk_tiling {
    uint32_t threads;
    uint32_t tile_tokens, tile_strips;
    uint32_t team_tokens, team_strips;
    uint32_t parts, pass_tokens;
    uint32_t choice_parts; /* 0 counts as 1 */
} infer__vk_tiling;

static uint32_t infer__vk_power_of_two_from(uint32_t value) {
    uint32_t power = 1;
    while (power < value) power *= 2;
    return power;
}

static infer__vk_kernel infer__vk_product_kernel(infer_tier tier, uint32_t rows, int all_quantised) {
    if (tier == INFER_TIER_FRAGMENT) return infer__kernel_product_fragment;
    if (rows <= INFER__FEW_ROWS) return infer__kernel_product_vector;
    if (tier == INFER_TIER_MATRIX) return infer__kernel_product_matrix;
    return tier == INFER_TIER_INTEGER_DOT && all_quantised ? infer__kernel_product_integer
                                                           : infer__kernel_product_float;
}

static uint32_t infer__vk_tile_count(const infer__vk_tiling *tiling, uint32_t strips, uint32_t rows) {
    return INFER__DIVIDE_UP(rows, tiling->tile_tokens) * INFER__DIVIDE_UP(strips, tiling->tile_strips);
}

/* Of a kernel built on shaders/lib/reduce.glsl. */
static uint32_t infer__vk_reduce_bytes(const infer__vk_tiling *tiling, uint32_t sum_parts, uint32_t staging_bytes) {
    const uint32_t slots = tiling->tile_tokens / tiling->team_tokens * tiling->pass_tokens;
    const uint32_t sum_bytes = sum_parts * slots * (tiling->tile_strips * 4 + 1) * 16;
    const uint32_t early_bytes =
        tiling->tile_tokens <= INFER__FEW_ROWS ? slots * (tiling->tile_strips * 4 * 80 + 64) : 0;
    return INFER__MAX(sum_bytes, staging_bytes) + early_bytes + tiling->threads * 4 + 256;
}

static int infer__vk_fits(const infer__vk_device *device, uint32_t threads, uint32_t shared_bytes) {
    if (device->emulates_fragments && device->tier == INFER_TIER_FRAGMENT) shared_bytes += threads * 24;
    return threads <= device->adapter.limits.invocations && shared_bytes <= device->adapter.limits.shared_memory_bytes;
}

/* Fills in what follows from the tile, team strips and parts, and returns whether the device can run the result. */
static int infer__vk_complete_fragment_tiling(const infer__vk_device *device, const infer__vk_matrix *matrix,
                                              infer__vk_tiling *tiling) {
    tiling->team_tokens = tiling->tile_tokens;
    tiling->threads = 32 * tiling->parts * (tiling->tile_strips / tiling->team_strips);
    tiling->pass_tokens = INFER__MIN(tiling->tile_tokens, 16);
    /* Under NVIDIA's driver, a processor's workgroups seem to get 64 KiB of shared memory between them. */
    const int is_large = infer__vk_reduce_bytes(tiling, tiling->parts, 0) > 80 * tiling->threads;
    if (tiling->pass_tokens == 16 && (is_large || tiling->tile_tokens % 16)) tiling->pass_tokens = 8;
    const uint32_t grid_bytes = 4 * infer__vk_find_grid(matrix->layout).size;
    return infer__vk_fits(device, tiling->threads, infer__vk_reduce_bytes(tiling, tiling->parts, 0) + grid_bytes);
}

/* Microseconds for `count` workgroups that share a processor. Each cell costs a trip to memory, the teams' arithmetic
 * and the input's traffic; finishing costs by the result. The constants are fitted to tools/tune.c's timings. */
static double infer__vk_wave_time(const infer__vk_tiling *tiling, uint32_t cells, uint32_t count) {
    const double strips = (double)count * tiling->parts * tiling->tile_strips, tokens = tiling->tile_tokens / 128.0;
    const double cell_time = 0.58 + strips * (0.080 * tokens + 0.013) + 0.066 * count * tiling->parts * tokens;
    const uint32_t steps = INFER__DIVIDE_UP(cells, tiling->parts);
    return count ? 0.28 * strips * tokens + steps * cell_time : 0;
}

/* Workgroups that a processor holds, as its registers allow. */
static uint32_t infer__vk_resident_tiles(const infer__vk_tiling *tiling) {
    const uint32_t team_sums = tiling->tile_tokens * tiling->team_strips;
    return (team_sums >= 80 ? 256 : team_sums >= 64 ? 384 : team_sums >= 32 ? 512 : 768) / tiling->threads;
}

static double infer__vk_fragment_time(const infer__vk_device *device, const infer__vk_tiling *tiling, uint32_t cells,
                                      uint32_t strips, uint32_t rows) {
    const uint32_t at_once = infer__vk_resident_tiles(tiling);
    if (!at_once) return DBL_MAX;
    const uint32_t in_turn = INFER__DIVIDE_UP(infer__vk_tile_count(tiling, strips, rows), device->adapter.processors);
    const uint32_t full_waves = in_turn / at_once;
    return full_waves * infer__vk_wave_time(tiling, cells, at_once) +
           infer__vk_wave_time(tiling, cells, in_turn % at_once);
}

/* `only_tokens` is 0, or the tokens that a tile must have. */
static infer__vk_tiling infer__vk_many_row_tiling(const infer__vk_device *device, const infer__vk_matrix *matrix,
                                                  uint32_t strips, uint32_t rows, uint32_t only_tokens) {
    /* Teams along the rows and along the cells: 4, 8 or 16 in all, to load a processor's four schedulers alike. */
    static const uint8_t teams[][2] = {{8, 1}, {4, 1}, {4, 2}, {2, 2}, {2, 4}, {1, 4}, {1, 8}, {1, 16}};
    infer__vk_tiling best, tiling;
    INFER__ZERO(best);
    INFER__ZERO(tiling);
    double least_time = DBL_MAX;
    /* Two strips of F32 would not fit in the registers. Those of F16 fit only just, and are slow in the largest tiles,
     * but one alone does not repay loading the input. */
    const uint32_t bits = matrix->layout->low_bits, most_strips = bits == 16 ? 8 : 16;
    for (tiling.team_strips = bits <= 16 ? 2 : 1; tiling.team_strips > (bits == 16); tiling.team_strips--) {
        for (tiling.tile_tokens = 64; tiling.tile_tokens > INFER__FEW_ROWS; tiling.tile_tokens -= 8) {
            for (size_t i = 0; i < INFER__COUNT(teams) && (!only_tokens || tiling.tile_tokens == only_tokens); i++) {
                tiling.tile_strips = teams[i][0] * tiling.team_strips;
                tiling.parts = teams[i][1];
                if (tiling.parts > matrix->cells || tiling.tile_strips > most_strips ||
                    !infer__vk_complete_fragment_tiling(device, matrix, &tiling))
                    continue;
                const double time = infer__vk_fragment_time(device, &tiling, matrix->cells, strips, rows);
                if (time >= least_time) continue;
                least_time = time;
                best = tiling;
            }
        }
    }
    return best;
}

/* The most efficient tile. Returns whether the matrix can take it. */
static int infer__vk_large_tiling(const infer__vk_device *device, const infer__vk_matrix *matrix,
                                  infer__vk_tiling *large) {
    INFER__ZERO(*large);
    large->tile_tokens = 64;
    large->tile_strips = 16;
    large->team_strips = 2;
    large->parts = 1;
    return infer__vk_is_quantised(matrix->layout) && infer__vk_complete_fragment_tiling(device, matrix, large);
}

/* A last wave of large tiles may leave many processors idle. Returns how many strips should take them, in whole waves,
 * with the rest left to be cut finer; or 0 if that gains nothing. */
static uint32_t infer__vk_strips_in_large_tiles(const infer__vk_device *device, const infer__vk_matrix *matrix,
                                                uint32_t strips, uint32_t rows, const infer__vk_tiling *large) {
    const uint32_t wave = device->adapter.processors * infer__vk_resident_tiles(large);
    const uint32_t tiles = infer__vk_tile_count(large, strips, rows) / wave * wave;
    const uint32_t first = INFER__MIN(tiles / INFER__DIVIDE_UP(rows, large->tile_tokens) * large->tile_strips, strips);
    if (!first || first == strips) return 0;
    const infer__vk_tiling whole = infer__vk_many_row_tiling(device, matrix, strips, rows, 0);
    const infer__vk_tiling rest = infer__vk_many_row_tiling(device, matrix, strips - first, rows, 0);
    const double apart = infer__vk_fragment_time(device, large, matrix->cells, first, rows) +
                         infer__vk_fragment_time(device, &rest, matrix->cells, strips - first, rows);
    return apart < infer__vk_fragment_time(device, &whole, matrix->cells, strips, rows) ? first : 0;
}

/* One strip a workgroup, cut among teams. If all the workgroups can run at once, they take as many teams as that
 * allows: the time is then that of one team's trips to memory. Otherwise fewer teams mean less work in starting and
 * finishing. */
static infer__vk_tiling infer__vk_few_row_tiling(const infer__vk_device *device, const infer__vk_matrix *matrix,
                                                 uint32_t strips, uint32_t rows) {
    infer__vk_tiling tiling;
    INFER__ZERO(tiling);
    tiling.tile_tokens = infer__vk_power_of_two_from(rows);
    tiling.tile_strips = tiling.team_strips = 1;
    const uint32_t per_processor = INFER__DIVIDE_UP(strips, device->adapter.processors);
    const int is_unrolled = rows == 1 && infer__vk_is_quantised(matrix->layout); /* see lib/one_token.glsl */
    const int is_lean = matrix->layout->low_bits <= 4 && rows == 2;              /* in registers */
    tiling.parts = per_processor <= (is_unrolled ? 6u : 16u) ? 8 : 4;
    if (per_processor == 3 && is_lean) tiling.parts = 12;
    if (per_processor <= 2) tiling.parts = 16;
    if (per_processor > 4 && matrix->cells <= 16) tiling.parts = 4;
    if (per_processor > 1 && matrix->cells < 2 * tiling.parts) tiling.parts = INFER__MIN(tiling.parts, 8);
    while (tiling.parts > 1 &&
           (tiling.parts > matrix->cells || !infer__vk_complete_fragment_tiling(device, matrix, &tiling))) {
        tiling.parts /= 2;
    }
    infer__vk_complete_fragment_tiling(device, matrix, &tiling);
    return tiling;
}

static infer__vk_tiling infer__vk_vector_tiling(const infer__vk_device *device, const infer__vk_matrix *matrix,
                                                uint32_t strips, uint32_t rows) {
    infer__vk_tiling tiling;
    INFER__ZERO(tiling);
    tiling.tile_tokens = tiling.team_tokens = tiling.pass_tokens = infer__vk_power_of_two_from(rows);
    /* Two strips share each load of the input, where that leaves enough workgroups. */
    const int is_tall = strips >= 4 * device->adapter.processors && infer__vk_is_quantised(matrix->layout);
    tiling.tile_strips = is_tall ? 2 : 1;
    for (tiling.threads = is_tall ? 256 : 512; tiling.threads > 32; tiling.threads /= 2) {
        const uint32_t teams = tiling.threads / 32;
        if (teams <= matrix->cells &&
            infer__vk_fits(device, tiling.threads, infer__vk_reduce_bytes(&tiling, teams * 4, 0)))
            break;
    }
    return tiling;
}

static uint32_t infer__vk_strip_team_bytes(infer__vk_kernel kernel, const infer__vk_tiling *tiling) {
    if (kernel == infer__kernel_product_integer) return tiling->tile_strips * 64 * 48;
    if (kernel == infer__kernel_product_float) return (tiling->tile_strips * 16 + tiling->tile_tokens) * 128;
    return infer__vk_reduce_bytes(tiling, 1, (tiling->tile_strips * 16 + tiling->tile_tokens) * 80);
}

/* Halves a subgroup's share of the tile, keeping it near square, until there is one for each subgroup. Returns whether
 * the matrices are small enough for that. */
static int infer__vk_deal_subgroups(const infer__vk_adapter *adapter, infer__vk_tiling *tiling) {
    tiling->team_strips = tiling->tile_strips;
    tiling->team_tokens = tiling->tile_tokens;
    tiling->pass_tokens = adapter->matrix_n;
    for (uint32_t teams = 1; teams * adapter->info.subgroup_size < tiling->threads; teams *= 2) {
        const int can_cut_tokens = tiling->team_tokens > adapter->matrix_n;
        if (tiling->team_strips > 1 && (tiling->team_strips * 16 >= tiling->team_tokens || !can_cut_tokens)) {
            tiling->team_strips /= 2;
        } else if (can_cut_tokens) {
            tiling->team_tokens /= 2;
        } else {
            return 0;
        }
    }
    return 1;
}

/* For the kernels in which each 32 invocations unpack one strip: the largest tile that fits and keeps the device busy.
 */
static infer__vk_tiling infer__vk_strip_team_tiling(const infer__vk_device *device, infer__vk_kernel kernel,
                                                    uint32_t strips, uint32_t rows, uint32_t only_tokens) {
    static const uint32_t tiles[][2] = {{8, 128}, {8, 64}, {4, 64}, {4, 32}, {2, 64}, {2, 32}}; /* strips, tokens */
    infer__vk_tiling best, tiling;
    INFER__ZERO(best);
    INFER__ZERO(tiling);
    for (size_t i = 0; i < INFER__COUNT(tiles); i++) {
        tiling.tile_strips = tiles[i][0];
        tiling.tile_tokens = tiles[i][1];
        tiling.threads = 32 * tiling.tile_strips;
        if (only_tokens && tiling.tile_tokens != only_tokens) continue;
        if (kernel == infer__kernel_product_matrix && !infer__vk_deal_subgroups(&device->adapter, &tiling)) continue;
        if (!infer__vk_fits(device, tiling.threads, infer__vk_strip_team_bytes(kernel, &tiling))) continue;
        best = tiling;
        const int is_filled = INFER__ROUND_UP(rows, tiling.tile_tokens) <= INFER__ROUND_UP(rows, 32) * 5 / 4;
        if (is_filled && infer__vk_tile_count(&tiling, strips, rows) * 10 >= device->adapter.processors * 9) break;
    }
    return best;
}

/* `strips` counts those of the matrices that run beside this one too. */
static infer__vk_tiling infer__vk_choose_tiling(const infer__vk_device *device, infer__vk_kernel kernel,
                                                const infer__vk_matrix *matrix, uint32_t strips, uint32_t rows) {
    if (kernel == infer__kernel_product_vector) return infer__vk_vector_tiling(device, matrix, strips, rows);
    if (kernel != infer__kernel_product_fragment) return infer__vk_strip_team_tiling(device, kernel, strips, rows, 0);
    if (rows <= INFER__FEW_ROWS) return infer__vk_few_row_tiling(device, matrix, strips, rows);
    return infer__vk_many_row_tiling(device, matrix, strips, rows, 0);
}

/* ---- Experts ---- */

/* For one token, whose sum runs through the matrices of `used` experts. Teams divide the experts first. */
static infer__vk_tiling infer__vk_joined_tiling(const infer__vk_device *device, infer__vk_kernel kernel,
                                                const infer__vk_matrix *matrix, uint32_t strips, uint32_t used) {
    infer__vk_matrix joined = *matrix;
    joined.cells *= used;
    infer__vk_tiling tiling = infer__vk_choose_tiling(device, kernel, &joined, strips, 1);
    const uint32_t teams = tiling.threads / 32;
    for (tiling.choice_parts = INFER__MIN(teams, used); used % tiling.choice_parts;) tiling.choice_parts--;
    tiling.parts = tiling.choice_parts * INFER__MIN(teams / tiling.choice_parts, matrix->cells);
    tiling.threads = 32 * tiling.parts;
    return tiling;
}

/* The tokens of each tile, when `choices` are sorted among `experts`: so many that most experts need one tile. */
static uint32_t infer__vk_sorted_tile_tokens(const infer__vk_device *device, uint32_t choices, uint32_t experts) {
    const double mean = (double)choices / experts, most = mean + 2 * sqrt(mean);
    if (device->tier != INFER_TIER_FRAGMENT) return most > 64 ? 64 : 32;
    return (uint32_t)fmin(fmax(8 * ceil(most / 8), 16), 64);
}

/* `strips` counts those of every tile of tokens. */
static infer__vk_tiling infer__vk_sorted_tiling(const infer__vk_device *device, infer__vk_kernel kernel,
                                                const infer__vk_matrix *matrix, uint32_t strips, uint32_t tokens) {
    if (kernel != infer__kernel_product_fragment)
        return infer__vk_strip_team_tiling(device, kernel, strips, tokens, tokens);
    return infer__vk_many_row_tiling(device, matrix, strips, tokens, tokens);
}
