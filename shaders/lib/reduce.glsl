// Finishes a tile whose sums pass through shared memory, PASS_TOKENS of each team at a time. The includer defines
// SUM_PARTS, the number of partial sums of each result, and STAGING, the vectors that it wants of `scratch` until then.

const uint TOKEN_TEAMS = TILE_TOKENS / TEAM_TOKENS;
const uint PASS_SLOTS = TOKEN_TEAMS * PASS_TOKENS;
const uint PASSES = TEAM_TOKENS / PASS_TOKENS;
const uint SUM_STRIDE = TILE_STRIPS * 4 + 1; // vectors; the odd one keeps tokens out of each other's banks
const uint TILE_QUADS = TILE_STRIPS * STRIP_QUADS;
const uint PASS_QUADS = PASS_SLOTS * TILE_QUADS;
// When decoding, a trip to memory after the sums is a large share of the kernel's time.
const bool HAS_EXTRAS = HAS(DO_BIAS | DO_ADD | DO_GATE_STORED | DO_TIMES_EACH | DO_TIMES_SIGMOID);
const bool EARLY_EXTRAS = HAS_EXTRAS && TILE_TOKENS <= FEW_ROWS && PASS_QUADS <= THREADS;
const uint SQUARE_THREADS = 16; // for each token

shared uvec4 scratch[LARGER(SUM_PARTS * PASS_SLOTS * SUM_STRIDE, STAGING)];
shared float input_squares[FACTOR == FACTOR_SQUARES ? TILE_TOKENS * SQUARE_THREADS : 1];

shared Extras early_extras[EARLY_EXTRAS ? PASS_QUADS : 1]; // in registers they would cost every invocation

// In vectors. A slot is a token of this pass: the team's index among TOKEN_TEAMS times PASS_TOKENS, plus the token's.
uint sums_index(uint part, uint slot) {
    return (part * PASS_SLOTS + slot) * SUM_STRIDE;
}

// Puts the sum of the lane's row, among the 8 rows that start at `vector`.
void put_sum(uint vector, uint lane, float sum) {
    scratch[vector + lane / 16][lane / 4 % 4] = floatBitsToUint(sum);
}

// The token and the quad that an item of a pass stands for.
uvec2 place_of_item(uint pass, uint item) {
    const uint slot = item / TILE_QUADS;
    return uvec2(tile.first_token + slot / PASS_TOKENS * TEAM_TOKENS + pass * PASS_TOKENS + slot % PASS_TOKENS,
                 tile.first_strip * STRIP_QUADS + item % TILE_QUADS);
}

// Call this once the first weights are on their way.
void begin_finishing() {
    const uint thread = gl_LocalInvocationIndex;
    if (EARLY_EXTRAS) {
        const uvec2 place = place_of_item(0, thread);
        if (thread < PASS_QUADS && is_result(place.x, place.y)) early_extras[thread] = load_extras(place.x, place.y);
    }
    if (FACTOR != FACTOR_SQUARES) return;
    const uint ROW_VECTORS = COLUMNS / 64;
    [[unroll]] for (uint first = 0; first < TILE_TOKENS * SQUARE_THREADS; first += THREADS) {
        const uint item = first + thread;
        if (item >= TILE_TOKENS * SQUARE_THREADS) continue;
        const uint row = (tile.first_token + item / SQUARE_THREADS) * ROW_VECTORS;
        vec4 sums = vec4(0);
        [[unroll]] for (uint i = 0; i < ROW_VECTORS; i += SQUARE_THREADS) {
            const uint vector = i + item % SQUARE_THREADS;
            if (vector < ROW_VECTORS) sums += LOAD(ConstFloats4, 16, args.factors, row + item % SQUARE_THREADS, i);
        }
        input_squares[item] = sum_of(sums);
    }
}

float inverse_rms(uint tile_token) {
    float squares = 0;
    [[unroll]] for (uint i = 0; i < SQUARE_THREADS; i++) squares += input_squares[tile_token * SQUARE_THREADS + i];
    return inversesqrt(squares * (1 / float(WIDTH)) + EPSILON);
}

vec4 total_of(uint slot, uint vector) {
    vec4 total = vec4(0);
    [[unroll]] for (uint part = 0; part < SUM_PARTS; part++) {
        total += uintBitsToFloat(scratch[sums_index(part, slot) + vector]);
    }
    return total;
}

// Call this after every invocation's put_sum for the pass. A store holds back later loads, so all of those come first.
void finish_pass(uint pass) {
    const uint ROUNDS = DIVIDE_UP(PASS_QUADS, THREADS);
    uvec2 places[ROUNDS];
    Extras extras[ROUNDS];
    [[unroll]] for (uint round = 0; round < ROUNDS; round++) {
        const uint item = round * THREADS + gl_LocalInvocationIndex;
        places[round] = item < PASS_QUADS ? place_of_item(pass, item) : uvec2(tile.end_token, 0);
        const uvec2 present = min(places[round], uvec2(tile.end_token - 1, (args.row_count - 1) / 4));
        if (!EARLY_EXTRAS) extras[round] = load_extras(present.x, present.y);
    }
    barrier();
    [[unroll]] for (uint round = 0; round < ROUNDS; round++) {
        const uint item = round * THREADS + gl_LocalInvocationIndex, token = places[round].x, quad = places[round].y;
        vec4 values = vec4(0);
        if (is_result(token, quad)) {
            if (EARLY_EXTRAS) extras[round] = early_extras[item];
            if (FACTOR == FACTOR_SQUARES) extras[round].factor *= inverse_rms(token - tile.first_token);
            const uint slot = item / TILE_QUADS, vector = item % TILE_QUADS / STRIP_QUADS * 4 + item % STRIP_QUADS;
            const vec4 gated_sums = PAIRED ? total_of(slot, vector + 2) : vec4(0);
            values = finish_quad(token, quad, total_of(slot, vector), gated_sums, extras[round]);
        }
        leave_totals(token, quad, values);
        if (LEAVES_TOTALS && ROUNDS > 1) barrier();
    }
    if (PASSES > 1) barrier();
}
