typedef struct { uint32_t lane[LANES]; } vec;
#if LANES > 1 && defined(__GNUC__) /* inlined into every tile, these loops take a minute to compile */
#define LOOP static __attribute__((noinline, unused))
#else
#define LOOP INLINE
#endif
#if LANES > 1
#define LANE for (int i = 0; i < LANES; i++)
#else /* no loop: thousands of them, inlined into one kernel, take a minute to compile */
#define LANE const int i = 0;
#endif
#define EACH(value) vec r; LANE r.lane[i] = (uint32_t)(value); return r
#define MASK(condition) unsigned mask = 0; LANE mask |= (unsigned)(condition) << i; return mask
#define U(a) (a).lane[i]
#define I(a) (int32_t)U(a)
#define F(a) as_float(U(a))
#define PRODUCT(n) (ACTIVATION_BYTE)(U(a) >> 8 * n) * (int8_t)(U(w) >> 8 * n)

INLINE float as_float(uint32_t bits) { float x; memcpy(&x, &bits, 4); return x; }
INLINE uint32_t as_bits(float x) { uint32_t bits; memcpy(&bits, &x, 4); return bits; }
INLINE uint32_t popcount(uint32_t x) {
  x -= x >> 1 & 0x55555555;
  x = (x & 0x33333333) + (x >> 2 & 0x33333333);
  return ((x + (x >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

LOOP vec splat(uint32_t x) { EACH(x); }
LOOP vec add(vec a, vec b) { EACH(U(a) + U(b)); }
LOOP vec add_bytes(vec a, vec b) { EACH(((U(a) & 0x7f7f7f7f) + (U(b) & 0x7f7f7f7f)) ^ ((U(a) ^ U(b)) & 0x80808080)); }
LOOP vec bit_and(vec a, vec b) { EACH(U(a) & U(b)); }
LOOP vec bit_xor(vec a, vec b) { EACH(U(a) ^ U(b)); }
LOOP vec shift_left(vec a, int n) { EACH(U(a) << n); }
LOOP vec shift_right(vec a, int n) { EACH(U(a) >> n); }
LOOP vec signed_byte(vec a, int n) { EACH((int8_t)(U(a) >> 8 * n)); }
LOOP vec to_float(vec a) { EACH(as_bits((float)I(a))); }
LOOP vec add_f(vec a, vec b) { EACH(as_bits(F(a) + F(b))); }
LOOP vec mul_f(vec a, vec b) { EACH(as_bits(F(a) * F(b))); }
LOOP vec sign_f(vec a) { EACH(F(a) >= 0 ? 1 : -1); }

LOOP vec load_u8(const uint8_t *p) { EACH(p[i]); }
LOOP vec load_s8(const uint8_t *p) { EACH((int8_t)p[i]); }
LOOP vec load_s16(const uint8_t *p) { EACH((int16_t)(p[2 * i] | p[2 * i + 1] << 8)); }
LOOP void store_bytes(uint8_t *p, vec a, int n) { for (int i = 0; i < n; i++) p[i] = (uint8_t)U(a); }
LOOP unsigned greater(vec a, vec b) { MASK(I(a) > I(b)); }
LOOP unsigned not_negative_f(vec a) { MASK(F(a) >= 0); }
LOOP unsigned test(vec a, int bit) { MASK((U(a) & bit) != 0); }
LOOP vec add_where(vec a, unsigned mask, int x) { EACH(U(a) + (mask >> i & 1) * x); }
LOOP vec max_i(vec a, vec b) { EACH(I(a) > I(b) ? U(a) : U(b)); }
LOOP vec max_f(vec a, vec b) { EACH(F(a) > F(b) ? U(a) : U(b)); }
LOOP vec min_f(vec a, vec b) { EACH(F(a) < F(b) ? U(a) : U(b)); }
LOOP vec round_f(vec a) { EACH(as_bits(F(a) + as_float(ROUNDER)) - ROUNDER); }
INLINE vec small(vec w) { return w; }
LOOP vec mul_small_add(vec sum, vec a, vec w) { EACH(U(sum) + U(a) * U(w)); }

typedef vec real_t;
INLINE vec real_zero(void) { return splat(0); }
INLINE vec real_add(vec sum, vec a, vec b) { return add_f(sum, mul_f(a, b)); }
INLINE vec real_total(vec sum) { return sum; }
LOOP vec count_add(vec sum, vec bits) { EACH(U(sum) + popcount(U(bits))); }
INLINE vec count_total(vec sum) { return sum; }
LOOP vec dot_add(vec sum, vec a, vec w) { EACH(U(sum) + (PRODUCT(0) + PRODUCT(1) + PRODUCT(2) + PRODUCT(3))); }
#define short_t dot_t
#define short_zero dot_zero
#define short_add dot_add
#define short_total dot_total
