// What the forecaster's kernels read and write. window_features.py and history.py define them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "matrix.h"

namespace tomrt {

// The moving averages of a series, and the target with its regressors, each fill one short vector.
constexpr int kAverages = 8, kMostRegressors = kAverages - 1, kMostSeasons = 3;
constexpr int kTrends = 3, kRawLags = 8, kGapLags = 4, kMostDelay = 16;
// A forecast path weighs each candidate by this many functions of the periods ahead.
constexpr int kGapTerms = 3;

// A row of `priors`: what is usual among the series of one target.
enum Prior {
  kIsRatio, kLeastUnit, kUsualUnit, kUsualSpread, kEmptyOffset, kEmptyUnit, kEmptyLevel, kEmptySpread,
  kSeasonStrengths, kSlopes = kSeasonStrengths + kMostSeasons, kPriors = kSlopes + kMostRegressors
};
// A row of `summaries`. A value is offset + unit * sinh(level + x).
enum Summary {
  kOffset, kUnit, kLevel, kSpread, kUsualError, kLateness, kLowFence, kHighFence, kHeadroom,
  kStrengths, kOwnSlopes = kStrengths + kMostSeasons, kUsual = kOwnSlopes + kMostRegressors,
  kEvidence = kUsual + kMostRegressors, kSummaries = kEvidence + kMostRegressors
};

struct WindowSettings {
  int length, lags, regressors, seasons, reach;
  // Each season's usual length in periods, and its number of phases.
  int season_lengths[kMostSeasons], season_phases[kMostSeasons];
  float half_lives[kAverages];
  bool may_drift[kMostRegressors], explains_peaks[kMostRegressors];
  int delays[kMostRegressors], signs[kMostRegressors];
  float regression_rate, ridge;
};

constexpr int input_count(const WindowSettings& s) {
  return s.lags + kRawLags + kGapLags + 2 * kAverages + kTrends + 12 + 4 * s.seasons + 2 * s.regressors;
}
constexpr int candidate_count(const WindowSettings& s) { return kAverages + kTrends + 3 + 7 * s.seasons; }

constexpr int most_phases(const WindowSettings& s) {
  int most = 1;
  for (int i = 0; i < s.seasons; ++i) most = s.season_phases[i] > most ? s.season_phases[i] : most;
  return most;
}

constexpr std::size_t window_scratch_floats(const WindowSettings& s) {
  return static_cast<std::size_t>(s.length + 1) * (12 + kAverages) + static_cast<std::size_t>(most_phases(s)) * 16;
}

struct Windows {
  const float* values;  // [members][length][channels + regressors]
  int channels;
  // For each window that is read: its member, its channel and its row of `priors`.
  const std::int32_t *members, *own_channels, *prior_rows;
  const float* priors;
  // [seasons][phase_count], and where each window's first period is in them.
  const std::int16_t* phases;
  std::ptrdiff_t phase_count;
  const std::int32_t* phase_starts;
};

// One window's features. `steps` are the asked periods ahead, less 1.
struct WindowFeatures {
  const std::int32_t* steps;
  int step_count;
  float *summary, *inputs;
  float* candidates;  // [1 + candidates][steps]. The first is the baseline forecast.
};

struct HistoryNetwork {
  Matrix first, second, head, skip;
  const float *first_bias, *second_bias, *head_bias;
  // The head gives the context, then each candidate's weights, then a free value for some steps.
  int context, side_paths, free_steps;
  const float* gap_terms;  // [kGapTerms][reach]
  const std::int32_t* steps;
};

constexpr int kStateScaling = 6;
constexpr int state_slots(const WindowSettings& s, const HistoryNetwork& n) {
  return kStateScaling + n.context + 2 * s.regressors + (1 + n.side_paths) * s.reach;
}

constexpr std::size_t history_scratch_floats(const WindowSettings& s, const HistoryNetwork& n) {
  const std::size_t row = static_cast<std::size_t>(n.first.inputs + 2 * n.first.outputs + n.head.outputs + n.skip.outputs) +
                          static_cast<std::size_t>(1 + candidate_count(s)) * static_cast<std::size_t>(s.reach);
  return kMatmulRows * row + window_scratch_floats(s);
}

}  // namespace tomrt
