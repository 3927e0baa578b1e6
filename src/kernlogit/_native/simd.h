/* The vector type and its primitives. The compiler's target flags set the width and KL_SINGLE
 * the precision. A compiler without GCC's vector extensions gets vectors of one lane. */
#ifndef KERNLOGIT_SIMD_H
#define KERNLOGIT_SIMD_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef KL_SINGLE
typedef float kl_real;
typedef uint32_t kl_uint;
#define KL_MANTISSA 23
#define KL_BY_PRECISION(single, dbl) single
#else
typedef double kl_real;
typedef uint64_t kl_uint;
#define KL_MANTISSA 52
#define KL_BY_PRECISION(single, dbl) dbl
#endif

#if (defined(__GNUC__) || defined(__clang__)) && !defined(KL_SCALAR)
#if defined(__AVX512F__)
#define KL_BYTES 64
#define KL_X86(op) KL_BY_PRECISION(_mm512_##op##_ps, _mm512_##op##_pd)
#elif defined(__AVX2__)
#define KL_BYTES 32
#define KL_X86(op) KL_BY_PRECISION(_mm256_##op##_ps, _mm256_##op##_pd)
#elif defined(__SSE2__)
#define KL_BYTES 16
#define KL_X86(op) KL_BY_PRECISION(_mm_##op##_ps, _mm_##op##_pd)
#elif defined(__aarch64__)
#define KL_BYTES 16
#define KL_NEON(op) KL_BY_PRECISION(v##op##q_f32, v##op##q_f64)
#endif
#endif

#if defined(KL_X86)
#include <immintrin.h>
#elif defined(KL_NEON)
#include <arm_neon.h>
#endif

#ifdef KL_BYTES
/* The loops rely on `cdef inline` to turn arguments into constants, so it must not be a hint. */
#undef CYTHON_INLINE
#define CYTHON_INLINE __inline__ __attribute__((always_inline, unused))
#define KL_INLINE static CYTHON_INLINE
#define KL_LANES (KL_BYTES / KL_BY_PRECISION(4, 8))
typedef kl_real kl_vec __attribute__((vector_size(KL_BYTES)));
typedef kl_uint kl_bits __attribute__((vector_size(KL_BYTES)));
typedef float kl_floats __attribute__((vector_size(4 * KL_LANES)));
#define KL_MASK(comparison) ((kl_bits)(comparison))
#define KL_WIDEN(floats) __builtin_convertvector(floats, kl_vec)
#define kl_prefetch(address) __builtin_prefetch(address)
#else
#define KL_INLINE static inline
#define KL_LANES 1
typedef kl_real kl_vec;
typedef kl_uint kl_bits;
typedef float kl_floats;
#define KL_MASK(comparison) ((kl_bits)0 - (comparison))
#define KL_WIDEN(floats) (floats)
#define kl_prefetch(address) ((void)0)
#endif

/* A register tile has KL_ROWS rows of KL_VECS vectors: four vectors with 32 registers, two with 16.
 * The triangular loops take a panel's columns KL_ROWS at a time, so one lane needs four too. */
#define KL_ROWS 4
#if defined(KL_NEON) || KL_BYTES == 64 || KL_LANES == 1
#define KL_VECS 4
#else
#define KL_VECS 2
#endif
#if KL_LANES * KL_VECS % KL_ROWS
#error "a panel's width must be a multiple of a register tile's rows"
#endif

KL_INLINE kl_vec kl_load(const kl_real *p) { kl_vec v; memcpy(&v, p, sizeof v); return v; }
KL_INLINE void kl_store(kl_real *p, kl_vec v) { memcpy(p, &v, sizeof v); }
KL_INLINE kl_vec kl_splat(kl_real x) { kl_vec zero = {0}; return x - zero; }
KL_INLINE kl_bits kl_as_bits(kl_vec v) { kl_bits b; memcpy(&b, &v, sizeof b); return b; }
KL_INLINE kl_vec kl_as_vec(kl_bits b) { kl_vec v; memcpy(&v, &b, sizeof v); return v; }
KL_INLINE kl_vec kl_abs(kl_vec v) { return kl_as_vec(kl_as_bits(v) & (~(kl_uint)0 >> 1)); }

KL_INLINE kl_vec kl_load_floats(const float *p) {
#if KL_BYTES == 64 && !defined(KL_SINGLE)
    return _mm512_cvtps_pd(_mm256_loadu_ps(p)); /* GCC splits the generic form in two */
#elif KL_BYTES == 32 && !defined(KL_SINGLE)
    return _mm256_cvtps_pd(_mm_loadu_ps(p));
#else
    kl_floats v; memcpy(&v, p, sizeof v); return KL_WIDEN(v);
#endif
}

/* Between 16-bit whole numbers and float32. Storing rounds to the nearest. */
KL_INLINE kl_vec kl_load_shorts(const short *p) {
#if KL_BYTES == 64 && defined(KL_SINGLE)
    return _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i *)p)));
#elif KL_BYTES == 32 && defined(KL_SINGLE)
    return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)p)));
#else
    kl_real lanes[KL_LANES];
    for (int i = 0; i < KL_LANES; i++) lanes[i] = p[i];
    return kl_load(lanes);
#endif
}

KL_INLINE void kl_store_shorts(short *p, kl_vec v) {
#if KL_BYTES == 64 && defined(KL_SINGLE)
    _mm256_storeu_si256((__m256i *)p, _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(v)));
#elif KL_BYTES == 32 && defined(KL_SINGLE)
    __m256i whole = _mm256_cvtps_epi32(v);
    __m128i low = _mm256_castsi256_si128(whole), high = _mm256_extracti128_si256(whole, 1);
    _mm_storeu_si128((__m128i *)p, _mm_packs_epi32(low, high));
#else
    kl_real lanes[KL_LANES];
    kl_store(lanes, v + 32768.5f); /* positive, so that truncation rounds one way */
    for (int i = 0; i < KL_LANES; i++) p[i] = (short)((int)lanes[i] - 32768);
#endif
}

/* a < b ? yes : no, lane by lane. */
KL_INLINE kl_vec kl_if_less(kl_vec a, kl_vec b, kl_vec yes, kl_vec no) {
    kl_bits mask = KL_MASK(a < b);
    return kl_as_vec((mask & kl_as_bits(yes)) | (~mask & kl_as_bits(no)));
}

/* Moves of the low mantissa bits into the exponent field, and back. */
KL_INLINE kl_vec kl_to_exponent(kl_vec v) { return kl_as_vec(kl_as_bits(v) << KL_MANTISSA); }
KL_INLINE kl_vec kl_from_exponent(kl_vec v, kl_vec onto) {
    return kl_as_vec(kl_as_bits(v) >> KL_MANTISSA | kl_as_bits(onto));
}

/* a[first], b[first], a[first + 1], b[first + 1] and so on, for a constant `first`. */
KL_INLINE kl_vec kl_zip(kl_vec a, kl_vec b, int first) {
#if defined(KL_BYTES) && !defined(__clang__)
    kl_bits order = {0};
    for (int i = 0; i < KL_LANES; i++) order[i] = first + i / 2 + i % 2 * KL_LANES;
    return __builtin_shuffle(a, b, order); /* GCC does not find this in the plain form */
#else
    kl_real both[2][KL_LANES], zipped[KL_LANES];
    kl_store(both[0], a);
    kl_store(both[1], b);
    for (int i = 0; i < KL_LANES; i++) zipped[i] = both[i % 2][first + i / 2];
    return kl_load(zipped);
#endif
}

KL_INLINE kl_real kl_sum(kl_vec v) {
#if KL_BYTES == 64
    return KL_X86(reduce_add)(v);
#else
    kl_real lanes[KL_LANES];
    kl_store(lanes, v);
    for (int half = KL_LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
#endif
}

/* Add a panel's worth of bytes. */
KL_INLINE void kl_add_bytes(unsigned char *totals, const unsigned char *added) {
#ifdef KL_BYTES
    enum { SIZE = KL_LANES * KL_VECS < 32 ? KL_LANES * KL_VECS : 32 };
    typedef unsigned char part __attribute__((vector_size(SIZE), aligned(1), may_alias));
    for (int i = 0; i < KL_LANES * KL_VECS / SIZE; i++) ((part *)totals)[i] += ((part *)added)[i];
#else
    for (int i = 0; i < KL_VECS; i++) totals[i] += added[i];
#endif
}

/* min and max return their second argument when it is NaN. */
#if defined(KL_X86)
#define kl_min KL_X86(min)
#define kl_max KL_X86(max)
#define kl_sqrt KL_X86(sqrt)
#elif defined(KL_NEON)
#define kl_min KL_NEON(min)
#define kl_max KL_NEON(max)
#define kl_sqrt KL_NEON(sqrt)
#else
KL_INLINE kl_vec kl_min(kl_vec a, kl_vec b) { return a < b ? a : b; }
KL_INLINE kl_vec kl_max(kl_vec a, kl_vec b) { return a > b ? a : b; }
#define kl_sqrt KL_BY_PRECISION(sqrtf, sqrt)
#endif

/* Fusing is explicit, and off elsewhere, so that K(x, y) and K(y, x) round alike. */
#if defined(KL_X86) && KL_BYTES > 16
#define kl_fma KL_X86(fmadd)
#elif defined(KL_NEON)
#define kl_fma(a, b, c) KL_NEON(fma)(c, a, b)
#else
#define kl_fma(a, b, c) ((a) * (b) + (c))
#endif

#endif
