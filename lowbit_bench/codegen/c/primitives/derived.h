INLINE vec load(const uint8_t *p) { vec a; memcpy(&a, p, sizeof a); return a; }
INLINE void store(uint8_t *p, vec a, int n) { memcpy(p, &a, 4 * n); }
INLINE vec load_splat(const uint8_t *p) { return splat(load_word(p)); }
INLINE vec splat_byte(uint32_t x) { return splat(x * 0x01010101u); }
INLINE unsigned load_bits(const uint8_t *p, int bytes) { uint16_t bits = 0; memcpy(&bits, p, bytes); return bits; }
INLINE void store_bits(uint8_t *p, uint16_t bits, int bytes) { memcpy(p, &bits, bytes); }
INLINE const uint8_t *padded(uint8_t *room, const uint8_t *p, int bytes) { memcpy(room, p, bytes); return room; }
INLINE int within(int i, int size) { return (unsigned)i < (unsigned)size; }

/* In whole vectors: compilers turn a long memcpy into a call or a slow string instruction. */
INLINE void copy(uint8_t *to, const uint8_t *from, int bytes) {
  const int whole = bytes - bytes % (4 * LANES);
  UNROLL for (int i = 0; i < whole; i += 4 * LANES) store(to + i, load(from + i), LANES);
  memcpy(to + whole, from + whole, bytes - whole);
}

/* Each kind of product sums into a type of its own, which X_total turns into a vec. `count` adds
   the bits set in a lane, `dot` and `short` four byte products, and `real` one float product. */
typedef vec count_t;
INLINE vec count_zero(void) { return splat(0); }
#ifndef differ_where
#define differ_where(a, b, mask) bit_and(bit_xor(a, b), mask)
#endif
#ifndef HAS_DOT_TYPE
typedef vec dot_t;
INLINE vec dot_zero(void) { return splat(0); }
INLINE vec dot_total(vec sum) { return sum; }
#endif
