// The history network: from windows to the state that a series' rows read. history.py defines it.
#pragma once

#include "matmul.h"
#include "window_features.h"

namespace tomrt {
namespace {

inline void window_features(const WindowSettings& settings, const Windows& windows, std::ptrdiff_t series,
                            const WindowFeatures& out, float* scratch) {
  WindowReader(settings, scratch).read(windows, series, out);
}

inline void rectified_layer(const float* in, int rows, const Matrix& weight, const float* bias, float* out) {
  dense(in, rows, weight, out);
  for (float* row = out; row < out + rows * weight.outputs; row += weight.outputs)
    for (int i = 0; i < weight.outputs; i += kLanes) store(row + i, relu(load(row + i) + load(bias + i)));
}

inline void add_weighted(float* TOMRT_RESTRICT path, const float* TOMRT_RESTRICT candidate, float weight, int steps) {
  for (int i = 0; i < steps; ++i) path[i] += weight * candidate[i];
}

inline void write_state(const WindowSettings& s, const HistoryNetwork& network, const float* summary, const float* candidates,
                        const float* head, const float* skip, float* state) {
  const float scaling[kStateScaling] = {summary[kLateness], summary[kOffset], summary[kUnit], summary[kLevel], summary[kUsualError],
                                       summary[kHeadroom]};
  for (const float each : scaling) *state++ = each;
  for (int i = 0; i < network.context; ++i) *state++ = *head++;
  for (int k = 0; k < s.regressors; ++k) *state++ = summary[kOwnSlopes + k] / summary[kUsualError];
  for (int k = 0; k < s.regressors; ++k) *state++ = -summary[kUsual + k];
  const int reach = s.reach;
  memset(state, 0, static_cast<std::size_t>((1 + network.side_paths) * reach) * sizeof(float));
  const float *constant = network.gap_terms, *near = constant + reach, *far = near + reach;
  for (int k = 1; k <= candidate_count(s); ++k) {
    const float *candidate = candidates + k * reach, weights[kGapTerms] = {head[0], head[1], head[2]};
    float* TOMRT_RESTRICT path = state;
    for (int i = 0; i < reach; ++i) path[i] += candidate[i] * (weights[0] * constant[i] + weights[1] * near[i] + weights[2] * far[i]);
    head += kGapTerms;
    for (int side = 1; side <= network.side_paths; ++side) add_weighted(state + side * reach, candidate, *head++, reach);
  }
  const float in_errors = summary[kSpread] / summary[kUsualError];
  add_weighted(state, candidates, 1, reach);
  for (int i = 0; i < (1 + network.side_paths) * reach; ++i) state[i] *= in_errors;
  for (int i = 0; i < network.free_steps; ++i) state[i] += head[i] + skip[i];
}

// At most kMatmulRows series, from `first` on. `states` and `summaries` start at theirs.
inline void history_states(const WindowSettings& s, const HistoryNetwork& network, const Windows& windows, std::ptrdiff_t first,
                           int count, float* states, float* summaries, float* scratch) {
  const int rows = round_up(count, kTileRows), per_series = (1 + candidate_count(s)) * s.reach;
  const auto take = [&](int floats) { return (scratch += kMatmulRows * floats) - kMatmulRows * floats; };
  float *inputs = take(network.first.inputs), *hidden = take(network.first.outputs), *deeper = take(network.second.outputs);
  float *head = take(network.head.outputs), *skip = take(network.skip.outputs), *candidates = take(per_series);
  memset(inputs, 0, static_cast<std::size_t>(rows * network.first.inputs) * sizeof(float));
  WindowReader reader(s, scratch);
  for (int row = 0; row < count; ++row)
    reader.read(windows, first + row,
                {network.steps, s.reach, summaries + row * kSummaries, inputs + row * network.first.inputs, candidates + row * per_series});
  rectified_layer(inputs, rows, network.first, network.first_bias, hidden);
  rectified_layer(hidden, rows, network.second, network.second_bias, deeper);
  dense(deeper, rows, network.head, head);
  dense(inputs, rows, network.skip, skip);
  for (int row = 0; row < count; ++row) {
    float* own = head + row * network.head.outputs;
    add_weighted(own, network.head_bias, 1, network.head.outputs);
    write_state(s, network, summaries + row * kSummaries, candidates + row * per_series, own, skip + row * network.skip.outputs,
                states + static_cast<std::ptrdiff_t>(row) * state_slots(s, network));
  }
}

}  // namespace
}  // namespace tomrt
