// A weight matrix as the matmul kernels read it. It knows nothing of any model.
#pragma once

#include <cstddef>

namespace tomrt {

// Both sides of a matrix are padded with zeros to a multiple of this.
constexpr int kPanel = 32;
constexpr int kMaxWidth = 1024;
// Rows that share one visit to a matrix.
constexpr int kMatmulRows = 48;

// Stored as [outputs / kPanel][inputs][kPanel], so that a panel is contiguous and fits in L1.
struct Matrix {
  const float* panels;
  int inputs, outputs;
};

}  // namespace tomrt
