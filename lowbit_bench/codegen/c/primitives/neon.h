#if defined(__ARM_NEON){{ " && defined(__ARM_FEATURE_DOTPROD)" if isa.name == "neon-dot" }}

#include <arm_neon.h>
{% include "primitives/vector.h" %}
#define I(a) ((int32x4_t)(a))
#define F(a) ((float32x4_t)(a))
#define LOW(a) vget_low_s8((int8x16_t)(a))
#define HIGH(a) vget_high_s8((int8x16_t)(a))

INLINE vec load_u8(const uint8_t *p) { return (vec)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32(load_word(p))))); }
INLINE vec load_s8(const uint8_t *p) { return (vec)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_u32(load_word(p))))); }
INLINE vec load_s16(const uint8_t *p) { return (vec)vmovl_s16((int16x4_t)vld1_u8(p)); }
INLINE void store_bytes(uint8_t *p, vec a, int n) {
  int16x4_t halves = vmovn_s32(I(a));
  uint32_t bytes = vget_lane_u32((uint32x2_t)vmovn_s16(vcombine_s16(halves, halves)), 0);
  memcpy(p, &bytes, n);
}
INLINE int32x4_t add_pairs(int32x4_t a, int32x4_t b) {
#ifdef __aarch64__
  return vpaddq_s32(a, b);
#else
  return vcombine_s32(vpadd_s32(vget_low_s32(a), vget_high_s32(a)), vpadd_s32(vget_low_s32(b), vget_high_s32(b)));
#endif
}
INLINE unsigned to_mask(vec lanes) {
  int32x4_t bits = I((lanes & (vec){1, 2, 4, 8}));
#ifdef __aarch64__
  return vaddvq_s32(bits);
#else
  int32x2_t pairs = vpadd_s32(vget_low_s32(bits), vget_high_s32(bits));
  return vget_lane_s32(vpadd_s32(pairs, pairs), 0);
#endif
}
INLINE unsigned greater(vec a, vec b) { return to_mask((vec)((ivec)a > (ivec)b)); }
INLINE unsigned not_negative_f(vec a) { return to_mask((vec)((fvec)a >= 0)); }
INLINE unsigned test(vec a, int bit) { return to_mask((vec)vtstq_s32(I(a), I(splat(bit)))); }
INLINE vec add_where(vec a, unsigned mask, int x) { return a + ((vec)vtstq_s32(I(splat(mask)), I(((vec){1, 2, 4, 8}))) & x); }
INLINE vec max_i(vec a, vec b) { return (vec)vmaxq_s32(I(a), I(b)); }
INLINE vec max_f(vec a, vec b) { return (vec)vmaxq_f32(F(a), F(b)); }
INLINE vec min_f(vec a, vec b) { return (vec)vminq_f32(F(a), F(b)); }
#ifdef __aarch64__
INLINE vec round_f(vec a) { return (vec)vcvtnq_s32_f32(F(a)); }
INLINE real_t real_add(real_t sum, vec a, vec b) { return vfmaq_f32(sum, F(a), F(b)); }
#else
INLINE vec round_f(vec a) { return add_f(a, splat(ROUNDER)) - ROUNDER; }
/* Compilers split vmla in two, which halves a Cortex-A8's float rate. */
INLINE real_t real_add(real_t sum, vec a, vec b) { __asm__("vmla.f32 %q0, %q1, %q2" : "+w"(sum) : "w"(a), "w"(b)); return sum; }
#endif
INLINE vec small(vec w) { return w; }
INLINE vec mul_small_add(vec sum, vec a, vec w) { return (vec)vmlal_s16(I(sum), vmovn_s32(I(a)), vmovn_s32(I(w))); }

INLINE vec count_add(vec sum, vec bits) { return add_bytes(sum, (vec)vcntq_u8((uint8x16_t)bits)); }
INLINE vec count_total(vec sum) { return (vec)vpaddlq_u16(vpaddlq_u8((uint8x16_t)sum)); }

{% if isa.name == "neon-dot" %}
INLINE vec dot_add(vec sum, vec a, vec w) { return (vec)vdotq_s32(I(sum), (int8x16_t)w, (int8x16_t)a); }
{% else %}
/* Knowing that both halves of `a` are equal, clang would extract the high half of each `w`
   instead of multiplying it in place. */
INLINE vec opaque(vec a) {
#ifdef __aarch64__
  __asm__("" : "+w"(a));
#endif
  return a;
}

/* Without a dot product, the two halves of a vector are summed apart until the end. */
typedef struct { int16x8_t low, high; } short_t;
INLINE short_t short_zero(void) { return (short_t){vdupq_n_s16(0), vdupq_n_s16(0)}; }
INLINE short_t short_add(short_t sum, vec a, vec w) {
  a = opaque(a);
  return (short_t){vmlal_s8(sum.low, LOW(a), LOW(w)), vmlal_s8(sum.high, HIGH(a), HIGH(w))};
}
INLINE vec short_total(short_t sum) { return (vec)add_pairs(vpaddlq_s16(sum.low), vpaddlq_s16(sum.high)); }

#define HAS_DOT_TYPE
typedef struct { int32x4_t low, high; } dot_t;
INLINE dot_t dot_zero(void) { return (dot_t){vdupq_n_s32(0), vdupq_n_s32(0)}; }
INLINE dot_t dot_add(dot_t sum, vec a, vec w) {
  a = opaque(a);
  return (dot_t){vpadalq_s16(sum.low, vmull_s8(LOW(a), LOW(w))), vpadalq_s16(sum.high, vmull_s8(HIGH(a), HIGH(w)))};
}
INLINE vec dot_total(dot_t sum) { return (vec)add_pairs(sum.low, sum.high); }
{% endif %}
#endif
