// Which tokens and strips a product's workgroup takes, and from which matrix of a stack.

layout(constant_id = K_WIDTH) const uint WIDTH = 128;
layout(constant_id = K_TILE_TOKENS) const uint TILE_TOKENS = 8;
layout(constant_id = K_TILE_STRIPS) const uint TILE_STRIPS = 1;
layout(constant_id = K_STACKING) const uint STACKING = STACK_NONE;
layout(constant_id = K_STACK) const uint STACK = 1;
layout(constant_id = K_CHOICE_PARTS) const uint CHOICE_PARTS = 1;

const uint CELLS = DIVIDE_UP(WIDTH, CELL_COLUMNS), COLUMNS = CELLS * CELL_COLUMNS; // of one matrix
const uint OPERAND_COLUMNS = STACKING == STACK_GROUPS || STACKING == STACK_JOINED ? STACK * COLUMNS : COLUMNS;
const uint CHOICE_ROUNDS = STACKING == STACK_JOINED ? STACK / CHOICE_PARTS : 1;

struct Tile {
    uint first_token, end_token, first_strip;
    uvec2 weights;
    uint operand_cell;  // where the matrix's input starts
    uint result_column; // and its results
    uint matrix;        // of the stack
    float choice_weight;
};

Tile tile;

// The expert's index, and the word after it.
uvec2 route_end(uint route) {
    return ConstWords2(args.routes).at[route * (ROUTE_BYTES / 8) + ROUTE_MATRICES];
}

void follow_route(uint route) {
    tile.weights = ConstWords2(args.weights).at[route * (ROUTE_BYTES / 8)];
}

// Of a stack's results, and of each matrix's two biases.
uint padded_rows() {
    return DIVIDE_UP(args.row_count, CELL_COLUMNS) * CELL_COLUMNS;
}

// Returns false if there is nothing to do. Tiles that share weights are neighbours, so they meet in the cache.
bool find_tile() {
    const uint token_tiles =
        TILE_TOKENS <= FEW_ROWS || STACKING == STACK_SORTED ? 1 : DIVIDE_UP(args.token_count, TILE_TOKENS);
    const uint strip_tile = workgroup_index() / token_tiles;
    tile = Tile(workgroup_index() % token_tiles * TILE_TOKENS, args.token_count,
                args.first_strip + strip_tile * TILE_STRIPS, args.weights, 0, args.first_row, 0, 1);
    if (STACKING == STACK_NONE) return true;

    const uint strip_tiles = DIVIDE_UP(args.strip_count, TILE_STRIPS), route = strip_tile / strip_tiles;
    tile.first_strip = strip_tile % strip_tiles * TILE_STRIPS;
    if (STACKING != STACK_JOINED) follow_route(route);
    if (STACKING == STACK_GROUPS) {
        tile.matrix = route;
        tile.operand_cell = route * CELLS;
        tile.result_column += route * args.row_count;
    } else if (STACKING == STACK_SORTED) {
        const uvec2 end = route_end(route); // the count of tokens is above the index
        tile.matrix = end.x & 0xffffu;
        tile.first_token = end.y;
        tile.end_token = end.y + (end.x >> 16);
        return end.x >> 16 != 0;
    } else {
        tile.first_token = STACKING == STACK_APART ? route / STACK : route;
        tile.end_token = tile.first_token + 1;
    }
    if (STACKING == STACK_APART) {
        tile.matrix = route_end(route).x;
        tile.choice_weight = uintBitsToFloat(route_end(route).y);
        tile.result_column = route % STACK * padded_rows();
    }
    return true;
}

// For each of CHOICE_ROUNDS. `part` is the team's, among all the parts of a sum.
void choose_matrix(uint round, uint part) {
    if (STACKING != STACK_JOINED) return;
    const uint choice = round * CHOICE_PARTS + part % CHOICE_PARTS;
    follow_route(tile.first_token * STACK + choice);
    tile.operand_cell = choice * CELLS;
}

// The first cell of a strip. Strips past the end repeat the last one, and their results are dropped.
uint first_cell_of(uint strip) {
    return min(strip, args.strip_count - 1) * CELLS;
}
