// The encoder and the sum over variables.
#pragma once

#include "blocks.h"

namespace tomrt {
namespace {

// Columns added to a row in one pass.
constexpr int kGroup = 4;
// Cells located before any is added, and how many rows ahead their values are prefetched.
constexpr int kLookups = 128, kRowsAhead = 2;

// A cell's encoding is (1 - share) * values[0] + share * values[1], in vectors.
struct Lookup {
  const float* values;
  float share;
};

// Reads and scales cells, counts the observed ones, and remembers any infinity.
struct Reader {
  const Cells& cells;
  float* counts;
  bool finite = true;

  bool read(const Column& column, int index, int row, float& x) {
    const char* at = cells.data + row * cells.row_stride + index * cells.column_stride;
    double cell;
    if (cells.is_double) {
      __builtin_memcpy(&cell, at, sizeof cell);
    } else {
      float narrow;
      __builtin_memcpy(&narrow, at, sizeof narrow);
      cell = narrow;
    }
    if (__builtin_expect(!__builtin_isfinite(cell), 0)) {
      finite &= __builtin_isnan(cell) != 0;
      return false;
    }
    // Written so that even a NaN ends up between low and high.
    double scaled = (cell - column.centre) * column.inverse_scale;
    scaled = scaled > column.low ? scaled : column.low;
    x = static_cast<float>(scaled < column.high ? scaled : column.high);
    counts[row] += 1;
    return true;
  }
};

inline Lookup locate(const Column& column, float x, int width) {
  if (column.kind == Column::kCategory) return {column.values + static_cast<int>(x) * width, 0};
  const float* knots = column.knots;
  int segment = column.buckets[static_cast<int>((x - knots[0]) * column.buckets_per_unit)];
  // Most buckets hold at most two knots, and those two steps need no branch.
  segment += x > knots[segment + 1];
  segment += x > knots[segment + 1];
  while (x > knots[segment + 1]) ++segment;
  return {column.values + segment * width,
          (x - knots[segment]) / (knots[segment + 1] - knots[segment])};
}

template <int kColumns>
inline void add_lookups(const Lookup* lookups, const Lookup* later, int width, float* sum) {
  const float* values[kColumns];
  Vector left[kColumns], right[kColumns];
  for (int c = 0; c < kColumns; ++c) {
    values[c] = lookups[c].values;
    left[c] = splat(1 - lookups[c].share);
    right[c] = splat(lookups[c].share);
  }
  for (int i = 0; i < width; i += kLanes) {
    Vector total = load(sum + i);
    for (int c = 0; c < kColumns; ++c) {
      total = fma(left[c], load(values[c] + i), total);
      total = fma(right[c], load(values[c] + width + i), total);
    }
    store(sum + i, total);
    for (int c = 0; c < kColumns; ++c) __builtin_prefetch(later[c].values + 2 * i);
  }
}

inline Lookup look_up(const Plan& plan, Reader& reader, const Column& column, int index, int row) {
  float x;
  const bool seen = column.kind != Column::kDirect && reader.read(column, index, row, x);
  return seen ? locate(column, x, plan.width) : Lookup{plan.zeros, 0};
}

// A few columns at a time over all the rows, so that their tables stay in the cache.
template <int kColumns>
inline void add_columns(const Plan& plan, Reader& reader, int first, int rows, float* sums) {
  for (int start = 0; start < rows; start += kLookups) {
    const int count = lesser(kLookups, rows - start);
    Lookup lookups[kLookups][kColumns];
    for (int c = 0; c < kColumns; ++c) {
      const Column column = plan.column[first + c];
      for (int r = 0; r < count; ++r) lookups[r][c] = look_up(plan, reader, column, first + c, start + r);
    }
    for (int r = 0; r < count; ++r)
      add_lookups<kColumns>(lookups[r], lookups[lesser(r + kRowsAhead, count - 1)], plan.width, sums + (start + r) * plan.width);
  }
}

// A lone row finds many columns' segments first, so that their cache misses overlap.
inline void add_lone_row(const Plan& plan, Reader& reader, float* sum) {
  for (int first = 0; first < plan.columns; first += kLookups) {
    const int count = lesser(kLookups, plan.columns - first);
    Lookup lookups[kLookups];
    for (int c = 0; c < count; ++c) lookups[c] = look_up(plan, reader, plan.column[first + c], first + c, 0);
    int c = 0;
    for (; c + kGroup <= count; c += kGroup)
      add_lookups<kGroup>(lookups + c, lookups + lesser(c + kGroup, count - kGroup), plan.width, sum);
    for (; c < count; ++c) add_lookups<1>(lookups + c, lookups + c, plan.width, sum);
  }
}

// A column whose table did not fit the budget runs the encoder itself.
inline void add_direct(const Plan& plan, Reader& reader, int index, int rows, float* sums,
                       float* scratch) {
  const Column& column = plan.column[index];
  const int width = plan.width;
  const float* slope = plan.slope + column.number * width;
  const float* intercept = plan.intercept + column.number * width;
  for (int row = 0; row < rows;) {
    int owners[kMatmulRows], count = 0;
    for (float x; row < rows && count < kMatmulRows; ++row) {
      if (!reader.read(column, index, row, x)) continue;
      for (int i = 0; i < width; i += kLanes)
        store(scratch + count * width + i, fma(splat(x), load(slope + i), load(intercept + i)));
      owners[count++] = row;
    }
    run_blocks(plan.encoder, column.number, scratch, count, width, scratch + kMatmulRows * width);
    for (int r = 0; r < count; ++r) {
      float* sum = sums + owners[r] * width;
      for (int i = 0; i < width; i += kLanes)
        store(sum + i, load(sum + i) + load(scratch + r * width + i));
    }
  }
}

inline bool encode(const Plan& plan, const Cells& cells, int rows, float* sums, float* scratch) {
  float counts[kBlockRows];
  for (int row = 0; row < rows; ++row) counts[row] = 0;
  for (int i = 0; i < rows * plan.width; i += kLanes) store(sums + i, splat(0));
  Reader reader{cells, counts};
  if (rows == 1) {
    add_lone_row(plan, reader, sums);
  } else {
    int index = 0;
    for (; index + kGroup <= plan.columns; index += kGroup)
      add_columns<kGroup>(plan, reader, index, rows, sums);
    for (; index < plan.columns; ++index) add_columns<1>(plan, reader, index, rows, sums);
  }
  for (int index = 0; index < plan.columns; ++index)
    if (plan.column[index].kind == Column::kDirect)
      add_direct(plan, reader, index, rows, sums, scratch);

  for (int row = 0; plan.scaled_sum && row < rows; ++row) {
    const Vector factor = splat(counts[row] > 1 ? 1 / __builtin_sqrtf(counts[row]) : 1);
    float* sum = sums + row * plan.width;
    for (int i = 0; i < plan.width; i += kLanes) store(sum + i, load(sum + i) * factor);
  }
  return reader.finite;
}

}  // namespace
}  // namespace tomrt
