// The whole network. kWidth is 16, 32 or kAnyWidth, and `scratch` holds scratch_floats.
#pragma once

#include "decode.h"
#include "encode.h"

namespace tomrt {
namespace {

template <int kWidth>
int finish(const Plan& plan, float* h, int rows, double* predictions, float* scratch) {
  run_blocks<kWidth>(plan.core, 0, h, rows, width_of<kWidth>(plan), scratch);
  return decode<kWidth>(plan, h, rows, predictions, scratch);
}

template <int kWidth>
int forward(const Plan& plan, const Cells& cells, int rows, double* predictions, float* scratch) {
  const int width = width_of<kWidth>(plan);
  float* sums = scratch;
  scratch += rows * width;
  int faults = Encoder<kWidth>(plan, rows, sums, scratch).run(cells);
  for (int first = 0; first < rows; first += kMatmulRows)
    faults |= finish<kWidth>(plan, sums + first * width, lesser(kMatmulRows, rows - first),
                             predictions + first * plan.outputs, scratch);
  return faults;
}

}  // namespace
}  // namespace tomrt
