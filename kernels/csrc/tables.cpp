#include "tables.h"

#include <algorithm>
#include <utility>

#include "matrix.h"

namespace tomrt {

Tabulator::Tabulator(const Folded& task, std::size_t budget)
    : task_(task),
      budget_(budget),
      weights_(task.encoder.weight,
               task.encoder.weight + std::size_t{1} * task.encoder.count * task.width * task.width) {}

// out = (values where signs > 0, else 0) @ the block's weights
void Tabulator::rectified_product(int block, const double* signs, const double* values,
                                  double* __restrict out) {
  const std::size_t width = task_.width;
  const double* weights = weights_.data() + block * width * width;
  const double* rows[kMaxWidth + 4];
  double factors[kMaxWidth + 4];
  std::size_t count = 0;
  for (std::size_t k = 0; k < width; ++k) {
    rows[count] = weights + k * width;
    factors[count] = values[k];
    count += signs[k] > 0;
  }
  for (; count % 4; ++count) rows[count] = weights, factors[count] = 0;
  std::fill_n(out, width, 0.0);
  for (std::size_t k = 0; k < count; k += 4)
    for (std::size_t i = 0; i < width; ++i)
      out[i] += factors[k] * rows[k][i] + factors[k + 1] * rows[k + 1][i] +
                factors[k + 2] * rows[k + 2][i] + factors[k + 3] * rows[k + 3][i];
}

// Walks along each segment, with u = relu(h) @ W. Where a unit crosses zero, u's slope changes by
// one row of W, so a new knot costs a vector and not a matmul.
bool Tabulator::apply_block(int block, int number, std::size_t most_knots) {
  const std::size_t width = task_.width;
  const std::size_t offset = (std::size_t{1} * block * task_.encoder.variables + number) * width;
  const float *gain = task_.encoder.gain + offset, *shift = task_.encoder.shift + offset;
  double u[kMaxWidth], u_slope[kMaxWidth], h_slope[kMaxWidth];
  std::vector<std::pair<double, std::size_t>> crossings;
  next_knots_.clear();
  next_states_.clear();

  const auto emit = [&](double knot, const double* h, double share) {
    next_knots_.push_back(knot);
    next_states_.resize(next_states_.size() + width);
    double* state = &next_states_[next_states_.size() - width];
    for (std::size_t i = 0; i < width; ++i)
      state[i] = h[i] + share * h_slope[i] + gain[i] * u[i] + shift[i];
  };

  std::fill_n(h_slope, width, 0.0);
  rectified_product(block, states_.data(), states_.data(), u);
  emit(knots_[0], states_.data(), 0);
  for (std::size_t segment = 0; segment + 1 < knots_.size(); ++segment) {
    const double *h = &states_[segment * width], *end = h + width;
    crossings.clear();
    for (std::size_t i = 0; i < width; ++i) {
      h_slope[i] = end[i] - h[i];
      const double share = -h[i] / h_slope[i];
      if ((h[i] > 0) != (end[i] > 0) && share >= 0) crossings.emplace_back(share, i);
    }
    if (next_knots_.size() + crossings.size() >= most_knots) return false;
    std::sort(crossings.begin(), crossings.end());
    rectified_product(block, h, h_slope, u_slope);
    double reached = 0;
    const auto advance = [&](double share) {
      for (std::size_t i = 0; i < width; ++i) u[i] += (share - reached) * u_slope[i];
      reached = share;
      emit((1 - share) * knots_[segment] + share * knots_[segment + 1], h, share);
    };
    for (const auto& [share, unit] : crossings) {
      advance(share);
      const double change = h[unit] > 0 ? -h_slope[unit] : h_slope[unit];
      const double* row = &weights_[(block * width + unit) * width];
      for (std::size_t i = 0; i < width; ++i) u_slope[i] += change * row[i];
    }
    advance(1);
  }
  knots_.swap(next_knots_);
  states_.swap(next_states_);
  return true;
}

std::optional<Table> Tabulator::operator()(int column, int number) {
  const std::size_t width = task_.width, knot_bytes = width * sizeof(float);
  const std::size_t most_knots = std::min(kMaxKnots, budget_ / knot_bytes);
  const float low = task_.low(column), high = task_.high(column);
  // A constant column still needs one segment.
  knots_ = {low, high > low ? high : low + 1};
  states_.clear();
  for (const double knot : knots_)
    for (std::size_t i = number * width; i < (number + 1) * width; ++i)
      states_.push_back(knot * task_.slope[i] + task_.intercept[i]);
  bool fits = most_knots >= 2;
  for (int block = 0; fits && block < task_.encoder.count; ++block)
    fits = apply_block(block, number, most_knots);
  if (!fits) {
    budget_ = 0;
    return std::nullopt;
  }

  Table table;
  table.values.reserve(states_.size());
  for (std::size_t k = 0; k < knots_.size(); ++k) {
    const float knot = knots_[k];
    if (k > 0 && !(knot > table.knots.back())) continue;
    table.knots.push_back(knot);
    table.values.insert(table.values.end(), &states_[k * width], &states_[k * width] + width);
  }
  budget_ -= table.knots.size() * knot_bytes;
  return table;
}

}  // namespace tomrt
