// The encoder and the sum over variables.
//
// Columns are added in the same groups and order for a lone row as for a batch.
#pragma once

#include "blocks.h"
#include "ramps.h"
#include "scale.h"
#include "search.h"

namespace tomrt {
namespace {

// Columns added to a row in one pass, and how many rows ahead the true encoder's are prefetched.
constexpr int kGroup = 4, kRowsAhead = 2, kLineFloats = 16;
// Up to here, rows go one by one.
constexpr int kFewRows = 3;

struct Place {
  const float* values;
  float left, right;
};

// Adds the encodings at place_of(0) to place_of(kCount - 1).
template <int kWidth, int kCount, class PlaceOf>
TOMRT_INLINE void add_cells(const PlaceOf& place_of, int width, float* sum) {
  constexpr int kVectors = (kWidth == kAnyWidth ? kPanel : kWidth) / kLanes;
  const float* values[kCount];
  Vector left[kCount], right[kCount];
  TOMRT_UNROLL
  for (int c = 0; c < kCount; ++c) {
    const Place place = place_of(c);
    values[c] = place.values, left[c] = splat(place.left), right[c] = splat(place.right);
    TOMRT_KEEP_IN_REGISTER(values[c]);
  }
  for (int i = 0; i < width; i += kVectors * kLanes) {
    TOMRT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      // The group's own sum first, so that a lone row's groups need not wait for each other.
      const int at = i + v * kLanes;
      Vector total = left[0] * load(values[0] + at);
      TOMRT_UNROLL
      for (int c = 0; c < kCount; ++c) {
        if (c > 0) total = fma(left[c], load(values[c] + at), total);
        total = fma(right[c], load(values[c] + width + at), total);
      }
      store(sum + at, load(sum + at) + total);
    }
  }
}

// Runs the encoder itself. `scratch` is as for run_blocks.
inline void true_encoding(const Plan& plan, int number, const float* x, int count, float* h, float* scratch) {
  const int width = plan.width;
  const float *slope = plan.slope + number * width, *intercept = plan.intercept + number * width;
  for (int r = 0; r < count; ++r)
    for (int i = 0; i < width; i += kLanes)
      store(h + r * width + i, fma(splat(x[r]), load(slope + i), load(intercept + i)));
  run_blocks<kAnyWidth>(plan.encoder, number, h, count, width, scratch);
}

template <int kWidth>
class Encoder {
 public:
  Encoder(const Plan& plan, int rows, float* sums, float* scratch)
      : plan_(plan), rows_(rows), stride_(round_up(rows, kTileColumns)), sums_(sums), counts_(scratch),
        x_(counts_ + stride_), spare_(x_ + kTileColumns * stride_) {}

  // Writes the core's inputs to `sums`.
  int run(const Cells& cells) { return cells.is_double ? run<double>(cells) : run<float>(cells); }

 private:
  template <class T>
  int run(const Cells& cells) {
    Scaler<T> scaler(plan_, cells);
    const int floats = rows_ * width();
    float* const sums = sums_;
    for (int i = 0; i < stride_; i += kLanes) store(counts_ + i, splat(0));
    for (int i = 0; i < floats; i += kLanes) store(sums + i, splat(0));
    for (int first = 0; first < plan_.columns; first += kTileColumns) {
      const int columns = lesser(kTileColumns, plan_.columns - first);
      if (rows_ > kFewRows) {
        scaler.tile(rows_, first, columns, x_, stride_);
        add_tile(plan_.column + first, columns);
        continue;
      }
      for (int row = 0; row < rows_; ++row) {
        scaler.row(row, first, columns, x_);
        add_row(row, plan_.column + first, columns);
      }
    }
    scale_sums();
    return scaler.saw_infinity(rows_) ? kInfiniteCell : kNoFault;
  }

  int width() const { return width_of<kWidth>(plan_); }

  // Lists the tile's columns whose cells are looked up in tables, and returns how many they are.
  static TOMRT_INLINE int looked_up(const Column* tile, int columns, int* listed) {
    int count = 0;
    for (int c = 0; c < columns; ++c) listed[count] = c, count += tile[c].kind != Column::kRamped;
    return count;
  }

  void add_tile(const Column* tile, int columns) {
    int listed[kTileColumns], c = 0;
    const int count = looked_up(tile, columns, listed);
    for (; c + kGroup <= count; c += kGroup) add_columns<kGroup>(tile, listed + c);
    for (; c < count; ++c) add_columns<1>(tile, listed + c);
    for (c = 0; kWidth == kAnyWidth && c < columns; ++c) add_direct(tile[c], x_ + c * stride_, rows_, sums_);
    RampedColumns<kWidth>(tile, columns, width()).add_rows(x_, stride_, rows_, sums_, counts_, spare_);
  }

  // A few columns at a time over all the rows, so that their tables stay in the cache.
  template <int kColumns>
  void add_columns(const Column* tile, const int* listed) {
    const std::ptrdiff_t width = this->width();
    const bool is_far = kWidth == kAnyWidth && !plan_.fixed_knots;
    const float* values[kColumns];
    for (int c = 0; c < kColumns; ++c) values[c] = tile[listed[c]].values;
    for (int start = 0; start < rows_; start += kKnotBlockRows) {
      const int count = lesser(kKnotBlockRows, rows_ - start);
      Places<kKnotBlockRows> places[kColumns];
      for (int c = 0; c < kColumns; ++c)
        place_column(tile[listed[c]], x_ + listed[c] * stride_ + start, count, places[c], counts_ + start);
      float* sum = sums_ + start * width;
      for (int r = 0; r < count; ++r, sum += width) {
        for (int c = 0; is_far && c < kColumns && r + kRowsAhead < count; ++c)
          for (int i = 0; i < 2 * width; i += kLineFloats)
            TOMRT_PREFETCH(values[c] + places[c].segment[r + kRowsAhead] * width + i);
        const auto place_of = [&](int c) {
          return Place{values[c] + places[c].segment[r] * width, places[c].left[r], places[c].right[r]};
        };
        add_cells<kWidth, kColumns>(place_of, static_cast<int>(width), sum);
      }
    }
  }

  void add_row(int row, const Column* tile, int columns) {
    const int width = this->width();
    const float* x = x_;
    float* sum = sums_ + row * width;
    Places<kTileColumns> places;
    const float* values[kTileColumns];
    int seen = 0, done = 0, count = 0;
    for (int c = 0; c < columns; ++c) {
      if (tile[c].kind == Column::kRamped) continue;
      place_cell(tile[c], x[c], places, count);
      values[count++] = tile[c].values;
      seen += x[c] == x[c];
    }
    const auto place_of = [&](int c) {
      c += done;
      return Place{values[c] + places.segment[c] * width, places.left[c], places.right[c]};
    };
    for (; done + kGroup <= count; done += kGroup) add_cells<kWidth, kGroup>(place_of, width, sum);
    for (; done < count; ++done) add_cells<kWidth, 1>(place_of, width, sum);
    for (int c = 0; kWidth == kAnyWidth && c < columns; ++c) add_direct(tile[c], x + c, 1, sum);
    if (count < columns) seen += RampedColumns<kWidth>(tile, columns, width).add_row(x, sum);
    counts_[row] += static_cast<float>(seen);
  }

  // A column whose table did not fit the budget has added zeros so far. It runs the encoder itself.
  void add_direct(const Column& column, const float* scaled, int rows, float* sums) {
    const int width = this->width();
    for (int start = 0; column.kind == Column::kDirect && start < rows; start += kMatmulRows) {
      const int count = lesser(kMatmulRows, rows - start);
      float x[kMatmulRows];
      for (int r = 0; r < count; ++r) x[r] = clipped(column, scaled[start + r]);
      true_encoding(plan_, column.number, x, count, spare_, spare_ + count * width);
      for (int r = 0; r < count; ++r) {
        float* sum = sums + (start + r) * width;
        for (int i = 0; scaled[start + r] == scaled[start + r] && i < width; i += kLanes)
          store(sum + i, load(sum + i) + load(spare_ + r * width + i));
      }
    }
  }

  void scale_sums() {
    const int rows = rows_, width = this->width();
    float *const factors = counts_, *const sums = sums_;
    const float* offset = plan_.offset;
    for (int i = 0; i < rows; i += kLanes)
      store(factors + i, plan_.scaled_sum ? splat(1) / root(at_least(load(factors + i), splat(1))) : splat(1));
    for (int row = 0; row < rows; ++row) {
      const Vector factor = splat(factors[row]);
      for (int i = 0; i < width; i += kLanes)
        store(sums + row * width + i, fma(load(sums + row * width + i), factor, load(offset + i)));
    }
  }

  const Plan& plan_;
  const int rows_, stride_;
  float *const sums_, *const counts_, *const x_, *const spare_;
};

}  // namespace
}  // namespace tomrt
