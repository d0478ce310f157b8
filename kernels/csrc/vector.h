// The small vector type that the kernel is written over, for the instruction set being compiled.
// Everything here has internal linkage, so code for one instruction set never serves another.
#pragma once

#include <cstdint>

#if defined(TOMRT_AVX512) || defined(TOMRT_AVX2)
#include <immintrin.h>
#elif defined(TOMRT_NEON)
#include <arm_neon.h>
#endif

namespace tomrt {
namespace {

// kTileRows x kTileVectors accumulators fill the registers in a dense matmul.
#if defined(TOMRT_AVX512)

using Vector = __m512;
constexpr int kLanes = 16, kTileRows = 12, kTileVectors = 2;
inline Vector load(const float* from) { return _mm512_loadu_ps(from); }
inline void store(float* to, Vector v) { _mm512_storeu_ps(to, v); }
inline Vector splat(float x) { return _mm512_set1_ps(x); }
inline Vector fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
inline unsigned positive_lanes(Vector v) { return _mm512_cmp_ps_mask(v, splat(0), _CMP_GT_OQ); }
inline Vector relu(Vector v) { return _mm512_maskz_max_ps(0xffff, v, splat(0)); }

#elif defined(TOMRT_AVX2)

using Vector = __m256;
constexpr int kLanes = 8, kTileRows = 6, kTileVectors = 2;
inline Vector load(const float* from) { return _mm256_loadu_ps(from); }
inline void store(float* to, Vector v) { _mm256_storeu_ps(to, v); }
inline Vector splat(float x) { return _mm256_set1_ps(x); }
inline Vector fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
inline unsigned positive_lanes(Vector v) {
  return _mm256_movemask_ps(_mm256_cmp_ps(v, splat(0), _CMP_GT_OQ));
}
inline Vector relu(Vector v) { return _mm256_max_ps(v, splat(0)); }

#elif defined(TOMRT_NEON)

using Vector = float32x4_t;
constexpr int kLanes = 4, kTileRows = 4, kTileVectors = 4;
inline Vector load(const float* from) { return vld1q_f32(from); }
inline void store(float* to, Vector v) { vst1q_f32(to, v); }
inline Vector splat(float x) { return vdupq_n_f32(x); }
inline Vector fma(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
inline unsigned positive_lanes(Vector v) {
  const uint32x4_t bits = {1, 2, 4, 8};
  return vaddvq_u32(vandq_u32(vcgtzq_f32(v), bits));
}
inline Vector relu(Vector v) { return vmaxnmq_f32(v, splat(0)); }

#else

using Vector = float;
constexpr int kLanes = 1, kTileRows = 2, kTileVectors = 16;
inline Vector load(const float* from) { return *from; }
inline void store(float* to, Vector v) { *to = v; }
inline Vector splat(float x) { return x; }
inline Vector fma(Vector a, Vector b, Vector c) { return a * b + c; }
inline unsigned positive_lanes(Vector v) { return v > 0; }
inline Vector relu(Vector v) { return v > 0 ? v : 0; }

#endif

inline float sum_lanes(Vector v) {
  float lanes[kLanes];
  store(lanes, v);
  for (int half = kLanes / 2; half > 0; half /= 2)
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  return lanes[0];
}

template <class T>
inline T lesser(T a, T b) { return a < b ? a : b; }

}  // namespace
}  // namespace tomrt
