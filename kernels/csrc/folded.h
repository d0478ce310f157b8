// A view of a folded task's arrays, unpadded. folded.py documents each.
#pragma once

#include <cstdint>
#include <memory>

#include "packed.h"

namespace tomrt {

struct FoldedBlocks {
  int count, variables;
  const float *weight, *gain, *shift;
  // The same weights, if they are packed already.
  std::shared_ptr<const PackedMatrices> packed = nullptr;
};

struct Folded {
  int width, columns, targets, outputs;
  bool scaled_sum;
  const int32_t *column_sizes, *target_sizes;
  const double *column_scaling, *target_scaling;
  const float *slope, *intercept, *categories;
  FoldedBlocks encoder, core, decoder;
  const float *linear, *rectified, *bias, *offset;
  const float *knots = nullptr, *knot_offsets = nullptr;

  double centre(int column) const { return column_scaling[column]; }
  double scale(int column) const { return column_scaling[columns + column]; }
  double low(int column) const { return column_scaling[2 * columns + column]; }
  double high(int column) const { return column_scaling[3 * columns + column]; }
};

}  // namespace tomrt
