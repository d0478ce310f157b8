// The folded decoder.
#pragma once

#include "blocks.h"

namespace tomrt {
namespace {

// One more residual step, then the two dot products that stand for the last block and the output.
inline float project(const Plan& plan, const float* h, const float* u, Terms terms, int output) {
  const float* linear = plan.linear + output * plan.width;
  const float* rectified = plan.rectified + output * plan.width;
  Vector straight = splat(0), bent = splat(0);
  for (int i = 0; i < plan.width; i += kLanes) {
    const Vector state = stepped(h, u, terms, i);
    straight = fma(load(linear + i), state, straight);
    bent = fma(load(rectified + i), relu(state), bent);
  }
  return sum_lanes(straight + bent) + plan.bias[output];
}

// At most kMatmulRows rows.
inline void decode(const Plan& plan, const float* h, int rows, float* outputs, float* scratch) {
  const Blocks& blocks = plan.decoder;
  const int width = plan.width, m = plan.outputs, last = blocks.count - 1;
  float* shared = scratch;
  float* states = shared + kMatmulRows * width;
  float* u = states + kMatmulRows * width;
  float* spare = u + kMatmulRows * width;

  // The first matmul is the same for every output.
  if (blocks.count > 0) relu_matmul(h, rows, blocks.weights[0], shared, spare);
  if (blocks.count <= 1) {
    const float* branch = blocks.count ? shared : h;
    for (int output = 0; output < m; ++output) {
      const Terms terms =
          blocks.count ? terms_of(blocks, 0, output, width) : Terms{plan.zeros, plan.zeros};
      for (int row = 0; row < rows; ++row)
        outputs[row * m + output] = project(plan, h + row * width, branch + row * width, terms, output);
    }
    return;
  }

  // Deeper down, each pair of an output and a row is a row of the matmul.
  for (int first = 0; first < rows * m; first += kMatmulRows) {
    const int pairs = lesser(kMatmulRows, rows * m - first);
    int row[kMatmulRows], output[kMatmulRows];
    for (int p = 0; p < pairs; ++p) {
      row[p] = (first + p) % rows;
      output[p] = (first + p) / rows;
      step(h + row[p] * width, shared + row[p] * width, terms_of(blocks, 0, output[p], width), width,
           states + p * width);
    }
    for (int block = 1; block <= last; ++block) {
      relu_matmul(states, pairs, blocks.weights[block], u, spare);
      for (int p = 0; p < pairs; ++p) {
        const Terms terms = terms_of(blocks, block, output[p], width);
        float* state = states + p * width;
        if (block < last)
          step(state, u + p * width, terms, width, state);
        else
          outputs[row[p] * m + output[p]] = project(plan, state, u + p * width, terms, output[p]);
      }
    }
  }
}

}  // namespace
}  // namespace tomrt
