// Walks between two rows, a few columns at a time. The encoder is a sum, so a step is one add.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine.h"
#include "pool.h"

namespace tomrt {

int Engine::walk_pair(const double* ends, const int32_t* turns, int steps, double* out) const {
  const std::size_t width = plan_.width, outputs = plan_.outputs, columns = plan_.columns;
  float* encodings = scratch_for((2 * columns + 3 + kMatmulRows) * width + scratch_floats(width, outputs, kMatmulRows));
  float* sums = encodings + 2 * columns * width;
  float* states = sums + 2 * width;
  float* scratch = states + (kMatmulRows + 1) * width;
  thread_local std::vector<double> predictions;
  predictions.resize(kMatmulRows * outputs);

  const std::ptrdiff_t item = sizeof(double);
  const Cells cells{reinterpret_cast<const char*>(ends), plan_.columns * item, item, true};
  int seen[2] = {0, 0};
  std::fill_n(sums, 2 * width, 0.f);
  for (std::size_t c = 0; c < columns; ++c) {
    float* pair = encodings + 2 * c * width;
    if (const int fault = kernel_->encode_pair(plan_, cells, c, pair, scratch)) return fault;
    for (std::size_t i = 0; i < 2 * width; ++i) sums[i] += pair[i];
    for (int side = 0; side < 2; ++side) seen[side] += !std::isnan(ends[side * columns + c]);
  }

  // States wait for each other, so that they share a visit to the core's matrices.
  int waiting = 0, faults = kNoFault;
  double* places[kMatmulRows];
  const auto flush = [&] {
    faults |= kernel_->finish(plan_, states, waiting, predictions.data(), scratch);
    for (int i = 0; i < waiting; ++i) std::copy_n(&predictions[i * outputs], outputs, places[i]);
    waiting = 0;
  };
  thread_local std::vector<int> order, repeats;
  order.resize(columns);
  repeats.clear();
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return turns[a] != turns[b] ? turns[a] < turns[b] : a < b; });
  auto next = order.begin();
  for (int step = 0; step < steps; ++step) {
    bool moved = false;
    for (; next != order.end() && turns[*next] <= step; ++next) {
      const double first = ends[*next], second = ends[columns + *next];
      if (step > 0 && (first == second || (std::isnan(first) && std::isnan(second)))) continue;
      moved = true;
      for (int side = 0; side < 2; ++side) {
        const int sign = side ? -1 : 1;
        seen[side] += sign * (std::isnan(first) - std::isnan(second));
        kernel_->move(plan_, encodings + 2 * *next * width, sign, seen[side], sums + side * width,
                      states + (waiting + side) * width);
      }
    }
    if (!moved) {
      repeats.push_back(step);
      continue;
    }
    for (int side = 0; side < 2; ++side) places[waiting++] = out + (2 * step + side) * outputs;
    if (waiting + 2 > kMatmulRows) flush();
  }
  if (waiting) flush();
  for (const int step : repeats) std::copy_n(out + 2 * (step - 1) * outputs, 2 * outputs, out + 2 * step * outputs);
  return faults;
}

int Engine::walk(const double* ends, std::ptrdiff_t pairs, const int32_t* turns, int orders, int steps,
                 double* out) const {
  return share_out(pairs, 1, threads_for(2.0 * pairs * steps), [&](std::ptrdiff_t pair, std::ptrdiff_t end) {
    int faults = kNoFault;
    for (; pair < end; ++pair)
      faults |= walk_pair(ends + 2 * pair * plan_.columns, turns + pair % orders * plan_.columns, steps,
                          out + 2 * pair * steps * plan_.outputs);
    return faults;
  });
}

}  // namespace tomrt
