#if defined(__AVX2__) && defined(__FMA__){{ " && defined(__AVXVNNI__)" if isa.name == "avx2-vnni" }}
#include <immintrin.h>
{% include "primitives/vector.h" %}
#define I(a) ((__m256i)(a))
#define F(a) ((__m256)(a))

INLINE vec load_u8(const uint8_t *p) { return (vec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)p)); }
INLINE vec load_s8(const uint8_t *p) { return (vec)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p)); }
INLINE vec load_s16(const uint8_t *p) { return (vec)_mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)p)); }
INLINE void store_bytes(uint8_t *p, vec a, int n) {
  __m256i halves = _mm256_shuffle_epi8(I(a), I(splat(0x0c080400)));
  __m128i bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  memcpy(p, &bytes, n);
}
INLINE unsigned greater(vec a, vec b) { return _mm256_movemask_ps(F((ivec)a > (ivec)b)); }
INLINE unsigned not_negative_f(vec a) { return _mm256_movemask_ps(F(F(a) >= 0)); }
INLINE unsigned test(vec a, int bit) { return _mm256_movemask_ps(F(a << __builtin_clz(bit))); }
INLINE vec add_where(vec a, unsigned mask, int x) {
  const vec lane = {1, 2, 4, 8, 16, 32, 64, 128};
  return a + ((vec)((mask & lane) == lane) & x);
}
INLINE vec max_i(vec a, vec b) { return (vec)_mm256_max_epi32(I(a), I(b)); }
INLINE vec max_f(vec a, vec b) { return (vec)_mm256_max_ps(F(a), F(b)); }
INLINE vec min_f(vec a, vec b) { return (vec)_mm256_min_ps(F(a), F(b)); }
INLINE vec round_f(vec a) { return (vec)_mm256_cvtps_epi32(F(a)); }
INLINE real_t real_add(real_t sum, vec a, vec b) { return _mm256_fmadd_ps(F(a), F(b), sum); }
INLINE vec small(vec w) { return w & 0xffff; }
INLINE vec mul_small_add(vec sum, vec a, vec w) { return sum + (vec)_mm256_madd_epi16(I(a), I(w)); }

typedef vec short_t;
INLINE vec short_zero(void) { return splat(0); }
INLINE vec short_add(vec sum, vec a, vec w) { return (vec)_mm256_add_epi16(I(sum), _mm256_maddubs_epi16(I(a), I(w))); }
INLINE vec short_total(vec sum) { return (vec)_mm256_madd_epi16(I(sum), _mm256_set1_epi16(1)); }

/* There is no popcount, so each nibble looks its count up. */
INLINE vec count_add(vec sum, vec bits) {
  const __m256i counts = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
  sum = add_bytes(sum, (vec)_mm256_shuffle_epi8(counts, I(bits & 0x0f0f0f0f)));
  return add_bytes(sum, (vec)_mm256_shuffle_epi8(counts, I(bits >> 4 & 0x0f0f0f0f)));
}
INLINE vec count_total(vec sum) { return short_total((vec)_mm256_maddubs_epi16(I(sum), _mm256_set1_epi8(1))); }

{% if isa.name == "avx2-vnni" %}
INLINE vec dot_add(vec sum, vec a, vec w) { return (vec)_mm256_dpbusd_avx_epi32(I(sum), I(a), I(w)); }
{% else %}
/* maddubs would saturate on full bytes, so even and odd bytes are widened and multiplied apart. */
INLINE vec dot_add(vec sum, vec a, vec w) {
  __m256i even = _mm256_srai_epi16(_mm256_slli_epi16(I(w), 8), 8), odd = _mm256_srai_epi16(I(w), 8);
  /* Masked as floats, or gcc would mask each word before its broadcast, in a scalar register. */
  sum += (vec)_mm256_madd_epi16(I(_mm256_and_ps(F(a), F(splat(0x00ff00ff)))), even);
  return sum + (vec)_mm256_madd_epi16(_mm256_srli_epi16(I(a), 8), odd);
}
{% endif %}
#endif
