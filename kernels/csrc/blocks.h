// The residual step that the encoder, the core and the decoder share.
#pragma once

#include "matmul.h"
#include "plan.h"

namespace tomrt {
namespace {

struct Terms {
  const float *gain, *shift;
};

inline Terms terms_of(const Blocks& blocks, int block, int variable, int width) {
  const std::ptrdiff_t offset = (std::ptrdiff_t{block} * blocks.variables + variable) * width;
  return {blocks.gain + offset, blocks.shift + offset};
}

inline Vector stepped(const float* h, const float* u, Terms terms, int i) {
  return fma(load(terms.gain + i), load(u + i), load(h + i) + load(terms.shift + i));
}

inline void step(const float* h, const float* u, Terms terms, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) store(out + i, stepped(h, u, terms, i));
}

// Runs all the blocks on `rows` states of one variable.
inline void run_blocks(const Blocks& blocks, int variable, float* h, int rows, int width,
                       float* scratch) {
  for (int block = 0; block < blocks.count; ++block) {
    relu_matmul(h, rows, blocks.weights[block], scratch, scratch + kMatmulRows * width);
    const Terms terms = terms_of(blocks, block, variable, width);
    for (int at = 0; at < rows * width; at += width) step(h + at, scratch + at, terms, width, h + at);
  }
}

}  // namespace
}  // namespace tomrt
