// The folded decoder.
#pragma once

#include "predictions.h"
#include "blocks.h"

namespace tomrt {
namespace {

// The two dot products that stand for the last block and the output, but for their sum over lanes.
template <int kWidth>
TOMRT_INLINE Vector project(const Plan& plan, const float* h, int output) {
  const int width = width_of<kWidth>(plan);
  const float *linear = plan.linear + output * width, *rectified = plan.rectified + output * width;
  Vector straight = load(linear) * load(h), bent = load(rectified) * relu(load(h));
  for (int i = kLanes; i < width; i += kLanes) {
    straight = fma(load(linear + i), load(h + i), straight);
    bent = fma(load(rectified + i), relu(load(h + i)), bent);
  }
  return straight + bent;
}

// A decoder with blocks of its own, to y[row][output]. `scratch` holds five vectors a row.
inline void decode_blocks(const Plan& plan, const float* h, int rows, float* y, float* scratch) {
  const Blocks& blocks = plan.decoder;
  const int width = plan.width, outputs = plan.outputs, room = lesser(round_up(rows, kTileColumns), kMatmulRows);
  float *shared = scratch, *states = shared + room * width, *u = states + room * width, *spare = u + room * width;
  // The first matmul is the same for every output. Deeper down, each pair of an output and a row
  // is a row of the matmul.
  relu_matmul(h, rows, blocks.weights[0], shared, spare);
  for (int first = 0; first < rows * outputs; first += room) {
    const int pairs = lesser(room, rows * outputs - first);
    int row[kMatmulRows], output[kMatmulRows];
    for (int p = 0; p < pairs; ++p) {
      row[p] = (first + p) % rows;
      output[p] = (first + p) / rows;
      step(h + row[p] * width, shared + row[p] * width, terms_of(blocks, 0, output[p], width), width,
           states + p * width);
    }
    for (int block = 1; block < blocks.count; ++block) {
      relu_matmul(states, pairs, blocks.weights[block], u, spare);
      for (int p = 0; p < pairs; ++p)
        step(states + p * width, u + p * width, terms_of(blocks, block, output[p], width), width, states + p * width);
    }
    for (int p = 0; p < pairs; ++p)
      y[row[p] * outputs + output[p]] =
          sum_lanes(project<kAnyWidth>(plan, states + p * width, output[p])) + plan.bias[output[p]];
  }
}

// From at most kMatmulRows states to their predictions.
template <int kWidth>
inline int decode(const Plan& plan, const float* h, int rows, double* predictions, float* scratch) {
  const int width = width_of<kWidth>(plan), outputs = plan.outputs;
  float* y = scratch;
  int faults = kNoFault, row = 0;
  if (kWidth == kAnyWidth && plan.decoder.count) {
    decode_blocks(plan, h, rows, y, y + round_up(rows * outputs, kTileColumns));
    for (; row < rows; ++row) faults |= predict_row(plan, y + row * outputs, predictions + row * outputs);
  }
  for (; row + kLanes <= rows; row += kLanes) {
    for (int output = 0; output < outputs; ++output) {
      const auto of_row = [&](int r) { return project<kWidth>(plan, h + (row + r) * width, output); };
      store(y + output * kLanes, sum_each(of_row) + splat(plan.bias[output]));
    }
    faults |= predict_rows(plan, y, predictions + row * outputs);
  }
  for (; row < rows; ++row) {
    for (int output = 0; output < outputs; ++output)
      y[output] = sum_lanes(project<kWidth>(plan, h + row * width, output)) + plan.bias[output];
    faults |= predict_row(plan, y, predictions + row * outputs);
  }
  return faults;
}

}  // namespace
}  // namespace tomrt
