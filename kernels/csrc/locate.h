// From cells to places in their columns' tables.
//
// One cell is a long chain of dependent steps. So each step is a loop over many cells, which the
// compiler vectorises or the CPU overlaps.
#pragma once

#include "plan.h"
#include "vector.h"

namespace tomrt {
namespace {

constexpr int kRun = 128;

// Some cells of one column, or of one row.
struct Run {
  float x[kRun];     // Scaled and clipped.
  float seen[kRun];  // 1 or 0.
  // The encoding is (1 - share) * values[0] + share * values[1], in vectors.
  const float* values[kRun];
  float share[kRun];
};

template <class T>
inline void gather(const char* from, std::ptrdiff_t stride, int count, double* to) {
  for (int i = 0; i < count; ++i) {
    T cell;
    __builtin_memcpy(&cell, from + i * stride, sizeof cell);
    to[i] = cell;
  }
}

// Cell i is `stride` bytes after cell i - 1, and is in columns[i * kStep]. False if one is infinite.
template <int kStep>
inline bool read(const char* from, std::ptrdiff_t stride, bool is_double,
                 const Column* __restrict columns, int count, Run& __restrict run) {
  double cells[kRun];
  (is_double ? gather<double> : gather<float>)(from, stride, count, cells);
  for (int i = 0; i < count; ++i)
    run.x[i] = static_cast<float>((cells[i] - columns[i * kStep].centre) * columns[i * kStep].inverse_scale);
  int suspects = 0;
  for (int i = 0; i < count; ++i) {
    const float x = run.x[i], low = columns[i * kStep].low, high = columns[i * kStep].high;
    // Written so that NaN too ends up between low and high.
    run.x[i] = lesser(x > low ? x : low, high);
    run.seen[i] = x == x ? 1.0f : 0.0f;
    suspects += __builtin_fabsf(x) == __builtin_inff();
  }
  // A finite cell may have overflowed float32.
  for (int i = 0; suspects && i < count; ++i)
    if (__builtin_fabs(cells[i]) == __builtin_inf()) return false;
  return true;
}

template <int kStep>
inline void locate(const Column* __restrict columns, int count, int width, const float* zeros,
                   Run& __restrict run) {
  int place[kRun];
  float left[kRun], right[kRun];
  for (int i = 0; i < count; ++i) {
    const Column& column = columns[i * kStep];
    place[i] = static_cast<int>((run.x[i] - column.first_knot) * column.buckets_per_unit);
  }
  for (int i = 0; i < count; ++i)
    if (columns[i * kStep].kind == Column::kTable) place[i] = columns[i * kStep].buckets[place[i]];
  for (int i = 0; i < count; ++i) {
    const Column& column = columns[i * kStep];
    if (column.kind != Column::kTable) {
      left[i] = run.x[i];
      right[i] = run.x[i] + 1;
      continue;
    }
    // Most buckets hold at most one knot, and that step needs no branch.
    const float* knots = column.knots;
    int segment = place[i] + (run.x[i] > knots[place[i] + 1]);
    while (__builtin_expect(run.x[i] > knots[segment + 1], 0)) ++segment;
    place[i] = segment;
    left[i] = knots[segment];
    right[i] = knots[segment + 1];
  }
  for (int i = 0; i < count; ++i) run.share[i] = (run.x[i] - left[i]) / (right[i] - left[i]);
  for (int i = 0; i < count; ++i) {
    const float* values = columns[i * kStep].values + place[i] * width;
    run.values[i] = run.seen[i] > 0 ? values : zeros;
  }
}

}  // namespace
}  // namespace tomrt
