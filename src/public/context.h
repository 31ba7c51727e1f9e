/* ======== Contexts ======== */

/* How keys and values are kept. The 8-bit and 4-bit forms take 53% and 28% of the room, and change results a little. */
typedef enum infer_cache_type { INFER_CACHE_F16 = 0, INFER_CACHE_Q8_0, INFER_CACHE_Q4_0 } infer_cache_type;
