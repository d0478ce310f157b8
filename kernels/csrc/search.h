// From cells to places among a column's fixed knots, which fit in registers.
//
// A batch searches for a vector of rows at once, and a lone row compares each cell with all the
// knots at once. Both find the same segment and do the same arithmetic, so they give the same bits.
#pragma once

#include "locate.h"

namespace tomrt {
namespace {

// For each lane of x: its segment, that segment's first knot, and its inverse gap.
#if defined(TOMRT_AVX512)

inline void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  const auto pick = [](const float* sixteen, __m512i at) {
    return _mm512_maskz_permutexvar_ps(0xffff, at, load(sixteen));
  };
  __m512i at = _mm512_setzero_si512();
  for (int step = kKnots / 2; step > 0; step /= 2) {
    const __m512i further = _mm512_add_epi32(at, _mm512_set1_epi32(step));
    at = _mm512_mask_mov_epi32(at, _mm512_cmp_ps_mask(x, pick(knots.starts, further), _CMP_GT_OQ), further);
  }
  _mm512_storeu_si512(segment, at);
  left = pick(knots.starts, at);
  inverse_gap = pick(knots.inverse_gaps, at);
}

#elif defined(TOMRT_AVX2)

// A lookup takes two permutes here, so counting the knots below x beats a binary search.
inline void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  __m256i at = _mm256_setzero_si256();
  for (int k = 1; k < kKnots - 1; ++k)
    at = _mm256_sub_epi32(at, _mm256_castps_si256(_mm256_cmp_ps(x, splat(knots.starts[k]), _CMP_GT_OQ)));
  const auto pick = [at](const float* sixteen) {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(sixteen), at),
                            _mm256_permutevar8x32_ps(load(sixteen + 8), at),
                            _mm256_castsi256_ps(_mm256_slli_epi32(at, 28)));
  };
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(segment), at);
  left = pick(knots.starts);
  inverse_gap = pick(knots.inverse_gaps);
}

#elif defined(TOMRT_NEON)

inline void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  const auto pick = [](const float* sixteen, uint32x4_t at) {
    const uint32x4_t bytes = vmlaq_n_u32(vdupq_n_u32(0x03020100), at, 0x04040404);
    const uint8x16x4_t table = vld1q_u8_x4(reinterpret_cast<const uint8_t*>(sixteen));
    return vreinterpretq_f32_u8(vqtbl4q_u8(table, vreinterpretq_u8_u32(bytes)));
  };
  uint32x4_t at = vdupq_n_u32(0);
  for (int step = kKnots / 2; step > 0; step /= 2) {
    const uint32x4_t further = vaddq_u32(at, vdupq_n_u32(step));
    at = vbslq_u32(vcgtq_f32(x, pick(knots.starts, further)), further, at);
  }
  vst1q_s32(segment, vreinterpretq_s32_u32(at));
  left = pick(knots.starts, at);
  inverse_gap = pick(knots.inverse_gaps, at);
}

#else

inline void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  int at = 0;
  for (int step = kKnots / 2; step > 0; step /= 2) at += x > knots.starts[at + step] ? step : 0;
  *segment = at;
  left = knots.starts[at];
  inverse_gap = knots.inverse_gaps[at];
}

#endif

inline int segment_of(const Knots& knots, float x) {
  unsigned passed = 1;
  for (int k = 0; k < kKnots; k += kLanes) passed |= positive_lanes(splat(x) - load(knots.starts + k)) << k;
  return 31 - __builtin_clz(passed);
}

// The run's shares may lie outside 0 to 1 so far, and its missing cells anywhere.
template <int kStep>
inline void settle(const Column* __restrict columns, const int* place, int count, int width,
                   const float* zeros, Run& __restrict run) {
  for (int i = 0; i < count; ++i) run.share[i] = lesser(run.share[i] > 0 ? run.share[i] : 0, 1.0f);
  for (int i = 0; i < count; ++i) {
    const float* values = columns[i * kStep].values + place[i] * width;
    run.values[i] = run.seen[i] > 0 ? values : zeros;
  }
}

// Some rows of a numeric column.
inline void search_column(const Column& column, int count, int width, const float* zeros, Run& run) {
  int place[kRun];
  for (int i = count; i % kLanes; ++i) run.x[i] = 0;
  for (int i = 0; i < count; i += kLanes) {
    Vector left, inverse_gap;
    search(*column.fixed, load(run.x + i), place + i, left, inverse_gap);
    store(run.share + i, (load(run.x + i) - left) * inverse_gap);
  }
  settle<0>(&column, place, count, width, zeros, run);
}

// Some columns of a row, of which any may be categories.
inline void search_row(const Column* columns, int count, int width, const float* zeros, Run& run) {
  int place[kRun];
  for (int i = 0; i < count; ++i) {
    const float x = run.x[i];
    if (const Knots* knots = columns[i].fixed) {
      const int segment = place[i] = segment_of(*knots, x);
      run.share[i] = (x - knots->starts[segment]) * knots->inverse_gaps[segment];
    } else {
      place[i] = static_cast<int>(x);
      run.share[i] = 0;
    }
  }
  settle<1>(columns, place, count, width, zeros, run);
}

}  // namespace
}  // namespace tomrt
