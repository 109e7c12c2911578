#if defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__AVX512VNNI__) && defined(__AVX512VPOPCNTDQ__)
#include <immintrin.h>
{% include "primitives/vector.h" %}
#define I(a) ((__m512i)(a))
#define F(a) ((__m512)(a))

INLINE vec load_u8(const uint8_t *p) { return (vec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p)); }
INLINE vec load_s8(const uint8_t *p) { return (vec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)p)); }
INLINE vec load_s16(const uint8_t *p) { return (vec)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const void *)p)); }
INLINE void store_bytes(uint8_t *p, vec a, int n) { __m128i bytes = _mm512_cvtepi32_epi8(I(a)); memcpy(p, &bytes, n); }
INLINE unsigned greater(vec a, vec b) { return _mm512_cmpgt_epi32_mask(I(a), I(b)); }
INLINE unsigned not_negative_f(vec a) { return _mm512_cmp_ps_mask(F(a), F(splat(0)), _CMP_GE_OQ); }
INLINE unsigned test(vec a, int bit) { return _mm512_test_epi32_mask(I(a), I(splat(bit))); }
INLINE vec add_where(vec a, unsigned mask, int x) { return (vec)_mm512_mask_add_epi32(I(a), mask, I(a), I(splat(x))); }
INLINE vec max_i(vec a, vec b) { return (vec)_mm512_max_epi32(I(a), I(b)); }
INLINE vec max_f(vec a, vec b) { return (vec)_mm512_max_ps(F(a), F(b)); }
INLINE vec min_f(vec a, vec b) { return (vec)_mm512_min_ps(F(a), F(b)); }
INLINE vec round_f(vec a) { return (vec)_mm512_cvtps_epi32(F(a)); }
INLINE real_t real_add(real_t sum, vec a, vec b) { return _mm512_fmadd_ps(F(a), F(b), sum); }
INLINE vec small(vec w) { return w & 0xffff; }
INLINE vec mul_small_add(vec sum, vec a, vec w) { return (vec)_mm512_dpwssd_epi32(I(sum), I(a), I(w)); }

#define differ_where(a, b, mask) (vec)_mm512_ternarylogic_epi32(I(a), I(b), I(mask), 0x28)
INLINE vec count_add(vec sum, vec bits) { return sum + (vec)_mm512_popcnt_epi32(I(bits)); }
INLINE vec count_total(vec sum) { return sum; }
INLINE vec dot_add(vec sum, vec a, vec w) { return (vec)_mm512_dpbusd_epi32(I(sum), I(a), I(w)); }
#endif
