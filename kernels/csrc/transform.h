// Runs a program of formulas on a block of rows. formulas.py and transform.py define it.
#pragma once

#include <math.h>
#include <string.h>

#include "compiler.h"
#include "plan.h"

namespace tomrt {

struct Instruction {
  enum Op {
    kConstant, kValue, kCell, kMember, kSlot, kLookup,
    kAdd, kSubtract, kMultiply, kDivide, kMinimum, kMaximum, kLess, kEqual, kOtherwise, kOnlyIf,
    kFloor, kRound, kSqrt, kLog, kExp, kStore, kCount
  };
  // `result`, `first` and `second` are registers. With no `second`, `number` stands for it.
  int op, result, first, second, index;
  double number;
};

constexpr double kMostWhole = 16777216;

struct Keys {
  int parts, count;
  const int* columns;
  const std::int64_t *strides, *keys;
  const std::int32_t* members;
};

struct Transform {
  int steps, registers, members, slots;
  const Instruction* code;
  const double* entries;
  // [members + 1][slots]. One of them is null.
  const double* doubles;
  const float* floats;
  int member;  // A column of the cells, or -1.
  Keys keys;
};

constexpr int kMostCounted = 3;

// Rows whose keys name no member, and rows that meet each of the program's conditions.
struct Tally {
  int unknown, counted[kMostCounted];
};

// Strides are in doubles.
struct Destination {
  double* data;
  std::ptrdiff_t row_stride, column_stride;
};

// All the registers share one buffer, so a program that needs many runs on fewer rows at a time.
constexpr int kTransformRows = 128, kRegisterDoubles = 2048;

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

inline int position_in(double x, int count) { return x > 0 ? x < count ? static_cast<int>(x) : count - 1 : 0; }

// An unknown member is `transform.members`. It gives how many have keys that name none.
inline int find_members(const Transform& transform, const Cells& cells, int rows, int* members) {
  const Keys& keys = transform.keys;
  double x[kTransformRows];
  if (!keys.parts) {
    if (transform.member >= 0) read_column(cells, transform.member, rows, x);
    for (int row = 0; row < rows; ++row) {
      const double code = transform.member >= 0 ? x[row] : 0;
      members[row] = code >= 0 && code < transform.members ? static_cast<int>(code) : transform.members;
    }
    return 0;
  }
  std::int64_t key[kTransformRows];
  for (int part = 0; part < keys.parts; ++part) {
    read_column(cells, keys.columns[part], rows, x);
    for (int row = 0; row < rows; ++row) {
      const std::int64_t before = part ? key[row] : 0;
      const bool is_whole = before >= 0 && x[row] >= 0 && x[row] < kMostWhole;
      // Unsigned, so that a code beyond its column's wraps round harmlessly.
      key[row] = !is_whole ? -1
                           : static_cast<std::int64_t>(static_cast<std::uint64_t>(before) +
                                                       static_cast<std::uint64_t>(x[row]) * static_cast<std::uint64_t>(keys.strides[part]));
    }
  }
  // All the rows search in step, so that their loads overlap.
  for (int row = 0; row < rows; ++row) members[row] = 0;
  for (int size = keys.count; size > 1; size -= size / 2)
    for (int row = 0; row < rows; ++row) members[row] += keys.keys[members[row] + size / 2] <= key[row] ? size / 2 : 0;
  int unknown = 0;
  for (int row = 0; row < rows; ++row) {
    const bool is_known = keys.keys[members[row]] == key[row];
    members[row] = is_known ? keys.members[members[row]] : transform.members;
    unknown += !is_known;
  }
  return unknown;
}

template <class Function>
TOMRT_INLINE void combine(double* TOMRT_RESTRICT to, const double* a, const double* b, double number, int rows, const Function& function) {
  if (b)
    for (int row = 0; row < rows; ++row) to[row] = function(a[row], b[row]);
  else
    for (int row = 0; row < rows; ++row) to[row] = function(a[row], number);
}

// Neighbouring rows are often of one period or one series, which spares them a slow function.
template <class Function>
TOMRT_INLINE void map_runs(double* TOMRT_RESTRICT to, const double* a, int rows, const Function& function) {
  for (int row = 0; row < rows; ++row) to[row] = row && a[row] == a[row - 1] ? to[row - 1] : function(a[row]);
}

template <class T>
void run_block(const T* table, const Transform& transform, const Cells& values, const Cells& cells, int rows, const Destination& out,
               Tally& tally) {
  int members[kTransformRows];
  const T* terms[kTransformRows];
  double registers[kRegisterDoubles];
  tally.unknown += find_members(transform, cells, rows, members);
  for (int row = 0; row < rows; ++row) terms[row] = table + static_cast<std::ptrdiff_t>(members[row]) * transform.slots;

  using I = Instruction;
  constexpr double kMissing = static_cast<double>(NAN);
  for (const I* step = transform.code; step < transform.code + transform.steps; ++step) {
    double* const to = registers + step->result * rows;
    const double* const a = step->first < 0 ? nullptr : registers + step->first * rows;
    const double* const b = step->second < 0 ? nullptr : registers + step->second * rows;
    const double number = step->number;
    const int index = step->index;
    switch (step->op) {
      case I::kConstant:
        for (int row = 0; row < rows; ++row) to[row] = number;
        break;
      case I::kValue: read_column(values, index, rows, to); break;
      case I::kCell: read_column(cells, index, rows, to); break;
      case I::kMember:
        for (int row = 0; row < rows; ++row) to[row] = members[row] < transform.members ? members[row] : kMissing;
        break;
      case I::kSlot:
        for (int row = 0; !a && row < rows; ++row) to[row] = static_cast<double>(terms[row][index]);
        for (int row = 0; a && row < rows; ++row) to[row] = static_cast<double>(terms[row][index + position_in(a[row], transform.slots - index)]);
        break;
      case I::kLookup:
        for (int row = 0; row < rows; ++row) to[row] = transform.entries[index + position_in(a[row], static_cast<int>(number))];
        break;
      case I::kAdd: combine(to, a, b, number, rows, [](double x, double y) { return x + y; }); break;
      case I::kSubtract: combine(to, a, b, number, rows, [](double x, double y) { return x - y; }); break;
      case I::kMultiply: combine(to, a, b, number, rows, [](double x, double y) { return x * y; }); break;
      case I::kDivide: combine(to, a, b, number, rows, [](double x, double y) { return x / y; }); break;
      case I::kMinimum: combine(to, a, b, number, rows, [](double x, double y) { return y < x ? y : x; }); break;
      case I::kMaximum: combine(to, a, b, number, rows, [](double x, double y) { return y > x ? y : x; }); break;
      case I::kLess: combine(to, a, b, number, rows, [](double x, double y) { return x < y ? 1. : 0.; }); break;
      case I::kEqual: combine(to, a, b, number, rows, [](double x, double y) { return x == y ? 1. : 0.; }); break;
      case I::kOtherwise: combine(to, a, b, number, rows, [](double x, double y) { return x == x ? x : y; }); break;
      case I::kOnlyIf: combine(to, a, b, number, rows, [=](double x, double y) { return y > 0 ? x : kMissing; }); break;
      case I::kFloor: map_runs(to, a, rows, [](double x) { return whole_below(x); }); break;
      case I::kRound: map_runs(to, a, rows, [](double x) { return rint(x); }); break;
      case I::kSqrt: map_runs(to, a, rows, [](double x) { return sqrt(x); }); break;
      case I::kLog: map_runs(to, a, rows, [](double x) { return log(x); }); break;
      case I::kExp: map_runs(to, a, rows, [](double x) { return exp(x); }); break;
      case I::kStore:
        for (int row = 0; row < rows; ++row) out.data[index * out.column_stride + row * out.row_stride] = a[row];
        break;
      default:
        for (int row = 0; row < rows; ++row) tally.counted[index] += a[row] > 0;
    }
  }
}

inline Tally transform_rows(const Transform& transform, const Cells& values, const Cells& cells, int rows, const Destination& out) {
  Tally tally{};
  const int most = lesser(kTransformRows, kRegisterDoubles / transform.registers);
  for (int row = 0; row < rows; row += most) {
    const Destination own = {out.data + row * out.row_stride, out.row_stride, out.column_stride};
    if (transform.floats)
      run_block(transform.floats, transform, values.from(row), cells.from(row), lesser(most, rows - row), own, tally);
    else
      run_block(transform.doubles, transform, values.from(row), cells.from(row), lesser(most, rows - row), own, tally);
  }
  return tally;
}

}  // namespace
}  // namespace tomrt
