// The key-value cache. For each layer and key head a page holds the keys, then the values, of two chunks of 32
// positions. A head is padded to slices of 32 dimensions. A slice of a chunk is 4 runs of 32 octets, one octet a lane,
// in the order that matrix fragments take them; with lane 4g + t,
//   a key octet    of run j is dimensions 8t to 8t + 7 of key 8j + g
//   a value octet  of run n is dimension 8(g / 2) + 2n + g % 2 of keys 8j + 2t and 8j + 2t + 1, for j from 0 to 3
// Octets of 8 or 4 bits are paired as weights are, and the chunks are followed by an f16 scale for each key and slice.
// A latent head has keys alone.
#extension GL_EXT_shader_16bit_storage : require
#include "heads.glsl"
#include "pairs.glsl"

layout(constant_id = K_KEY_BITS) const uint KEY_BITS = 16;
layout(constant_id = K_VALUE_BITS) const uint VALUE_BITS = 16;

const uint KEYS = 0, VALUES = 1;

// When decoding, a workgroup reads what it has just written.
#ifndef SEEN_BY_WORKGROUP
#define SEEN_BY_WORKGROUP coherent
#define ORDERS_LOADS false
#endif
#define CACHE_VIEW(name, type, size)                                                                                   \
    layout(buffer_reference, buffer_reference_align = size) SEEN_BY_WORKGROUP buffer Cache##name {                     \
        type at[];                                                                                                     \
    }
CACHE_VIEW(Halves, uint16_t, 2);
CACHE_VIEW(Words, uint, 4);
CACHE_VIEW(Words2, uvec2, 8);
CACHE_VIEW(Words4, uvec4, 16);
#define READ_CACHE(view, bytes, address, varying, fixed)                                                               \
    (DECODING || ORDERS_LOADS ? LOAD(Cache##view, bytes, address, varying, fixed)                                     \
                              : LOAD(Const##view, bytes, address, varying, fixed))

uint bits_of(uint side) {
    return side == KEYS ? KEY_BITS : VALUE_BITS;
}

uint side_bytes(uint side) {
    if (side == VALUES && IS_LATENT) return 0;
    return SLICES * (256 * bits_of(side) + (bits_of(side) < 16 ? 128 : 0));
}

uvec2 find_side(uvec2 page, uint kv_head, uint side) {
    return advance(page,
                   args.layer_offset + kv_head * (side_bytes(KEYS) + side_bytes(VALUES)) + side * side_bytes(KEYS));
}

// `run` counts through all the slices of the chunk.
uint octet_index(uint chunk, uint run, uint lane) {
    return (chunk % 2 * SLICES * 4 + run) * 32 + lane;
}

// In halves.
uint scales_index(uint side, uint chunk, uint slice) {
    return SLICES * 128 * bits_of(side) + (chunk % 2 * SLICES + slice) * 32;
}

// Where a chunk's key comes in the value octets of lanes 0 to 3.
uint value_order(uint key) {
    return key % 8 / 2 * 8 + key / 8 * 2 + key % 2;
}

// `run` and `slice` should be constants. `lane` may go past 31, into later runs.
uvec4 load_octet(uvec2 address, uint side, uint chunk, uint run, uint lane) {
    const uint index = octet_index(chunk, 0, lane);
    if (bits_of(side) == 4) return uvec4(READ_CACHE(Words, 4, address, index, run * 32), 0, 0, 0);
    if (bits_of(side) == 8) return uvec4(READ_CACHE(Words2, 8, address, index, run * 32), 0, 0);
    return READ_CACHE(Words4, 16, address, index, run * 32);
}

// The scales of a lane's four octets of a slice.
uvec4 load_octet_scales(uvec2 address, uint side, uint chunk, uint slice, uint lane) {
    if (bits_of(side) == 16) return uvec4(0);
    const uint index = scales_index(side, chunk, 0);
    if (side == KEYS) return uvec4(READ_CACHE(Words2, 8, address, index / 4 + lane / 4, slice * 8), 0, 0);
    return READ_CACHE(Words4, 16, address, index / 8 + lane % 4, slice * 4);
}

real2 octet_pair(uint side, uvec4 octet, uvec4 scales, uint run, uint pair) {
    const uint bits = bits_of(side);
    if (bits == 16) return from_halves(octet[pair]);
    const uint to = pair * bits % 8; // odd nibbles stay where they are
    const uint fields = move_bits(octet[pair * bits / 16], pair * bits % 16, to) & ((1u << bits) - 1) * 0x10001u << to;
    const real2 integers = from_halves(fields | (to == 0 ? HALVES_OF_1024 : HALVES_OF_64)) -
                           real2(float((1024u >> to) + (1u << bits - 1)));
    if (side == VALUES) return integers * from_scale_halves(scales[pair]);
    return integers * from_scale_halves((run % 4 < 2 ? scales.x : scales.y) >> run % 2 * 16).xx;
}

// Clears the halves of a lane's value octet, or of its scales, that lie past `last_position`. They may hold anything,
// and a weight of 0 does not cancel an infinity.
uvec4 without_absent(uvec4 halves, uint chunk, uint lane, uint last_position) {
    const uvec4 first = chunk * 32 + lane % 4 * 2 + uvec4(0, 8, 16, 24), last = uvec4(last_position);
    return halves & (uvec4(lessThanEqual(first, last)) * 0xffffu | uvec4(lessThan(first, last)) * 0xffff0000u);
}

void store_half(uvec2 address, uint index, uint bits) {
    CacheHalves(address).at[index] = uint16_t(bits);
}

// Writes dimensions 8 * octet onwards of one position, given as f16 bits or unsigned integers, with their slice's
// scale.
void store_octet(uvec2 address, uint side, uint position, uint octet, uint fields[8], uint scale) {
    const uint bits = bits_of(side), chunk = position / 32, key = position % 32, slice = octet / 4;
    if (bits < 16 && octet % 4 == 0) {
        const uint place = side == KEYS ? key % 8 * 4 + key / 8 : value_order(key);
        store_half(address, scales_index(side, chunk, slice) + place, scale);
    }
    if (side == KEYS) {
        uvec4 words = uvec4(0);
        [[unroll]] for (uint i = 0; i < 8; i++) words[i / 2 * bits / 16] |= fields[i] << i / 2 * bits % 16 + i % 2 * 16;
        const uint index = octet_index(chunk, slice * 4 + key / 8, key % 8 * 4 + octet % 4);
        if (bits == 4) CacheWords(address).at[index] = words.x;
        if (bits == 8) CacheWords2(address).at[index] = words.xy;
        if (bits == 16) CacheWords4(address).at[index] = words;
        return;
    }
    [[unroll]] for (uint i = 0; i < 8; i++) {
        const uint index = octet_index(chunk, slice * 4 + i / 2, (octet % 4 * 2 + i % 2) * 4 + key % 8 / 2);
        if (bits == 16) {
            store_half(address, index * 8 + value_order(key) % 8, fields[i]);
            continue;
        }
        // Other positions share the word. Writing the same value twice never disturbs a reader.
        const uint word = index * bits / 4 + key / 8 * bits / 16, shift = key / 8 * bits % 16 + key % 2 * 16;
        atomicAnd(CacheWords(address).at[word], ~((1u << bits) - 1 << shift) | fields[i] << shift);
        atomicOr(CacheWords(address).at[word], fields[i] << shift);
    }
}
