// Where repacked weights lie. repack.comp writes this layout and weights.glsl reads it.
//
// A cell is 16 rows by 128 columns, dealt to 32 lanes. Lane 4g + t owns block t (32 weights) of rows g and g + 8, its
// "sides", which is what a matrix fragment asks of a lane if the columns are taken in the order 8 from each block. A
// word holds even weights in its low half and odd ones in its high half, so one mask yields a pair of neighbours.
//
// A matrix is four planes, each ordered by strip, cell and lane:
//   low     the low bits of each weight, in 16-byte vectors
//   high    the fifth and sixth bits
//   scales  16 or 32 bits for each block; scales of a byte alternate between the sides
//   supers  32 bits for each row of two cells

// For one lane of one cell.
#define LOW_VECTORS(low_bits) ((low_bits) / 2)
#define SCALE_WORDS(scaling) ((scaling) == SCALING_HALF_MIN ? 2u : (scaling) >= SCALING_HALF ? 1u : 0u)

struct Planes {
    uvec2 low, high, scales, supers;
};

Planes find_planes(uvec2 weights, uint cell_count, uint low_bits, uint high_bits, uint scaling) {
    Planes planes;
    planes.low = weights;
    planes.high = advance(planes.low, cell_count * 256 * low_bits);
    planes.scales = advance(planes.high, cell_count * 256 * high_bits);
    planes.supers = advance(planes.scales, cell_count * 128 * SCALE_WORDS(scaling));
    return planes;
}

// These two give the word, among a lane's words of the plane, and the bit where pair 0 to 15 of a block starts.
uvec2 place_of_low_bits(uint side, uint pair, uint low_bits) {
    const uint bit = ((pair / 4 * 2 + side) * 4 + pair % 4) * low_bits;
    return uvec2(bit / 16, bit % 16);
}

// Neighbouring pairs are 4 bits apart here too, so one shift brings both their high bits into place.
uvec2 place_of_high_bits(uint side, uint pair, uint high_bits) {
    const uint field = ((pair / 8 * 2 + side) * 4 + pair % 8 / 2) * high_bits;
    const uint bit = field / 4 * 8 + field % 4 + pair % 2 * 4;
    return uvec2(bit / 16, bit % 16);
}
