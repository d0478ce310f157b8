// What the kernel reads: plain pointers, with every vector padded to `width`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "matrix.h"

namespace tomrt {

// Rows that share one visit to each table.
constexpr int kBlockRows = 2048;

// Block i does h += gain[i][v] * (relu(h) @ weights[i]) + shift[i][v], for variable v.
struct Blocks {
  int count, variables;
  const Matrix* weights;
  const float *gain, *shift;
};

struct Column {
  enum Kind { kTable, kCategory, kDirect } kind;
  double centre, inverse_scale, low, high;
  // A table's values at its knots, or one vector per category. One more vector may be read.
  const float* values;
  const float* knots;
  // For each of the even steps from low to high, a segment at or before every x in that step.
  const uint16_t* buckets;
  float buckets_per_unit;
  int number;  // Its place among the numeric columns.
};

struct Plan {
  int width, columns, outputs;
  bool scaled_sum;
  const Column* column;
  const float* zeros;  // Two vectors, which stand in for a missing cell.
  const float *slope, *intercept;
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
  void (*relu_matmul)(const float* in, int rows, const Matrix&, float* out, float* scratch);
  // Does independent multiply-adds in registers, and returns how many.
  double (*burn)(long rounds);
};

}  // namespace tomrt
