// From scaled cells to places in their columns' tables.
//
// Fixed knots fit in registers. A batch searches them for a vector of rows at once, and a lone row
// compares each cell with all of them at once. Both find the same segment and do the same
// arithmetic, so their predictions are bit-identical.
#pragma once

#include "lanes.h"
#include "plan.h"

namespace tomrt {
namespace {

// A cell's encoding is left * values[segment] + right * values[segment + 1], in vectors. A missing
// cell has neither.
template <int kCells>
struct Places {
  alignas(64) int segment[kCells];
  alignas(64) float left[kCells];
  alignas(64) float right[kCells];
};

// For each lane of x: its segment, that segment's first knot, and its inverse gap.
#if defined(TOMRT_AVX512)

TOMRT_INLINE void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  const auto pick = [](const float* sixteen, __m512i at) {
    return _mm512_maskz_permutexvar_ps(0xffff, at, load(sixteen));
  };
  __m512i at = _mm512_setzero_si512();
  TOMRT_UNROLL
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
TOMRT_INLINE void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  __m256i at = _mm256_setzero_si256();
  TOMRT_UNROLL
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

TOMRT_INLINE void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  const auto pick = [](const float* sixteen, uint32x4_t at) {
    const uint32x4_t bytes = vmlaq_n_u32(vdupq_n_u32(0x03020100), at, 0x04040404);
    const uint8x16x4_t table = vld1q_u8_x4(reinterpret_cast<const uint8_t*>(sixteen));
    return vreinterpretq_f32_u8(vqtbl4q_u8(table, vreinterpretq_u8_u32(bytes)));
  };
  uint32x4_t at = vdupq_n_u32(0);
  TOMRT_UNROLL
  for (int step = kKnots / 2; step > 0; step /= 2) {
    const uint32x4_t further = vaddq_u32(at, vdupq_n_u32(step));
    at = vbslq_u32(vcgtq_f32(x, pick(knots.starts, further)), further, at);
  }
  vst1q_s32(segment, vreinterpretq_s32_u32(at));
  left = pick(knots.starts, at);
  inverse_gap = pick(knots.inverse_gaps, at);
}

#else

TOMRT_INLINE void search(const Knots& knots, Vector x, int* segment, Vector& left, Vector& inverse_gap) {
  int at = 0;
  TOMRT_UNROLL
  for (int step = kKnots / 2; step > 0; step /= 2) at += x > knots.starts[at + step] ? step : 0;
  *segment = at;
  left = knots.starts[at];
  inverse_gap = knots.inverse_gaps[at];
}

#endif

TOMRT_INLINE int segment_of(const Knots& knots, float x) {
  unsigned passed = 1;
  TOMRT_UNROLL
  for (int k = 0; k < kKnots; k += kLanes) passed |= lanes_above(splat(x), load(knots.starts + k)) << k;
  return highest_bit(passed);
}

TOMRT_INLINE int segment_of(const Breakpoints& table, float x) {
  const int start = table.buckets[static_cast<int>((x - table.knots[0]) * table.buckets_per_unit)];
  // Most buckets hold at most one knot, and that step needs no branch.
  int segment = start + (x > table.knots[start + 1]);
  while (x > table.knots[segment + 1]) ++segment;
  return segment;
}

TOMRT_INLINE float clipped(const Column& column, float x) { return lesser(x > column.low ? x : column.low, column.high); }

// One cell of any column, to place i.
template <int kCells>
TOMRT_INLINE void place_cell(const Column& column, float scaled, Places<kCells>& places, int i) {
  const float x = clipped(column, scaled), seen = scaled == scaled ? 1.0f : 0.0f;
  int segment = 0;
  float share = 0;
  if (column.kind == Column::kKnotted) {
    segment = segment_of(*column.fixed, x);
    share = (x - column.fixed->starts[segment]) * column.fixed->inverse_gaps[segment];
  } else if (column.kind == Column::kCategory) {
    segment = static_cast<int>(x);
  } else if (column.kind == Column::kTable) {
    segment = segment_of(*column.table, x);
    const float* ends = column.table->knots + segment;
    share = (x - ends[0]) / (ends[1] - ends[0]);
  }
  places.segment[i] = segment;
  places.right[i] = share * seen;
  places.left[i] = seen - share * seen;
}

// Some rows of one column, in whole vectors. It adds those that are observed to their `counts`.
template <int kCells>
inline void place_column(const Column& given, const float* TOMRT_RESTRICT scaled, int rows,
                         Places<kCells>& TOMRT_RESTRICT places, float* TOMRT_RESTRICT counts) {
  const Column column = given;
  const Vector low = splat(column.low), high = splat(column.high);
  const auto each_vector = [&](auto share_of) {
    for (int i = 0; i < rows; i += kLanes) {
      const Vector cells = load(scaled + i), seen = observed(cells);
      const Vector right = share_of(at_most(at_least(cells, low), high), places.segment + i) * seen;
      store(places.right + i, right);
      store(places.left + i, seen - right);
      store(counts + i, load(counts + i) + seen);
    }
  };
  if (column.kind == Column::kKnotted) {
    const Knots knots = *column.fixed;
    each_vector([&](Vector x, int* segment) {
      Vector left, inverse_gap;
      search(knots, x, segment, left, inverse_gap);
      return (x - left) * inverse_gap;
    });
  } else if (column.kind == Column::kCategory) {
    each_vector([](Vector x, int* segment) { return store(segment, x), splat(0); });
  } else {
    for (int i = 0; i < rows; ++i) place_cell(column, scaled[i], places, i);
    for (int i = 0; i < rows; i += kLanes) store(counts + i, load(counts + i) + observed(load(scaled + i)));
  }
}

}  // namespace
}  // namespace tomrt
