// out = relu(in) @ weight. It knows nothing of any model.
//
// Every output adds its terms in the order of the inputs, and skipping a zero term changes no bit.
// So a row gets the same result from each kernel here, whatever rows are beside it.
#pragma once

#include "matrix.h"
#include "vector.h"

namespace tomrt {
namespace {

constexpr int kPanelVectors = kPanel / kLanes;

template <int kRows>
inline void dense_tile(const float* in, int inputs, const float* weight, float* out, int outputs) {
  Vector sum[kRows][kTileVectors];
  for (int r = 0; r < kRows; ++r)
    for (int v = 0; v < kTileVectors; ++v) sum[r][v] = splat(0);
#pragma GCC unroll 2
  for (int k = 0; k < inputs; ++k) {
    Vector w[kTileVectors];
    for (int v = 0; v < kTileVectors; ++v) w[v] = load(weight + k * kPanel + v * kLanes);
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      const Vector x = splat(in[r * inputs + k]);
      for (int v = 0; v < kTileVectors; ++v) sum[r][v] = fma(x, w[v], sum[r][v]);
    }
  }
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r)
    for (int v = 0; v < kTileVectors; ++v) store(out + r * outputs + v * kLanes, sum[r][v]);
}

// out = in @ weight, for a whole number of tiles of rows.
inline void dense(const float* in, int rows, const Matrix& m, float* out) {
  for (int column = 0; column < m.outputs; column += kTileVectors * kLanes) {
    const float* weight = m.panels + column / kPanel * kPanel * m.inputs + column % kPanel;
    for (int row = 0; row < rows; row += kTileRows)
      dense_tile<kTileRows>(in + row * m.inputs, m.inputs, weight, out + row * m.outputs + column,
                            m.outputs);
  }
}

template <int kPanels>
inline void sparse_panels(const float* in, const uint16_t* active, int count, const float* weight,
                          int inputs, float* out) {
  Vector sum[kPanels][kPanelVectors];
  for (int p = 0; p < kPanels; ++p)
    for (int v = 0; v < kPanelVectors; ++v) sum[p][v] = splat(0);
  for (int i = 0; i < count; ++i) {
    const std::ptrdiff_t k = active[i];
    const Vector x = splat(in[k]);
#pragma GCC unroll 4
    for (int p = 0; p < kPanels; ++p)
      for (int v = 0; v < kPanelVectors; ++v)
        sum[p][v] = fma(x, load(weight + (p * inputs + k) * kPanel + v * kLanes), sum[p][v]);
  }
#pragma GCC unroll 4
  for (int p = 0; p < kPanels; ++p)
    for (int v = 0; v < kPanelVectors; ++v) store(out + p * kPanel + v * kLanes, sum[p][v]);
}

// A lone row waits for the weights to arrive from L2, so it reads only those that ReLU lets through.
inline void lone_row(const float* in, const Matrix& m, float* out) {
  uint16_t active[kMaxWidth];
  int count = 0;
  for (int k = 0; k < m.inputs; k += kPanel) {
    uint32_t bits = 0;
    for (int v = 0; v < kPanelVectors; ++v)
      bits |= positive_lanes(load(in + k + v * kLanes)) << (v * kLanes);
    for (; bits; bits &= bits - 1) active[count++] = k + __builtin_ctz(bits);
  }
  constexpr int kAtOnce = kLanes >= 16 ? 4 : 2;
  int column = 0;
  for (; column + kAtOnce * kPanel <= m.outputs; column += kAtOnce * kPanel)
    sparse_panels<kAtOnce>(in, active, count, m.panels + column * m.inputs, m.inputs, out + column);
  for (; column < m.outputs; column += kPanel)
    sparse_panels<1>(in, active, count, m.panels + column * m.inputs, m.inputs, out + column);
}

// `scratch` holds rows x inputs floats.
inline void relu_matmul(const float* in, int rows, const Matrix& m, float* out, float* scratch) {
  const int tiled = rows - rows % kTileRows;
  for (int i = 0; i < tiled * m.inputs; i += kLanes) store(scratch + i, relu(load(in + i)));
  dense(scratch, tiled, m, out);
  for (int row = tiled; row < rows; ++row) lone_row(in + row * m.inputs, m, out + row * m.outputs);
}

}  // namespace
}  // namespace tomrt
