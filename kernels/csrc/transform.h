// Makes each column of the network from one of the caller's. transform.py defines it.
#pragma once

#include <math.h>
#include <string.h>

#include "compiler.h"
#include "plan.h"

namespace tomrt {

struct Step {
  double period;
  int source, factor, shift;
};

struct Transform {
  int columns, members, slots;
  const Step* steps;
  const double* table;  // [members + 1][slots]
};

// Strides are in doubles.
struct Destination {
  double* data;
  std::ptrdiff_t row_stride, column_stride;
};

constexpr int kTransformRows = 128;

namespace {

inline void read_column(const Cells& cells, int column, int rows, double* TOMRT_RESTRICT out) {
  const char* from = cells.data + column * cells.column_stride;
  const std::ptrdiff_t stride = cells.row_stride;
  if (cells.is_double) {
    for (int row = 0; row < rows; ++row) memcpy(out + row, from + row * stride, sizeof(double));
    return;
  }
  for (int row = 0; row < rows; ++row) {
    float cell;
    memcpy(&cell, from + row * stride, sizeof cell);
    out[row] = cell;
  }
}

// The baseline of x86-64 has no instruction for floor. Past 2^52 every double is whole.
inline double whole_below(double x) {
  const double towards_zero = fabs(x) < 4.5e15 ? static_cast<double>(static_cast<std::int64_t>(x)) : x;
  return towards_zero - (towards_zero > x ? 1 : 0);
}

inline double in_cycle(double days, double period) {
  const double time = period > 1 ? whole_below(days) : days;
  return time - period * whole_below(time / period);
}

// At most kTransformRows rows. `members` has their codes in its first column.
inline void transform_rows(const Transform& transform, const Cells& values, const Cells& members, int rows,
                           const Destination& out) {
  double x[kTransformRows];
  const double* terms[kTransformRows];
  if (transform.slots) read_column(members, 0, rows, x);
  for (int row = 0; row < rows; ++row) {
    const bool is_known = transform.slots && x[row] >= 0 && x[row] < transform.members;
    terms[row] = transform.table + std::ptrdiff_t{is_known ? static_cast<int>(x[row]) : transform.members} * transform.slots;
  }
  for (int column = 0; column < transform.columns; ++column) {
    const Step step = transform.steps[column];
    double* to = out.data + column * out.column_stride;
    double* made = out.row_stride == 1 ? to : x;
    read_column(values, step.source, rows, made);
    if (step.period > 0)
      for (int row = 0; row < rows; ++row) made[row] = in_cycle(made[row], step.period);
    if (step.factor >= 0)
      for (int row = 0; row < rows; ++row) made[row] *= terms[row][step.factor];
    if (step.shift >= 0)
      for (int row = 0; row < rows; ++row) made[row] += terms[row][step.shift];
    for (int row = 0; made != to && row < rows; ++row) to[row * out.row_stride] = made[row];
  }
}

}  // namespace
}  // namespace tomrt
