// The small vector types that the kernel is written over, for the instruction set being compiled.
// Everything here has internal linkage, so code for one instruction set never serves another.
//
// A Vector is kLanes floats, and Doubles are as many doubles. Beyond the obvious:
//   at_least(x, bound)  gives the bound where x is NaN, and so does at_most.
//   observed(x)         is 0 where x is NaN, and 1 elsewhere.
//   as_exponent(x)      moves x's lowest nine bits up to its sign and exponent.
//   zip_low(a, b)       interleaves their first halves, and zip_high their second.
//   load_cells(at, n)   reads n cells, and fills any other lanes with zeros.
//   kTileRows x kTileVectors accumulators fill the registers in a dense matmul.
#pragma once

#include <math.h>
#include <string.h>

#include "compiler.h"

#if !defined(TOMRT_AVX512) && !defined(TOMRT_AVX2) && !defined(TOMRT_NEON) && !defined(TOMRT_PLAIN)
#if defined(__MINGW32__) && !defined(__clang__)
#define TOMRT_PLAIN  // GCC does not align Windows' stack for AVX, and so crashes on a spilled vector.
#elif defined(__AVX512F__)
#define TOMRT_AVX512
#elif defined(__AVX2__) && (defined(__FMA__) || !defined(TOMRT_GNU_EXTENSIONS))  // MSVC never names FMA.
#define TOMRT_AVX2
#elif defined(TOMRT_GNU_EXTENSIONS) && defined(__aarch64__)
#define TOMRT_NEON
#endif
#endif

#if defined(TOMRT_AVX512) || defined(TOMRT_AVX2)
#include <immintrin.h>
#elif defined(TOMRT_NEON)
#include <arm_neon.h>
#endif

namespace tomrt {
namespace {

// MSVC's vectors are unions, which have no operators.
#if !defined(TOMRT_GNU_EXTENSIONS) && defined(TOMRT_AVX512)
TOMRT_INLINE __m512 operator+(__m512 a, __m512 b) { return _mm512_add_ps(a, b); }
TOMRT_INLINE __m512 operator-(__m512 a, __m512 b) { return _mm512_sub_ps(a, b); }
TOMRT_INLINE __m512 operator*(__m512 a, __m512 b) { return _mm512_mul_ps(a, b); }
TOMRT_INLINE __m512 operator/(__m512 a, __m512 b) { return _mm512_div_ps(a, b); }
TOMRT_INLINE __m512d operator+(__m512d a, __m512d b) { return _mm512_add_pd(a, b); }
TOMRT_INLINE __m512d operator-(__m512d a, __m512d b) { return _mm512_sub_pd(a, b); }
TOMRT_INLINE __m512d operator*(__m512d a, __m512d b) { return _mm512_mul_pd(a, b); }
TOMRT_INLINE __m512d operator/(__m512d a, __m512d b) { return _mm512_div_pd(a, b); }
#elif !defined(TOMRT_GNU_EXTENSIONS) && defined(TOMRT_AVX2)
TOMRT_INLINE __m256 operator+(__m256 a, __m256 b) { return _mm256_add_ps(a, b); }
TOMRT_INLINE __m256 operator-(__m256 a, __m256 b) { return _mm256_sub_ps(a, b); }
TOMRT_INLINE __m256 operator*(__m256 a, __m256 b) { return _mm256_mul_ps(a, b); }
TOMRT_INLINE __m256 operator/(__m256 a, __m256 b) { return _mm256_div_ps(a, b); }
TOMRT_INLINE __m256d operator+(__m256d a, __m256d b) { return _mm256_add_pd(a, b); }
TOMRT_INLINE __m256d operator-(__m256d a, __m256d b) { return _mm256_sub_pd(a, b); }
TOMRT_INLINE __m256d operator*(__m256d a, __m256d b) { return _mm256_mul_pd(a, b); }
TOMRT_INLINE __m256d operator/(__m256d a, __m256d b) { return _mm256_div_pd(a, b); }
#endif

#if defined(TOMRT_AVX512)

// The masked forms spare GCC 12 a false warning about an undefined register.
using Vector = __m512;
struct Doubles { __m512d low, high; };
constexpr int kLanes = 16, kTileRows = 12, kTileVectors = 2;
TOMRT_INLINE Vector load(const float* from) { return _mm512_loadu_ps(from); }
TOMRT_INLINE void store(float* to, Vector v) { _mm512_storeu_ps(to, v); }
TOMRT_INLINE void store(int* to, Vector v) { _mm512_storeu_si512(to, _mm512_maskz_cvttps_epi32(0xffff, v)); }
TOMRT_INLINE Vector splat(float x) { return _mm512_set1_ps(x); }
TOMRT_INLINE Vector fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
TOMRT_INLINE Vector root(Vector v) { return _mm512_maskz_sqrt_ps(0xffff, v); }
TOMRT_INLINE Vector at_least(Vector v, Vector bound) { return _mm512_maskz_max_ps(0xffff, v, bound); }
TOMRT_INLINE Vector at_most(Vector v, Vector bound) { return _mm512_maskz_min_ps(0xffff, v, bound); }
TOMRT_INLINE Vector magnitude(Vector v) { return _mm512_abs_ps(v); }
TOMRT_INLINE unsigned lanes_above(Vector a, Vector b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
TOMRT_INLINE Vector observed(Vector v) { return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(v, v, _CMP_ORD_Q), splat(1)); }
TOMRT_INLINE Vector as_exponent(Vector v) {
  return _mm512_castsi512_ps(_mm512_maskz_slli_epi32(0xffff, _mm512_castps_si512(v), 23));
}
TOMRT_INLINE Vector zip_low(Vector a, Vector b) {
  return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), b);
}
TOMRT_INLINE Vector zip_high(Vector a, Vector b) {
  return _mm512_permutex2var_ps(a, _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31), b);
}
TOMRT_INLINE Doubles splat_doubles(double x) { return {_mm512_set1_pd(x), _mm512_set1_pd(x)}; }
TOMRT_INLINE void store(double* to, Doubles v) { _mm512_storeu_pd(to, v.low), _mm512_storeu_pd(to + 8, v.high); }
TOMRT_INLINE Doubles widen(Vector v) {
  const __m512d bits = _mm512_castps_pd(v);
  return {_mm512_maskz_cvtps_pd(0xff, _mm256_castpd_ps(_mm512_maskz_extractf64x4_pd(0xff, bits, 0))),
          _mm512_maskz_cvtps_pd(0xff, _mm256_castpd_ps(_mm512_maskz_extractf64x4_pd(0xff, bits, 1)))};
}
TOMRT_INLINE Vector narrow(Doubles v) {
  const __m256d low = _mm256_castps_pd(_mm512_maskz_cvtpd_ps(0xff, v.low));
  const __m256d high = _mm256_castps_pd(_mm512_maskz_cvtpd_ps(0xff, v.high));
  return _mm512_castpd_ps(_mm512_maskz_insertf64x4(0xff, _mm512_castpd256_pd512(low), high, 1));
}
TOMRT_INLINE Doubles load_cells(const float* from, int count) {
  return widen(_mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from));
}
TOMRT_INLINE Doubles load_cells(const double* from, int count) {
  const unsigned wanted = (1u << count) - 1;
  return {_mm512_maskz_loadu_pd(static_cast<__mmask8>(wanted), from),
          _mm512_maskz_loadu_pd(static_cast<__mmask8>(wanted >> 8), from + 8)};
}

#elif defined(TOMRT_AVX2)

using Vector = __m256;
struct Doubles { __m256d low, high; };
constexpr int kLanes = 8, kTileRows = 6, kTileVectors = 2;
TOMRT_INLINE Vector load(const float* from) { return _mm256_loadu_ps(from); }
TOMRT_INLINE void store(float* to, Vector v) { _mm256_storeu_ps(to, v); }
TOMRT_INLINE void store(int* to, Vector v) { _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_cvttps_epi32(v)); }
TOMRT_INLINE Vector splat(float x) { return _mm256_set1_ps(x); }
TOMRT_INLINE Vector fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
TOMRT_INLINE Vector root(Vector v) { return _mm256_sqrt_ps(v); }
TOMRT_INLINE Vector at_least(Vector v, Vector bound) { return _mm256_max_ps(v, bound); }
TOMRT_INLINE Vector at_most(Vector v, Vector bound) { return _mm256_min_ps(v, bound); }
TOMRT_INLINE Vector magnitude(Vector v) { return _mm256_andnot_ps(splat(-0.0f), v); }
TOMRT_INLINE unsigned lanes_above(Vector a, Vector b) {
  return static_cast<unsigned>(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ)));
}
TOMRT_INLINE Vector observed(Vector v) { return _mm256_and_ps(_mm256_cmp_ps(v, v, _CMP_ORD_Q), splat(1)); }
TOMRT_INLINE Vector as_exponent(Vector v) { return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(v), 23)); }
TOMRT_INLINE Vector zip_low(Vector a, Vector b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
TOMRT_INLINE Vector zip_high(Vector a, Vector b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}
TOMRT_INLINE Doubles splat_doubles(double x) { return {_mm256_set1_pd(x), _mm256_set1_pd(x)}; }
TOMRT_INLINE void store(double* to, Doubles v) { _mm256_storeu_pd(to, v.low), _mm256_storeu_pd(to + 4, v.high); }
TOMRT_INLINE Doubles widen(Vector v) {
  return {_mm256_cvtps_pd(_mm256_castps256_ps128(v)), _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1))};
}
TOMRT_INLINE Vector narrow(Doubles v) { return _mm256_set_m128(_mm256_cvtpd_ps(v.high), _mm256_cvtpd_ps(v.low)); }
TOMRT_INLINE Doubles load_cells(const float* from, int count) {
  if (count == kLanes) return {_mm256_cvtps_pd(_mm_loadu_ps(from)), _mm256_cvtps_pd(_mm_loadu_ps(from + 4))};
  const __m256i wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  return widen(_mm256_maskload_ps(from, wanted));
}
TOMRT_INLINE Doubles load_cells(const double* from, int count) {
  if (count == kLanes) return {_mm256_loadu_pd(from), _mm256_loadu_pd(from + 4)};
  const __m256i end = _mm256_set1_epi64x(count);
  return {_mm256_maskload_pd(from, _mm256_cmpgt_epi64(end, _mm256_setr_epi64x(0, 1, 2, 3))),
          _mm256_maskload_pd(from + 4, _mm256_cmpgt_epi64(end, _mm256_setr_epi64x(4, 5, 6, 7)))};
}

#elif defined(TOMRT_NEON)

using Vector = float32x4_t;
struct Doubles { float64x2_t low, high; };
constexpr int kLanes = 4, kTileRows = 4, kTileVectors = 4;
TOMRT_INLINE Vector load(const float* from) { return vld1q_f32(from); }
TOMRT_INLINE void store(float* to, Vector v) { vst1q_f32(to, v); }
TOMRT_INLINE void store(int* to, Vector v) { vst1q_s32(to, vcvtq_s32_f32(v)); }
TOMRT_INLINE Vector splat(float x) { return vdupq_n_f32(x); }
TOMRT_INLINE Vector fma(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
TOMRT_INLINE Vector root(Vector v) { return vsqrtq_f32(v); }
TOMRT_INLINE Vector at_least(Vector v, Vector bound) { return vmaxnmq_f32(v, bound); }
TOMRT_INLINE Vector at_most(Vector v, Vector bound) { return vminnmq_f32(v, bound); }
TOMRT_INLINE Vector magnitude(Vector v) { return vabsq_f32(v); }
TOMRT_INLINE unsigned lanes_above(Vector a, Vector b) {
  const uint32x4_t bits = {1, 2, 4, 8};
  return vaddvq_u32(vandq_u32(vcgtq_f32(a, b), bits));
}
TOMRT_INLINE Vector observed(Vector v) { return vbslq_f32(vceqq_f32(v, v), splat(1), splat(0)); }
TOMRT_INLINE Vector as_exponent(Vector v) { return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(v), 23)); }
TOMRT_INLINE Vector zip_low(Vector a, Vector b) { return vzip1q_f32(a, b); }
TOMRT_INLINE Vector zip_high(Vector a, Vector b) { return vzip2q_f32(a, b); }
TOMRT_INLINE Doubles splat_doubles(double x) { return {vdupq_n_f64(x), vdupq_n_f64(x)}; }
TOMRT_INLINE void store(double* to, Doubles v) { vst1q_f64(to, v.low), vst1q_f64(to + 2, v.high); }
TOMRT_INLINE Doubles widen(Vector v) { return {vcvt_f64_f32(vget_low_f32(v)), vcvt_high_f64_f32(v)}; }
TOMRT_INLINE Vector narrow(Doubles v) { return vcvt_high_f32_f64(vcvt_f32_f64(v.low), v.high); }
template <class T>
TOMRT_INLINE Doubles load_cells(const T* from, int count) {
  const auto at = [&](int i) { return i < count ? static_cast<double>(from[i]) : 0.0; };
  return {float64x2_t{at(0), at(1)}, float64x2_t{at(2), at(3)}};
}

#else

using Vector = float;
using Doubles = double;
constexpr int kLanes = 1, kTileRows = 2, kTileVectors = 16;
TOMRT_INLINE Vector load(const float* from) { return *from; }
TOMRT_INLINE void store(float* to, Vector v) { *to = v; }
TOMRT_INLINE void store(int* to, Vector v) { *to = static_cast<int>(v); }
TOMRT_INLINE Vector splat(float x) { return x; }
TOMRT_INLINE Vector fma(Vector a, Vector b, Vector c) { return a * b + c; }
TOMRT_INLINE Vector root(Vector v) { return sqrtf(v); }
TOMRT_INLINE Vector at_least(Vector v, Vector bound) { return v > bound ? v : bound; }
TOMRT_INLINE Vector at_most(Vector v, Vector bound) { return v < bound ? v : bound; }
TOMRT_INLINE Vector magnitude(Vector v) { return fabsf(v); }
TOMRT_INLINE unsigned lanes_above(Vector a, Vector b) { return a > b ? 1u : 0u; }
TOMRT_INLINE Vector observed(Vector v) { return v == v ? 1.0f : 0.0f; }
TOMRT_INLINE Vector as_exponent(Vector v) {
  std::uint32_t bits;
  memcpy(&bits, &v, sizeof bits);
  bits <<= 23;
  memcpy(&v, &bits, sizeof bits);
  return v;
}
TOMRT_INLINE Vector zip_low(Vector a, Vector) { return a; }
TOMRT_INLINE Vector zip_high(Vector, Vector b) { return b; }
TOMRT_INLINE Doubles splat_doubles(double x) { return x; }
TOMRT_INLINE void store(double* to, Doubles v) { *to = v; }
TOMRT_INLINE Doubles widen(Vector v) { return v; }
TOMRT_INLINE Vector narrow(Doubles v) { return static_cast<float>(v); }
template <class T>
TOMRT_INLINE Doubles load_cells(const T* from, int) { return *from; }

#endif

#if defined(TOMRT_AVX512) || defined(TOMRT_AVX2) || defined(TOMRT_NEON)
TOMRT_INLINE Doubles operator+(Doubles a, Doubles b) { return {a.low + b.low, a.high + b.high}; }
TOMRT_INLINE Doubles operator-(Doubles a, Doubles b) { return {a.low - b.low, a.high - b.high}; }
TOMRT_INLINE Doubles operator*(Doubles a, Doubles b) { return {a.low * b.low, a.high * b.high}; }
TOMRT_INLINE Doubles operator/(Doubles a, Doubles b) { return {a.low / b.low, a.high / b.high}; }
#endif

}  // namespace
}  // namespace tomrt
