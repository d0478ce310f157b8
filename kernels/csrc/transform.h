// Makes each column of the network from one of the caller's. transform.py defines it.
#pragma once

#include <math.h>
#include <string.h>

#include "compiler.h"
#include "plan.h"

namespace tomrt {

enum Source { kNone = -1, kMember = -2, kLogGap = -3, kIsLater = -4 };
constexpr double kMostPeriods = 16777216;

struct Step {
  int source;
  double period;
  int factor, shift, slot, seasons;
  double weight, offset;
  int extra;
  double extra_weight, limit;
};

struct Timing {
  int column;
  double origin, step;
  bool monthly;
  double latest;
};

struct Keys {
  int parts, count;
  const int* columns;
  const std::int64_t *strides, *keys;
  const std::int32_t* members;
};

struct Transform {
  int columns, members, slots;
  const Step* steps;
  // [members + 1][slots]. One of them is null.
  const double* doubles;
  const float* floats;
  int member;  // A column of the cells, or kNone.
  Keys keys;
  Timing timing;
};

// Rows from a period that their member has learned, and rows whose keys name no member.
struct Tally {
  int stale, unknown;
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

// Both since 1970. Years are counted from March, so that a leap day is the last of its year.
inline double months_of(double days) {
  const double day = whole_below(fmin(fmax(days, -kMostPeriods), kMostPeriods)) + 719468;
  const double era = whole_below(day / 146097);
  const int in_era = static_cast<int>(day - 146097 * era);
  const int year = (in_era - in_era / 1460 + in_era / 36524 - in_era / 146096) / 365;
  const int month = (5 * (in_era - 365 * year - year / 4 + year / 100) + 2) / 153;
  return 12 * (400 * era + year - 1970) + month + 2;
}

inline double period_of(double time, const Timing& timing) {
  if (time != time) return time;
  const double steps = ((timing.monthly ? months_of(time) : time) - timing.origin) / timing.step + 1e-6;
  return whole_below(steps < -kMostPeriods ? -kMostPeriods : steps > kMostPeriods ? kMostPeriods : steps);
}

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
      const bool is_whole = before >= 0 && x[row] >= 0 && x[row] < kMostPeriods;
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

template <class T>
Tally transform_with(const T* table, const Transform& transform, const Cells& values, const Cells& cells, int rows,
                     const Destination& out) {
  int members[kTransformRows], places[kTransformRows], seasons = 0;
  double x[kTransformRows], extra[kTransformRows], periods[kTransformRows];
  const T* terms[kTransformRows];
  Tally tally = {0, find_members(transform, cells, rows, members)};
  for (int row = 0; row < rows; ++row) terms[row] = table + static_cast<std::ptrdiff_t>(members[row]) * transform.slots;
  if (transform.timing.column >= 0) {
    read_column(cells, transform.timing.column, rows, x);
    for (int row = 0; row < rows; ++row) {
      periods[row] = row && x[row] == x[row - 1] ? periods[row - 1] : period_of(x[row], transform.timing);
      tally.stale += periods[row] <= static_cast<double>(terms[row][0]);
    }
  }
  for (int column = 0; column < transform.columns; ++column) {
    const Step step = transform.steps[column];
    double* to = out.data + column * out.column_stride;
    double* made = out.row_stride == 1 ? to : x;
    if (step.seasons) {
      for (int row = 0; seasons != step.seasons && row < rows; ++row) {
        const int place = periods[row] == periods[row] ? static_cast<int>(periods[row]) % step.seasons : 0;
        places[row] = place < 0 ? place + step.seasons : place;
      }
      seasons = step.seasons;
      for (int row = 0; row < rows; ++row) made[row] = terms[row][step.slot + places[row]] + 0 * periods[row];
    } else if (step.slot >= 0) {
      for (int row = 0; row < rows; ++row) made[row] = terms[row][step.slot];
    } else if (step.source >= 0) {
      read_column(values, step.source, rows, made);
    } else if (step.source == kLogGap) {
      for (int row = 0; row < rows; ++row) {
        const double last = terms[row][0];
        made[row] = periods[row] - last > 1 ? log(periods[row] - last) : 0 * last;
      }
    } else if (step.source == kIsLater) {
      for (int row = 0; row < rows; ++row) made[row] = periods[row] <= transform.timing.latest ? 0 : 1;
    } else {
      for (int row = 0; row < rows; ++row)
        made[row] = step.source == kNone ? 0 : members[row] < transform.members ? members[row] : static_cast<double>(NAN);
    }
    if (step.period > 0)
      for (int row = 0; row < rows; ++row) made[row] = in_cycle(made[row], step.period);
    if (step.weight != 1)
      for (int row = 0; row < rows; ++row) made[row] *= step.weight;
    if (step.factor >= 0)
      for (int row = 0; row < rows; ++row) made[row] *= terms[row][step.factor];
    if (step.shift >= 0)
      for (int row = 0; row < rows; ++row) made[row] += step.offset + terms[row][step.shift];
    else if (step.offset != 0)
      for (int row = 0; row < rows; ++row) made[row] += step.offset;
    if (step.extra >= 0) {
      read_column(cells, step.extra, rows, extra);
      for (int row = 0; row < rows; ++row) made[row] += extra[row] == extra[row] ? step.extra_weight * extra[row] : 0;
    }
    if (step.limit < kMostPeriods)
      for (int row = 0; row < rows; ++row) made[row] = made[row] < step.limit ? made[row] : static_cast<double>(NAN);
    for (int row = 0; made != to && row < rows; ++row) to[row * out.row_stride] = made[row];
  }
  return tally;
}

// At most kTransformRows rows.
inline Tally transform_rows(const Transform& transform, const Cells& values, const Cells& cells, int rows,
                            const Destination& out) {
  return transform.floats ? transform_with(transform.floats, transform, values, cells, rows, out)
                          : transform_with(transform.doubles, transform, values, cells, rows, out);
}

}  // namespace
}  // namespace tomrt
