// The encoder and the sum over variables.
#pragma once

#include "blocks.h"
#include "search.h"

namespace tomrt {
namespace {

// Columns added to a row in one pass, and how many rows ahead their values are prefetched.
constexpr int kGroup = 4, kRowsAhead = 2, kLineFloats = 16;

// Adds kCount encodings in order. Cell c of them is at(c). If kFar, the tables are too large for
// the cache, and at(c) + `ahead` is wanted soon.
template <int kCount, bool kFar, class At>
inline void add(At at, int ahead, int width, float* sum) {
  const float *values[kCount], *later[kCount];
  Vector left[kCount], right[kCount];
  for (int c = 0; c < kCount; ++c) {
    const auto [run, i] = at(c);
    values[c] = run->values[i];
    later[c] = run->values[i + ahead];
    right[c] = splat(run->share[i]);
    left[c] = splat(1) - right[c];
  }
  // A panel at a time, so that several chains of multiply-adds are under way.
  for (std::ptrdiff_t i = 0; i < width; i += kPanel) {
    Vector total[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v) total[v] = load(sum + i + v * kLanes);
    for (int c = 0; c < kCount; ++c) {
      const float *first = values[c] + i, *second = first + width;
      for (int v = 0; v < kPanelVectors; ++v) total[v] = fma(left[c], load(first + v * kLanes), total[v]);
      for (int v = 0; v < kPanelVectors; ++v) total[v] = fma(right[c], load(second + v * kLanes), total[v]);
      for (int line = 0; kFar && line < 2 * kPanel; line += kLineFloats)
        __builtin_prefetch(later[c] + 2 * i + line);
    }
    for (int v = 0; v < kPanelVectors; ++v) store(sum + i + v * kLanes, total[v]);
  }
}

// Runs the encoder itself. `scratch` is as for run_blocks.
inline void true_encoding(const Plan& plan, int number, const float* x, int count, float* h,
                          float* scratch) {
  const int width = plan.width;
  const float *slope = plan.slope + number * width, *intercept = plan.intercept + number * width;
  for (int r = 0; r < count; ++r)
    for (int i = 0; i < width; i += kLanes)
      store(h + r * width + i, fma(splat(x[r]), load(slope + i), load(intercept + i)));
  run_blocks(plan.encoder, number, h, count, width, scratch);
}

struct Place {
  const Run* run;
  int index;
};

class Encoder {
 public:
  Encoder(const Plan& plan, const Cells& cells, int rows, float* sums)
      : plan_(plan), cells_(cells), rows_(rows), width_(plan.width), sums_(sums) {}

  // False if a cell is infinite.
  bool run(float* scratch) {
    for (int row = 0; row < rows_; ++row) counts_[row] = 0;
    for (int i = 0; i < rows_ * width_; i += kLanes) store(sums_ + i, splat(0));
    if (rows_ <= kGroup) {
      for (int row = 0; row < rows_; ++row) add_row(row);
    } else {
      int first = 0;
      for (; first + kGroup <= plan_.columns; first += kGroup) add_columns<kGroup>(first);
      for (; first < plan_.columns; ++first) add_columns<1>(first);
    }
    for (int index = 0; plan_.has_direct && index < plan_.columns; ++index)
      if (plan_.column[index].kind == Column::kDirect) add_direct(index, scratch);

    for (int row = 0; row < rows_; ++row) {
      const bool scaled = plan_.scaled_sum && counts_[row] > 1;
      const Vector factor = splat(scaled ? 1 / __builtin_sqrtf(counts_[row]) : 1);
      float* sum = sums_ + row * width_;
      for (int i = 0; i < width_; i += kLanes)
        store(sum + i, fma(load(sum + i), factor, load(plan_.offset + i)));
    }
    return finite_;
  }

 private:
  // Along a row if kStep is 1, and down a column if it is 0.
  template <int kStep>
  void read_run(int row, int column, int count, Run& run) {
    const char* from = cells_.data + row * cells_.row_stride + column * cells_.column_stride;
    const std::ptrdiff_t stride = kStep ? cells_.column_stride : cells_.row_stride;
    finite_ &= read<kStep>(from, stride, cells_.is_double, plan_.column + column, count, run);
  }

  template <int kCount, class At>
  void add_cells(At at, int ahead, float* sum) {
    if (plan_.fixed_knots)
      add<kCount, false>(at, 0, width_, sum);
    else
      add<kCount, true>(at, ahead, width_, sum);
  }

  // A few columns at a time over all the rows, so that their tables stay in the cache.
  template <int kColumns>
  void add_columns(int first) {
    for (int start = 0; start < rows_; start += kRun) {
      const int count = lesser(kRun, rows_ - start);
      Run runs[kColumns];
      for (int c = 0; c < kColumns; ++c) {
        read_run<0>(start, first + c, count, runs[c]);
        const Column& column = plan_.column[first + c];
        if (column.fixed)
          search_column(column, count, width_, plan_.zeros, runs[c]);
        else
          locate<0>(&column, count, width_, plan_.zeros, runs[c]);
        for (int r = 0; r < count; ++r) counts_[start + r] += runs[c].seen[r];
      }
      for (int r = 0; r < count; ++r)
        add_cells<kColumns>([&](int c) { return Place{runs + c, r}; }, lesser(kRowsAhead, count - 1 - r),
                            sums_ + (start + r) * width_);
    }
  }

  void add_row(int row) {
    for (int first = 0; first < plan_.columns; first += kRun) {
      const int count = lesser(kRun, plan_.columns - first);
      Run run;
      read_run<1>(row, first, count, run);
      (plan_.fixed_knots ? search_row : locate<1>)(plan_.column + first, count, width_, plan_.zeros, run);
      int seen = 0, done = 0;
      for (int c = 0; c < count; ++c) seen += run.seen[c] > 0;
      counts_[row] += seen;
      const auto at = [&](int c) { return Place{&run, done + c}; };
      float* sum = sums_ + row * width_;
      for (; done + kGroup <= count; done += kGroup)
        add_cells<kGroup>(at, lesser(2 * kGroup, count - kGroup - done), sum);
      for (; done < count; ++done) add_cells<1>(at, 0, sum);
    }
  }

  // A column whose table did not fit the budget has added zeros so far. It runs the encoder itself.
  void add_direct(int index, float* scratch) {
    for (int start = 0; start < rows_; start += kMatmulRows) {
      const int count = lesser(kMatmulRows, rows_ - start);
      Run run;
      read_run<0>(start, index, count, run);
      true_encoding(plan_, plan_.column[index].number, run.x, count, scratch,
                    scratch + kMatmulRows * width_);
      for (int r = 0; r < count; ++r) {
        float* sum = sums_ + (start + r) * width_;
        for (int i = 0; run.seen[r] > 0 && i < width_; i += kLanes)
          store(sum + i, load(sum + i) + load(scratch + r * width_ + i));
      }
    }
  }

  const Plan& plan_;
  const Cells& cells_;
  const int rows_, width_;
  float* const sums_;
  float counts_[kBlockRows];
  bool finite_ = true;
};

}  // namespace
}  // namespace tomrt
