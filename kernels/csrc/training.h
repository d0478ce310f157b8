// The vector kernels of a training step. training_plan.h says what each does.
//
// An output's terms are added in one order however the rows are split, so threads change no bit.
#pragma once

#include "search.h"
#include "training_plan.h"

namespace tomrt {
namespace {

constexpr int kChunkVectors = kTrainingLanes / kLanes;

template <int kRows, int kVectors>
TOMRT_INLINE void product_tile(const Product& p, int row, int unit) {
  const std::ptrdiff_t width = p.width, row_stride = p.row_stride, depth_stride = p.depth_stride;
  const float *a = p.a + row * row_stride, *b = p.b + unit;
  float* const out = p.out + row * width + unit;
  Vector sum[kRows * kVectors];
  TOMRT_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sum[i] = load(out + i / kVectors * width + i % kVectors * kLanes);
  for (int k = p.depth; k > 0; --k, a += depth_stride, b += width) {
    Vector w[kVectors];
    TOMRT_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = load(b + v * kLanes);
    TOMRT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector x = splat(a[r * row_stride]);
      TOMRT_UNROLL
      for (int v = 0; v < kVectors; ++v) sum[r * kVectors + v] = fma(x, w[v], sum[r * kVectors + v]);
    }
  }
  TOMRT_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) store(out + i / kVectors * width + i % kVectors * kLanes, sum[i]);
}

template <int kVectors>
inline void product_columns(const Product& p, int unit) {
  constexpr int kRows = lesser(kTileRows, 8), kFewerRows = lesser(kRows, 4);
  int row = 0;
  for (; row + kRows <= p.rows; row += kRows) product_tile<kRows, kVectors>(p, row, unit);
  for (; row + kFewerRows <= p.rows; row += kFewerRows) product_tile<kFewerRows, kVectors>(p, row, unit);
  for (; row + 2 <= p.rows; row += 2) product_tile<2, kVectors>(p, row, unit);
  for (; row < p.rows; ++row) product_tile<1, kVectors>(p, row, unit);
}

inline void add_product(const Product& whole) {
  // So many rows of b stay in L1 while all the tiles pass over them.
  constexpr int kDepthAtOnce = 128;
  for (int first = 0; first < whole.depth; first += kDepthAtOnce) {
    Product p = whole;
    p.a += first * p.depth_stride, p.b += std::ptrdiff_t{first} * p.width;
    p.depth = lesser(kDepthAtOnce, whole.depth - first);
    int unit = 0;
    for (; unit + kTileVectors * kLanes <= p.width; unit += kTileVectors * kLanes) product_columns<kTileVectors>(p, unit);
    for (; unit < p.width; unit += kTrainingLanes) product_columns<kChunkVectors>(p, unit);
  }
}

inline void add_dots(const float* states, int rows, int width, const float* vector, float* out) {
  const auto lanes_of = [&](int row) {
    Vector sum = splat(0);
    for (int i = 0; i < width; i += kLanes) sum = fma(load(states + std::ptrdiff_t{row} * width + i), load(vector + i), sum);
    return sum;
  };
  int row = 0;
  for (; row + kLanes <= rows; row += kLanes) store(out + row, load(out + row) + sum_each(lanes_of, row));
  for (; row < rows; ++row) out[row] += sum_lanes(lanes_of(row));
}

inline void place_row(const PointColumn* columns, int count, const float* cells, bool scaled_sum, float factor, Term* terms) {
  int seen = 0;
  for (int c = 0; c < count; ++c) seen += cells[c] == cells[c];
  if (scaled_sum && seen) factor /= sqrtf(static_cast<float>(seen));
  for (int c = 0; c < count; ++c) {
    const PointColumn& column = columns[c];
    const float x = lesser(cells[c] > column.low ? cells[c] : column.low, column.high);
    const float weight = cells[c] == cells[c] ? factor : 0;
    if (column.labels) {
      terms[c] = {column.first + static_cast<int>(x), weight, 0};
      continue;
    }
    const int segment = segment_of(column.knots, x);
    const float right = weight * ((x - column.knots.starts[segment]) * column.knots.inverse_gaps[segment]);
    terms[c] = {column.first + segment, weight - right, right};
  }
}

inline void sum_terms(const Term* terms, int rows, int columns, const float* values, int width, float* sums) {
  for (int row = 0; row < rows; ++row, terms += columns, sums += width)
    for (int unit = 0; unit < width; unit += kTrainingLanes) {
      Vector lefts[kChunkVectors], rights[kChunkVectors];
      TOMRT_UNROLL
      for (int v = 0; v < kChunkVectors; ++v) lefts[v] = rights[v] = splat(0);
      for (int c = 0; c < columns; ++c) {
        const float* at = values + std::ptrdiff_t{terms[c].point} * width + unit;
        TOMRT_UNROLL
        for (int v = 0; v < kChunkVectors; ++v) {
          lefts[v] = fma(splat(terms[c].left), load(at + v * kLanes), lefts[v]);
          rights[v] = fma(splat(terms[c].right), load(at + width + v * kLanes), rights[v]);
        }
      }
      TOMRT_UNROLL
      for (int v = 0; v < kChunkVectors; ++v) store(sums + unit + v * kLanes, lefts[v] + rights[v]);
    }
}

inline void spread_terms(const Term* terms, int rows, int columns, const float* gradient, int width, float* values) {
  for (int row = 0; row < rows; ++row, terms += columns, gradient += width)
    for (int unit = 0; unit < width; unit += kTrainingLanes) {
      Vector own[kChunkVectors];
      TOMRT_UNROLL
      for (int v = 0; v < kChunkVectors; ++v) own[v] = load(gradient + unit + v * kLanes);
      for (int c = 0; c < columns; ++c) {
        float* at = values + std::ptrdiff_t{terms[c].point} * width + unit;
        const Vector left = splat(terms[c].left), right = splat(terms[c].right);
        TOMRT_UNROLL
        for (int v = 0; v < kChunkVectors; ++v) {
          store(at + v * kLanes, fma(left, own[v], load(at + v * kLanes)));
          store(at + width + v * kLanes, fma(right, own[v], load(at + width + v * kLanes)));
        }
      }
    }
}

inline void rectify_rows(float* h, const float* kept, const float* bias, int rows, int width, float* active) {
  for (int start = 0; start < rows * width; start += width)
    for (int unit = 0, i = start; unit < width; unit += kLanes, i += kLanes) {
      const Vector state = load(h + i);
      store(active + i, kept ? relu(state) * load(kept + i) : relu(state));
      if (bias) store(h + i, state + load(bias + unit));
    }
}

inline void through_relu(const float* through, const float* gradient, float penalty, const float* active,
                         const float* kept, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const Vector is_active = at_most(load(active + i) * splat(1e38f), splat(1));
    const Vector slope = kept ? is_active * load(kept + i) : is_active;
    store(out + i, fma(load(gradient + i) + splat(penalty), slope, load(through + i)));
  }
}

constexpr TrainingKernels kTrainingKernels = {add_product, add_dots, place_row, sum_terms, spread_terms, rectify_rows, through_relu};

}  // namespace
}  // namespace tomrt
