// The encodings of columns that have only a few knots, as a small matrix product with no search.
//
// Such an encoding is its first knot's vector, plus each segment's step times a ramp from 0 to 1.
// A row adds its terms in one order, alone or in a batch.
#pragma once

#include "lanes.h"
#include "plan.h"

namespace tomrt {
namespace {

TOMRT_INLINE Vector ramp(const Knots& knots, int segment, Vector x) {
  return at_most(at_least((x - splat(knots.starts[segment])) * splat(knots.inverse_gaps[segment]), splat(0)), splat(1));
}

// Some of a tile's columns. `x` holds the tile's scaled cells, where a column's are `stride` apart.
template <int kWidth>
class RampedColumns {
 public:
  RampedColumns(const Column* tile, int columns, int width) : tile_(tile), width_(kWidth == kAnyWidth ? width : kWidth) {
    for (int c = 0; c < columns; ++c)
      if (tile[c].kind == Column::kRamped) places_[count_++] = c;
  }

  // Returns how many of the row's cells are observed.
  int add_row(const float* x, float* sum) const {
    int seen = 0;
    for (int i = 0; i < count_; ++i) seen += x[places_[i]] == x[places_[i]];
    for (int unit = 0; count_ && unit < width_; unit += kVectors * kLanes) {
      Vector total[kVectors];
      const auto add = [&](Vector height, const float* step) {
        TOMRT_UNROLL
        for (int v = 0; v < kVectors; ++v) total[v] = fma(height, load(step + unit + v * kLanes), total[v]);
      };
      TOMRT_UNROLL
      for (int v = 0; v < kVectors; ++v) total[v] = splat(0);
      for (int i = 0; i < count_; ++i) add(observed(splat(x[places_[i]])), tile_[places_[i]].values);
      for (int i = 0; i < count_; ++i) {
        const Column& column = tile_[places_[i]];
        for (int k = 0; k < column.ramps; ++k) add(ramp(*column.fixed, k, splat(x[places_[i]])), column.values + (k + 1) * width_);
      }
      TOMRT_UNROLL
      for (int v = 0; v < kVectors; ++v) store(sum + unit + v * kLanes, load(sum + unit + v * kLanes) + total[v]);
    }
    return seen;
  }

  // It adds the observed cells to their rows' `counts`. `spare` holds two vectors.
  void add_rows(const float* x, int stride, int rows, float* sums, float* counts, float* spare) const {
    if (!count_) return;
    const float* steps[kTerms];
    int terms = 0;
    for (int i = 0; i < count_; ++i) steps[terms++] = tile_[places_[i]].values;
    for (int i = 0; i < count_; ++i)
      for (int k = 1; k <= tile_[places_[i]].ramps; ++k) steps[terms++] = tile_[places_[i]].values + k * width_;
    // Rows with no missing cell all start from the same sum of first vectors.
    float *const zeros = spare, *const firsts = spare + width_;
    for (int unit = 0; unit < width_; unit += kLanes) {
      Vector total = splat(0);
      for (int i = 0; i < count_; ++i) total = total + load(steps[i] + unit);
      store(zeros + unit, splat(0)), store(firsts + unit, total);
    }
    for (int first = 0; first < rows; first += kChunkRows) {
      alignas(64) float heights[kTerms * kChunkRows];
      const int skipped = write_heights(x + first, stride, heights, counts + first) ? count_ : 0;
      const Terms own{heights + skipped * kChunkRows, steps + skipped, terms - skipped, skipped ? firsts : zeros};
      const int end = lesser(kChunkRows, rows - first);
      int row = 0;
      for (; row + kRows <= end; row += kRows) add_terms<kRows>(own, row, sums + first * width_);
      for (; row < end; ++row) add_terms<1>(own, row, sums + first * width_);
    }
  }

 private:
  static constexpr int kChunkRows = kTileColumns, kTerms = kTileColumns * (1 + kMostRamps);
  static constexpr int kRows = kLanes == 16 ? 8 : lesser(kTileRows, 4);
  static constexpr int kVectors = lesser(kTileVectors, (kWidth == kAnyWidth ? kPanel : kWidth) / kLanes);

  struct Terms {
    const float* heights;
    const float* const* steps;
    int count;
    const float* start;
  };

  // Returns whether every cell is observed.
  TOMRT_INLINE bool write_heights(const float* x, int stride, float* heights, float* counts) const {
    constexpr int kParts = kChunkRows / kLanes;
    Vector seen[kParts];
    TOMRT_UNROLL
    for (int p = 0; p < kParts; ++p) seen[p] = splat(0);
    float* ramps = heights + count_ * kChunkRows;
    for (int i = 0; i < count_; ++i) {
      const Column& column = tile_[places_[i]];
      Vector cells[kParts];
      TOMRT_UNROLL
      for (int p = 0; p < kParts; ++p) {
        cells[p] = load(x + places_[i] * stride + p * kLanes);
        store(heights + i * kChunkRows + p * kLanes, observed(cells[p]));
        seen[p] = seen[p] + observed(cells[p]);
      }
      for (int k = 0, end = column.ramps; k < end; ++k, ramps += kChunkRows) {
        TOMRT_UNROLL
        for (int p = 0; p < kParts; ++p) store(ramps + p * kLanes, ramp(*column.fixed, k, cells[p]));
      }
    }
    unsigned lacking = 0;
    TOMRT_UNROLL
    for (int p = 0; p < kParts; ++p) {
      store(counts + p * kLanes, load(counts + p * kLanes) + seen[p]);
      lacking |= lanes_above(splat(static_cast<float>(count_)), seen[p]);
    }
    return !lacking;
  }

  template <int kCount>
  TOMRT_INLINE void add_terms(const Terms& terms, int row, float* sums) const {
    const int width = kWidth == kAnyWidth ? width_ : kWidth;
    for (int unit = 0; unit < width; unit += kVectors * kLanes) {
      Vector total[kCount * kVectors];
      TOMRT_UNROLL
      for (int i = 0; i < kCount * kVectors; ++i) total[i] = load(terms.start + unit + i % kVectors * kLanes);
      const float* heights = terms.heights + row;
      for (int term = 0; term < terms.count; ++term, heights += kChunkRows) {
        Vector step[kVectors];
        TOMRT_UNROLL
        for (int v = 0; v < kVectors; ++v) step[v] = load(terms.steps[term] + unit + v * kLanes);
        TOMRT_UNROLL
        for (int i = 0; i < kCount * kVectors; ++i) total[i] = fma(splat(heights[i / kVectors]), step[i % kVectors], total[i]);
      }
      TOMRT_UNROLL
      for (int i = 0; i < kCount * kVectors; ++i) {
        float* at = sums + (row + i / kVectors) * width + unit + i % kVectors * kLanes;
        store(at, load(at) + total[i]);
      }
    }
  }

  const Column* const tile_;
  const int width_;
  int count_ = 0, places_[kTileColumns];
};

}  // namespace
}  // namespace tomrt
