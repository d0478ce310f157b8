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

TOMRT_INLINE Vector stepped(const float* h, Vector u, Terms terms, int i) {
  return fma(load(terms.gain + i), u, load(h + i) + load(terms.shift + i));
}

inline void step(const float* h, const float* u, Terms terms, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) store(out + i, stepped(h, load(u + i), terms, i));
}

// One block on kRows narrow states. `active` is their ReLU, and `next` gets the new one.
template <int kWidth, int kRows>
TOMRT_INLINE void narrow_block(const float* weight, Terms terms, const float* active, float* h, float* next) {
  constexpr int kVectors = lesser(kTileVectors, kWidth / kLanes);
  for (int first = 0; first < kWidth; first += kVectors * kLanes)
    dense_tile<kRows, kVectors>(active, kWidth, weight + first, [&](int row, int unit, Vector u) {
      const Vector state = stepped(h + row * kWidth, u, terms, first + unit);
      store(h + row * kWidth + first + unit, state);
      store(next + row * kWidth + first + unit, relu(state));
    });
}

// Runs all the blocks on at most kMatmulRows states of one variable. `scratch` holds three times
// as many. A narrow matmul costs less than finding its zeros would.
template <int kWidth>
inline void run_blocks(const Blocks& blocks, int variable, float* h, int rows, int width, float* scratch) {
  float *first = scratch, *second = scratch + rows * width;
  if constexpr (kWidth != kAnyWidth)
    for (int i = 0; i < rows * kWidth; i += kLanes) store(first + i, relu(load(h + i)));
  for (int block = 0; block < blocks.count; ++block) {
    const Terms terms = terms_of(blocks, block, variable, width);
    if constexpr (kWidth == kAnyWidth) {
      relu_matmul(h, rows, blocks.weights[block], first, second);
      for (int at = 0; at < rows * width; at += width) step(h + at, first + at, terms, width, h + at);
    } else {
      const float* weight = blocks.weights[block].panels;
      const float* active = block % 2 ? second : first;
      float* next = block % 2 ? first : second;
      int at = 0;
      for (; at + kTileRows * kWidth <= rows * kWidth; at += kTileRows * kWidth)
        narrow_block<kWidth, kTileRows>(weight, terms, active + at, h + at, next + at);
      for (; at < rows * kWidth; at += kWidth) narrow_block<kWidth, 1>(weight, terms, active + at, h + at, next + at);
    }
  }
}

}  // namespace
}  // namespace tomrt
