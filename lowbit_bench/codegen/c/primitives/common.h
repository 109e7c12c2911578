/* Kernels are written once, over `vec`: LANES values of 32 bits, read as integers or as floats
   (names that end in _f). Masks have one bit for each lane. No pointer needs alignment. */
#include <stdint.h>

/* A fused multiply-add rounds differently, so it would make results depend on the compiler.
   gcc's vectoriser would only move masks into vector registers and back. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-tree-slp-vectorize")
#else
#pragma STDC FP_CONTRACT OFF
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The packed weights are little-endian."
#endif

#ifdef __GNUC__
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline, unused))
#else /* without the optimiser to clean up, inlining only makes the build slow */
#define INLINE static inline __attribute__((unused))
#endif
#define KERNEL static __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 9")
#define ROLLED _Pragma("GCC unroll 1")
#define UNUSED __attribute__((unused))
#define ALIGNED __attribute__((aligned(64)))
#define memcpy __builtin_memcpy
#define memset __builtin_memset
#else
#include <string.h>
#define INLINE static inline
#define KERNEL static
#define UNROLL
#define ROLLED
#define UNUSED
#define ALIGNED
#endif

#define MINUS_INFINITY (-0x800000) /* the bits of that float */
#define ROUNDER 0x4b400000         /* those of 1.5 * 2^23: adding it rounds half to even */

INLINE uint32_t load_word(const uint8_t *p) { uint32_t word; memcpy(&word, p, 4); return word; }
