/* What gcc's and clang's vector types express on any SIMD unit. */
#define HAS_SIMD
typedef uint32_t vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef float fvec __attribute__((vector_size(4 * LANES)));
typedef uint8_t bvec __attribute__((vector_size(4 * LANES)));

INLINE vec splat(uint32_t x) { return (vec){0} + x; }
INLINE vec add(vec a, vec b) { return a + b; }
INLINE vec add_bytes(vec a, vec b) { return (vec)((bvec)a + (bvec)b); }
INLINE vec bit_and(vec a, vec b) { return a & b; }
INLINE vec bit_xor(vec a, vec b) { return a ^ b; }
INLINE vec shift_left(vec a, int n) { return a << n; }
INLINE vec shift_right(vec a, int n) { return a >> n; }
INLINE vec signed_byte(vec a, int n) { return (vec)((ivec)(a << (24 - 8 * n)) >> 24); }
INLINE vec to_float(vec a) { return (vec)__builtin_convertvector((ivec)a, fvec); }
INLINE vec add_f(vec a, vec b) { return (vec)((fvec)a + (fvec)b); }
INLINE vec mul_f(vec a, vec b) { return (vec)((fvec)a * (fvec)b); }
INLINE vec sign_f(vec a) { return ~((vec)((fvec)a >= 0) << 1); }

typedef fvec real_t; /* as a vec, gcc would copy each sum twice in every round of a loop */
INLINE real_t real_zero(void) { return (fvec){0}; }
INLINE vec real_total(real_t sum) { return (vec)sum; }
