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

// For each byte, the positions of its set bits, as eight 16-bit numbers.
struct BitPositions {
  uint64_t halves[256][2] = {};
  uint8_t counts[256] = {};
  constexpr BitPositions() {
    for (int byte = 0; byte < 256; ++byte)
      for (uint64_t bit = 0; bit < 8; ++bit)
        if (byte >> bit & 1) {
          const int place = counts[byte]++;
          halves[byte][place / 4] |= bit << (16 * (place % 4));
        }
  }
};
constexpr BitPositions kBitPositions;
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

// The inputs of one row that ReLU lets through.
struct Active {
  const float* values;
  uint16_t* inputs;
  int count, an_inactive;
};

// Writes relu(in) to `values`, and lists its positive entries without a branch.
inline Active rectify(const float* in, int inputs, float* values, uint16_t* list) {
  Active active{values, list, 0, 0};
  for (int k = 0; k < inputs; k += kPanel) {
    uint32_t bits = 0;
    for (int v = 0; v < kPanelVectors; ++v) {
      const Vector x = load(in + k + v * kLanes);
      store(values + k + v * kLanes, relu(x));
      bits |= positive_lanes(x) << (v * kLanes);
    }
    if (~bits) active.an_inactive = k + __builtin_ctz(~bits);
    for (int first = 0; first < kPanel; first += 8) {
      const unsigned byte = bits >> first & 0xff;
      const uint64_t offset = 0x0001000100010001ull * (k + first);
      const uint64_t eight[2] = {kBitPositions.halves[byte][0] + offset,
                                 kBitPositions.halves[byte][1] + offset};
      __builtin_memcpy(list + active.count, eight, sizeof eight);
      active.count += kBitPositions.counts[byte];
    }
  }
  return active;
}

// kRows rows, whose lists have one length, times kPanels panels.
template <int kRows, int kPanels>
inline void sparse_tile(const Active* rows, const Matrix& m, int column, float* out) {
  const float* weight = m.panels + column * m.inputs;
  const std::ptrdiff_t next_panel = m.inputs * kPanel;
  constexpr int kVectors = kPanels * kPanelVectors;
  Vector sum[kRows * kVectors];
  for (Vector& each : sum) each = splat(0);
  for (int i = 0; i < rows[0].count; ++i) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const std::size_t k = rows[r].inputs[i];
      const Vector x = splat(rows[r].values[k]);
      const float* w = weight + k * kPanel;
      if constexpr (kRows == 1) {
        // A lone row waits for its weights to come from L2.
        const float* later = weight + rows[0].inputs[lesser(i + 6, rows[0].count - 1)] * kPanel;
        for (int line = 0; line < 2 * kPanels; ++line)
          __builtin_prefetch(later + line / 2 * next_panel + line % 2 * kPanel / 2);
      }
      asm("" : "+r"(w));  // One register per address: an indexed one costs Intel an extra step.
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const float* at = w + v / kPanelVectors * next_panel + v % kPanelVectors * kLanes;
        sum[r * kVectors + v] = fma(x, load(at), sum[r * kVectors + v]);
      }
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i)
    store(out + i / kVectors * m.outputs + column + i % kVectors * kLanes, sum[i]);
}

// Enough independent sums to keep the multiply-add units busy.
constexpr int kSparseWays = kLanes >= 16 ? 4 : 2;

// A whole number of kSparseWays rows. A panel stays in L1 while they all pass over it.
inline void sparse(Active* rows, int count, const Matrix& m, float* out) {
  for (Active* group = rows; group < rows + count; group += kSparseWays) {
    int longest = 0;
    for (int r = 0; r < kSparseWays; ++r)
      if (group[r].count > longest) longest = group[r].count;
    for (Active* row = group; row < group + kSparseWays; ++row) {
      const uint64_t four = 0x0001000100010001ull * row->an_inactive;
      const uint64_t sixteen[4] = {four, four, four, four};
      do {
        __builtin_memcpy(row->inputs + row->count, sixteen, sizeof sixteen);
      } while ((row->count += 16) < longest);
      row->count = longest;
    }
  }
  for (int column = 0; column < m.outputs; column += kPanel)
    for (int row = 0; row < count; row += kSparseWays)
      sparse_tile<kSparseWays, 1>(rows + row, m, column, out + row * m.outputs);
}

inline void lone_row(const Active& row, const Matrix& m, float* out) {
  int column = 0;
  for (; column + kSparseWays * kPanel <= m.outputs; column += kSparseWays * kPanel)
    sparse_tile<1, kSparseWays>(&row, m, column, out);
  for (; column < m.outputs; column += kPanel) sparse_tile<1, 1>(&row, m, column, out);
}

// At most kMatmulRows rows. `scratch` holds kMatmulScratchRows x inputs floats.
//
// Skipping the zeros costs a load per multiply-add, so it pays below about two thirds active.
// Trained networks have a quarter to a third.
inline void relu_matmul(const float* in, int rows, const Matrix& m, float* out, float* scratch) {
  Active active[kMatmulRows];
  auto* lists = reinterpret_cast<uint16_t*>(scratch + rows * m.inputs);
  int total = 0;
  for (int row = 0; row < rows; ++row) {
    const int at = row * m.inputs;
    active[row] = rectify(in + at, m.inputs, scratch + at, lists + row * (m.inputs + kPanel));
    total += active[row].count;
  }
  const bool skips = 3 * total < 2 * rows * m.inputs;
  const int tiled = rows - rows % (skips ? kSparseWays : kTileRows);
  if (skips)
    sparse(active, tiled, m, out);
  else
    dense(scratch, tiled, m, out);
  for (int row = tiled; row < rows; ++row) lone_row(active[row], m, out + row * m.outputs);
}

}  // namespace
}  // namespace tomrt
