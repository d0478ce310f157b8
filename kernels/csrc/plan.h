// What the kernel reads: plain pointers, with every vector padded to `width`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "matrix.h"

namespace tomrt {

// Rows that share one visit to each table. Fixed knots' tables are small, so there the rows' sums
// are what must stay in the cache.
constexpr int kBlockRows = 2016, kKnotBlockRows = 144;
// Columns that are scaled together. An array by column is padded with as many zeros.
constexpr int kTileColumns = 16;
constexpr int kKnots = 16;
// A column of up to this many segments is faster as ramps than with a search. Ramps cost by the width.
constexpr int kMostRamps = 4;
constexpr int most_ramps(int width) { return width <= 16 ? kMostRamps : width <= 32 ? 3 : 2; }

// Block i does h += gain[i][v] * (relu(h) @ weights[i]) + shift[i][v], for variable v.
struct Blocks {
  int count, variables;
  const Matrix* weights;
  const float *gain, *shift;
};

// A column's fixed knots. Past its last segment, each start is infinite.
struct Knots {
  float starts[kKnots], inverse_gaps[kKnots];
};

// The breakpoints of a column's true encoder. A cell's bucket is (x - knots[0]) * buckets_per_unit.
struct Breakpoints {
  const float* knots;
  // For each bucket, a segment at or before every x in it.
  const std::uint16_t* buckets;
  float buckets_per_unit;
};

struct Column {
  enum Kind { kKnotted, kRamped, kTable, kCategory, kDirect } kind;
  // A scaled cell is clipped to these, which lie within any knots.
  float low, high;
  // The encodings at its knots, or one for each category. One more vector may be read.
  // A ramped column has its first knot's, and then each segment's step.
  const float* values;
  const Knots* fixed;
  const Breakpoints* table;
  int number;  // Its place among the numeric columns.
  int ramps;
};

struct Target {
  int classes;  // 0 for a number.
  double centre, scale;
};

struct Plan {
  int width, columns, targets, outputs;
  bool scaled_sum, fixed_knots;
  const double *centres, *inverse_scales;
  const Column* column;
  const Target* target;
  const float* zeros;  // Two vectors.
  const float* offset;
  Blocks core, decoder;
  const float *linear, *rectified, *bias;
  // Only for columns that run the encoder itself.
  const float *slope, *intercept;
  Blocks encoder;
};

// A narrow kernel has its width as a constant. It takes fixed knots and no decoder blocks.
constexpr int kAnyWidth = 0;

constexpr int kernel_width(int width, bool fixed_knots, int decoder_blocks) {
  return !fixed_knots || decoder_blocks || width > 32 ? kAnyWidth : width > 16 ? 32 : 16;
}

template <int kWidth>
constexpr int width_of(const Plan& plan) { return kWidth == kAnyWidth ? plan.width : kWidth; }

// A strided view of float32 or float64 cells. Strides are in bytes.
struct Cells {
  const char* data;
  std::ptrdiff_t row_stride, column_stride;
  bool is_double;

  constexpr Cells from(std::ptrdiff_t row, std::ptrdiff_t column = 0) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride, is_double};
  }
};

// A call's faults are the bitwise or of these.
enum Fault { kNoFault = 0, kInfiniteCell = 1, kOverflow = 2 };

// The floats of scratch memory that the kernel needs for this many rows.
constexpr std::size_t scratch_floats(int width, int outputs, int rows) {
  const std::size_t in_tiles = static_cast<std::size_t>((rows + kTileColumns - 1) / kTileColumns * kTileColumns);
  const std::size_t at_once = in_tiles < kMatmulRows ? in_tiles : kMatmulRows;
  return in_tiles * static_cast<std::size_t>(width + kTileColumns + 1) +
         at_once * static_cast<std::size_t>(5 * width + outputs + 2);
}

struct Kernel {
  // At most kBlockRows rows to their probabilities and numbers.
  int (*forward)(const Plan&, const Cells&, int rows, double* predictions, float* scratch);
  // Two rows' encodings of one column.
  int (*encode_pair)(const Plan&, const Cells&, int column, float* encodings, float* scratch);
  // Adds `sign` times the second encoding less the first to `sum`. `h` gets the core's input for
  // that sum, of `count` observed variables.
  void (*move)(const Plan&, const float* encodings, float sign, int count, float* sum, float* h);
  // From at most kMatmulRows states to their predictions.
  int (*finish)(const Plan&, float* h, int rows, double* predictions, float* scratch);
};

struct WindowSettings;
struct Windows;
struct WindowFeatures;
struct HistoryNetwork;
struct TrainingKernels;

// All that is compiled for one instruction set.
struct Kernels {
  Kernel width16, width32, any_width;
  // A numeric column's encoder at `count` scaled values, at most kMatmulRows.
  void (*encode)(const Plan&, int number, const float* x, int count, float* h, float* scratch);
  void (*relu_matmul)(const float* in, int rows, const Matrix&, float* out, float* scratch);
  // Does independent multiply-adds in registers, and returns how many.
  double (*burn)(long rounds);
  void (*window_features)(const WindowSettings&, const Windows&, std::ptrdiff_t series, const WindowFeatures&, float* scratch);
  void (*history_states)(const WindowSettings&, const HistoryNetwork&, const Windows&, std::ptrdiff_t first, int count,
                         float* states, float* summaries, float* scratch);
  const TrainingKernels* training;
};

}  // namespace tomrt
