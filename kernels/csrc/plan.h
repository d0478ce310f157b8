// What the kernel reads: plain pointers, with every vector padded to `width`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "matrix.h"

namespace tomrt {

// Rows that share one visit to each table. Fixed knots' tables are small, so there the rows' sums
// are what must stay in the cache.
constexpr int kBlockRows = 2048, kKnotBlockRows = 128;
constexpr int kKnots = 16;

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

struct Column {
  double centre, inverse_scale;
  float low, high;
  // A cell's bucket is (x - first_knot) * buckets_per_unit. A category's bucket is its code.
  float first_knot, buckets_per_unit;
  // For each bucket, a segment at or before every x in it.
  const uint16_t* buckets;
  const float* knots;
  const Knots* fixed;  // In place of the buckets and `knots`, or else null.
  // A table's values at its knots, or one vector per category. One more vector may be read.
  const float* values;
  enum Kind { kKnotted, kTable, kCategory, kDirect } kind;
  int number;  // Its place among the numeric columns.
};

struct Plan {
  int width, columns, outputs;
  bool scaled_sum, has_direct, fixed_knots;
  const Column* column;
  const float* zeros;  // Two vectors, which stand in for a missing cell.
  const float *slope, *intercept, *offset;
  Blocks encoder, core, decoder;
  const float *linear, *rectified, *bias;
};

// A strided view of float32 or float64 cells. Strides are in bytes.
struct Cells {
  const char* data;
  std::ptrdiff_t row_stride, column_stride;
  bool is_double;
};

// The vectors of scratch memory that `forward` needs, beyond one per row.
constexpr int kScratchRows = 3 * kMatmulRows + kMatmulScratchRows;

struct Kernel {
  // At most kBlockRows rows to their raw outputs. False if a cell is infinite.
  bool (*forward)(const Plan&, const Cells&, int rows, float* outputs, float* scratch);
  // Two rows' encodings of one column. False if a cell is infinite.
  bool (*encode_pair)(const Plan&, const Cells&, int column, float* encodings, float* scratch);
  // Adds `sign` times the second encoding less the first to `sum`. `h` gets the core's input for
  // that sum, of `count` observed variables.
  void (*move)(const Plan&, const float* encodings, float sign, int count, float* sum, float* h);
  // From at most kMatmulRows states to their raw outputs.
  void (*finish)(const Plan&, float* h, int rows, float* outputs, float* scratch);
  // A numeric column's encoder at `count` scaled values, at most kMatmulRows.
  void (*encode)(const Plan&, int number, const float* x, int count, float* h, float* scratch);
  void (*relu_matmul)(const float* in, int rows, const Matrix&, float* out, float* scratch);
  // Does independent multiply-adds in registers, and returns how many.
  double (*burn)(long rounds);
};

}  // namespace tomrt
