// out = relu(in) @ weight. It knows nothing of any model.
//
// Every output adds its terms in the order of the inputs, and skipping a zero term changes no bit.
// So a row gets the same result from each kernel here, whatever rows are beside it.
#pragma once

#include <stdint.h>

#include "lanes.h"
#include "matrix.h"

namespace tomrt {
namespace {

constexpr int kPanelVectors = kPanel / kLanes;
// Lists of inputs lie in scratch memory that holds floats at other times.
typedef uint16_t TOMRT_MAY_ALIAS Listed;

// kRows rows times kVectors vectors of a panel. Each result goes to emit(row, unit, vector).
template <int kRows, int kVectors, class Emit>
TOMRT_INLINE void dense_tile(const float* in, int inputs, const float* weight, const Emit& emit) {
  Vector sum[kRows * kVectors];
  TOMRT_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sum[i] = splat(0);
  TOMRT_UNROLL_TWICE
  for (int k = 0; k < inputs; ++k) {
    Vector w[kVectors];
    TOMRT_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = load(weight + k * kPanel + v * kLanes);
    TOMRT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector x = splat(in[r * inputs + k]);
      TOMRT_UNROLL
      for (int v = 0; v < kVectors; ++v) sum[r * kVectors + v] = fma(x, w[v], sum[r * kVectors + v]);
    }
  }
  TOMRT_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) emit(i / kVectors, i % kVectors * kLanes, sum[i]);
}

// out = in @ weight, for a whole number of tiles of rows.
inline void dense(const float* in, int rows, const Matrix& m, float* out) {
  const int inputs = m.inputs, outputs = m.outputs;
  for (int column = 0; column < outputs; column += kTileVectors * kLanes) {
    const float* weight = m.panels + column / kPanel * kPanel * inputs + column % kPanel;
    for (int row = 0; row < rows; row += kTileRows)
      dense_tile<kTileRows, kTileVectors>(in + row * inputs, inputs, weight, [&](int r, int unit, Vector sum) {
        store(out + (row + r) * outputs + column + unit, sum);
      });
  }
}

// `list_bits` writes `first` plus the position of each set one among the lowest kListedBits, and
// returns how many they are. It may write kListedBits numbers all the same.
#if defined(TOMRT_AVX512)

constexpr int kListedBits = 16;

inline int list_bits(uint32_t given, int first, Listed* list) {
  const auto bits = static_cast<__mmask16>(given);
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i positions = _mm512_add_epi32(lanes, _mm512_set1_epi32(first));
  const __m512i set = _mm512_mask_compress_epi32(positions, bits, positions);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(list), _mm512_maskz_cvtepi32_epi16(0xffff, set));
  return set_bits(bits);
}

#else

constexpr int kListedBits = 8;

// For each byte, the positions of its set bits.
struct BitPositions {
  uint16_t positions[256][8] = {};
  uint8_t counts[256] = {};
  constexpr BitPositions() {
    for (int byte = 0; byte < 256; ++byte)
      for (uint16_t bit = 0; bit < 8; ++bit)
        if (byte >> bit & 1) positions[byte][counts[byte]++] = bit;
  }
};
constexpr BitPositions kBitPositions;

inline int list_bits(uint32_t bits, int first, Listed* list) {
  uint64_t eight[2];
  memcpy(eight, kBitPositions.positions[bits & 255], sizeof eight);
  for (uint64_t& four : eight) four += 0x0001000100010001ull * static_cast<uint64_t>(first);
  memcpy(list, eight, sizeof eight);
  return kBitPositions.counts[bits & 255];
}

#endif

// The inputs of one row that ReLU lets through.
struct Active {
  const float* values;
  Listed* inputs;
  int count, an_inactive;
};

// Writes relu(in) to `values`, and lists its positive entries without a branch.
inline Active rectify(const float* in, int inputs, float* values, Listed* list) {
  Active active{values, list, 0, 0};
  for (int k = 0; k < inputs; k += kPanel) {
    uint32_t bits = 0;
    TOMRT_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const Vector x = load(in + k + v * kLanes);
      store(values + k + v * kLanes, relu(x));
      bits |= lanes_above(x, splat(0)) << (v * kLanes);
    }
    if (~bits) active.an_inactive = k + highest_bit(~bits);
    TOMRT_UNROLL
    for (int first = 0; first < kPanel; first += kListedBits)
      active.count += list_bits(bits >> first, k + first, list + active.count);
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
  TOMRT_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sum[i] = splat(0);
  for (int i = 0; i < rows[0].count; ++i) {
    TOMRT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const std::size_t k = rows[r].inputs[i];
      const Vector x = splat(rows[r].values[k]);
      const float* w = weight + k * kPanel;
      if constexpr (kRows == 1) {
        // A lone row waits for its weights to come from L2.
        const float* later = weight + rows[0].inputs[lesser(i + 6, rows[0].count - 1)] * kPanel;
        TOMRT_UNROLL
        for (int line = 0; line < 2 * kPanels; ++line)
          TOMRT_PREFETCH(later + line / 2 * next_panel + line % 2 * kPanel / 2);
      }
      TOMRT_KEEP_IN_REGISTER(w);  // One register per address: an indexed one costs Intel an extra step.
      TOMRT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const float* at = w + v / kPanelVectors * next_panel + v % kPanelVectors * kLanes;
        sum[r * kVectors + v] = fma(x, load(at), sum[r * kVectors + v]);
      }
    }
  }
  TOMRT_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    store(out + i / kVectors * m.outputs + column + i % kVectors * kLanes, sum[i]);
}

// Rows and panels at once: enough independent sums to keep the multiply-add units busy, and enough
// vectors of weights to pay for fetching an input and its index.
constexpr int kSparseWays = 2, kSparsePanels = kLanes >= 16 ? 2 : 1;

// A whole number of kSparseWays rows. The panels stay in L1 while they all pass over them.
inline void sparse(Active* rows, int count, const Matrix& m, float* out) {
  for (Active* group = rows; group < rows + count; group += kSparseWays) {
    int longest = 0;
    for (int r = 0; r < kSparseWays; ++r)
      if (group[r].count > longest) longest = group[r].count;
    for (Active* row = group; row < group + kSparseWays; ++row) {
      const uint64_t four = 0x0001000100010001ull * static_cast<uint64_t>(row->an_inactive);
      const uint64_t sixteen[4] = {four, four, four, four};
      do {
        memcpy(row->inputs + row->count, sixteen, sizeof sixteen);
      } while ((row->count += 16) < longest);
      row->count = longest;
    }
  }
  int column = 0;
  for (; column + kSparsePanels * kPanel <= m.outputs; column += kSparsePanels * kPanel)
    for (int row = 0; row < count; row += kSparseWays)
      sparse_tile<kSparseWays, kSparsePanels>(rows + row, m, column, out + row * m.outputs);
  for (; column < m.outputs; column += kPanel)
    for (int row = 0; row < count; row += kSparseWays)
      sparse_tile<kSparseWays, 1>(rows + row, m, column, out + row * m.outputs);
}

inline void lone_row(const Active& row, const Matrix& m, float* out) {
  constexpr int kPanels = kSparseWays * kSparsePanels;
  int column = 0;
  for (; column + kPanels * kPanel <= m.outputs; column += kPanels * kPanel)
    sparse_tile<1, kPanels>(&row, m, column, out);
  for (; column < m.outputs; column += kPanel) sparse_tile<1, 1>(&row, m, column, out);
}

// At most kMatmulRows rows. `scratch` holds twice as many as `in`.
//
// Skipping the zeros costs a load per multiply-add, so it pays below about two thirds active.
// Trained networks have a fifth or less.
inline void relu_matmul(const float* in, int rows, const Matrix& m, float* out, float* scratch) {
  Active active[kMatmulRows];
  Listed* lists = reinterpret_cast<Listed*>(scratch + rows * m.inputs);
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
