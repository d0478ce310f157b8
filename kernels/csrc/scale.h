// From the caller's cells, with any strides, to scaled floats. A missing cell stays NaN.
//
// Centring is in float64, so that 1e9 plus small steps keeps its signal.
#pragma once

#include <float.h>

#include "lanes.h"
#include "plan.h"

namespace tomrt {
namespace {

template <class T>
class Scaler {
 public:
  Scaler(const Plan& plan, const Cells& cells) : plan_(plan), cells_(cells) {}

  // Up to kTileColumns columns from `first` on, to x[column].
  TOMRT_INLINE void row(int row, int first, int columns, float* x) {
    for (int c = 0; c < columns; c += kLanes) store(x + c, along_row(row, first + c, lesser(kLanes, columns - c)));
  }

  // The same of all the rows, to x[column * stride + row]. The stride is whole vectors.
  void tile(int rows, int first, int columns, float* x, int stride) {
    int row = 0;
    if (kLanes > 1 && cells_.column_stride == kSize && 4 * columns > kLanes)
      for (; row + kLanes <= rows; row += kLanes)
        for (int c = 0; c < columns; c += kLanes)
          transposed(row, first + c, lesser(kLanes, columns - c), x + c * stride + row, stride);
    for (int c = 0; row < rows && c < columns; ++c) {
      const Doubles centre = splat_doubles(plan_.centres[first + c]);
      const Doubles inverse_scale = splat_doubles(plan_.inverse_scales[first + c]);
      const char* from = at(0, first + c);
      const std::ptrdiff_t step = cells_.row_stride;
      Vector largest = largest_;
      for (int r = row; r < rows; r += kLanes) {
        const Vector scaled = narrow((read(from + r * step, step, lesser(kLanes, rows - r)) - centre) * inverse_scale);
        largest = at_least(magnitude(scaled), largest);
        store(x + c * stride + r, scaled);
      }
      largest_ = largest;
    }
  }

  // Whether a cell that it has read is infinite. A finite one may only have overflowed float32.
  bool saw_infinity(int rows) const {
    if (!lanes_above(largest_, splat(FLT_MAX))) return false;
    for (int row = 0; row < rows; ++row)
      for (int column = 0; column < plan_.columns; ++column)
        if (fabs(static_cast<double>(cell_at(at(row, column)))) > DBL_MAX) return true;
    return false;
  }

 private:
  static constexpr std::ptrdiff_t kSize = sizeof(T);

  const char* at(int row, int column) const {
    return cells_.data + row * cells_.row_stride + column * cells_.column_stride;
  }

  static T cell_at(const char* from) {
    T cell;
    memcpy(&cell, from, sizeof cell);
    return cell;
  }

  // Only x86's loads may be unaligned.
  static TOMRT_INLINE Doubles read(const char* from, std::ptrdiff_t stride, int count) {
    if (kLanes >= 8 && stride == kSize) return load_cells(reinterpret_cast<const T*>(from), count);
    T gathered[kLanes] = {};
    for (int i = 0; i < count; ++i) gathered[i] = cell_at(from + i * stride);
    return load_cells(gathered, kLanes);
  }

  TOMRT_INLINE Vector along_row(int row, int first, int count) {
    const Doubles cells = read(at(row, first), cells_.column_stride, count);
    const Vector scaled =
        narrow((cells - load_cells(plan_.centres + first, kLanes)) * load_cells(plan_.inverse_scales + first, kLanes));
    largest_ = at_least(magnitude(scaled), largest_);
    return scaled;
  }

  // kLanes rows whose cells lie side by side.
  TOMRT_INLINE void transposed(int row, int first, int count, float* x, int stride) {
    const Doubles centre = load_cells(plan_.centres + first, kLanes);
    const Doubles inverse_scale = load_cells(plan_.inverse_scales + first, kLanes);
    const char* from = at(row, first);
    const std::ptrdiff_t step = cells_.row_stride;
    Vector scaled[kLanes], largest = largest_;
    TOMRT_UNROLL
    for (int r = 0; r < kLanes; ++r) {
      scaled[r] = narrow((read(from + r * step, kSize, count) - centre) * inverse_scale);
      largest = at_least(magnitude(scaled[r]), largest);
    }
    largest_ = largest;
    transpose(scaled);
    TOMRT_UNROLL
    for (int c = 0; c < kLanes; ++c) store(x + c * stride, scaled[c]);
  }

  const Plan& plan_;
  const Cells cells_;
  Vector largest_ = splat(0);
};

}  // namespace
}  // namespace tomrt
