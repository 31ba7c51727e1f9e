/* The hash for tables of strings. Its upper half is the best mixed. */

static uint64_t infer__hash_bytes(const char *bytes, size_t size) {
    const uint64_t multiplier = 0x9e3779b97f4a7c15u;
    uint64_t hash = size * multiplier, word = 0;
    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = (hash ^ word) * multiplier;
        hash ^= hash >> 32;
    }
    for (word = 0; size; size--) word = word << 8 | (unsigned char)*bytes++;
    hash = (hash ^ word) * multiplier;
    return (hash ^ hash >> 32) * multiplier;
}
