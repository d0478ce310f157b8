// From one series' window to the history network's inputs, and to the forecasts that it weighs.
// window_reference.py explains each step. Loops over kAverages are the compiler's to vectorise.
#pragma once

#include <math.h>
#include <string.h>

#include <initializer_list>

#include "compiler.h"
#include "history_plan.h"

namespace tomrt {
namespace {

constexpr int kMostOutliers = 4, kLongSeason = 200, kUsualDays = 29;
constexpr float kAbsurd = 3, kMostErrors = 3, kMostDeviation = 8;

#define TOMRT_EACH_LANE for (int lane = 0; lane < kAverages; ++lane)

TOMRT_INLINE float greater(float a, float b) { return a > b ? a : b; }
TOMRT_INLINE float clipped(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
TOMRT_INLINE float squashed(float x) { return x / sqrtf(1 + 0.25f * fabsf(x)); }
TOMRT_INLINE float or_zero(float x) { return x == x ? x : 0; }
inline float decay_of(float half_life) { return half_life > 0 ? exp2f(-1 / half_life) : 0; }

// The library's has branches, and so stays scalar. Both of these keep a NaN.
TOMRT_INLINE float logarithm(float x) {
  std::int32_t bits;
  memcpy(&bits, &x, sizeof bits);
  const std::int32_t exponent = ((bits & 0x7fffffff) - 0x3f3504f3) >> 23;
  bits = (bits & 0x7fffffff) - exponent * (1 << 23);
  float mantissa;
  memcpy(&mantissa, &bits, sizeof bits);
  const float s = (mantissa - 1) / (mantissa + 1), q = s * s;
  return static_cast<float>(exponent) * 0.69314718f + s * (2 + q * (2 / 3.f + q * (2 / 5.f + q * (2 / 7.f + q * (2 / 9.f))))) + 0 * x;
}

TOMRT_INLINE float inverse_sinh(float x) {
  const float size = fabsf(x) > 1e15f ? 1e15f : fabsf(x);
  return copysignf(logarithm(size + sqrtf(size * size + 1)), x);
}

// The sum of term(t), in kAverages running sums.
template <class Term>
TOMRT_INLINE float sum_over(int count, const Term& term) {
  float sums[kAverages] = {}, total = 0;
  int t = 0;
  for (; t + kAverages <= count; t += kAverages) TOMRT_EACH_LANE sums[lane] += term(t + lane);
  for (; t < count; ++t) total += term(t);
  TOMRT_EACH_LANE total += sums[lane];
  return total;
}

// Each period's weight: 1 for the last, and half as much a `half_life` earlier.
inline void fill_weights(float* weights, int count, float half_life) {
  const float decay = decay_of(half_life);
  float weight = 1;
  for (int t = count - 1; t >= 0 && t >= count - kAverages; --t, weight *= decay) weights[t] = weight;
  for (int t = count - 1 - kAverages; t >= 0; --t) weights[t] = greater(weights[t + kAverages] * weight, 1e-12f);
}

class WindowReader {
 public:
  WindowReader(const WindowSettings& settings, float* scratch) : s_(settings) {
    float** const arrays[] = {&given_, &values_, &kept_, &rest_, &adjusted_, &weights_, &other_weights_, &detrended_, &trend_, &sums_, &counts_, &seasonal_};
    for (float** array : arrays) *array = scratch, scratch += s_.length + 1;
    deviations_ = scratch, by_phase_ = scratch + (s_.length + 1) * kAverages;
    TOMRT_EACH_LANE decays_[lane] = decay_of(s_.half_lives[lane]);
  }

  void read(const Windows& windows, std::ptrdiff_t series, const WindowFeatures& out) {
    out_ = out, prior_ = windows.priors + windows.prior_rows[series] * kPriors;
    memset(out.summary, 0, kSummaries * sizeof(float));
    memset(out.inputs, 0, static_cast<std::size_t>(input_count(s_)) * sizeof(float));
    memset(out.candidates, 0, static_cast<std::size_t>(1 + candidate_count(s_)) * static_cast<std::size_t>(out.step_count) * sizeof(float));
    stride_ = windows.channels + s_.regressors;
    const float* window = windows.values + static_cast<std::ptrdiff_t>(windows.members[series]) * s_.length * stride_;
    float* y = given_;
    for (int t = 0; t < s_.length; ++t) y[t] = window[t * stride_ + windows.own_channels[series]];
    int first = 0, end = s_.length;
    while (end > 0 && y[end - 1] != y[end - 1]) --end;
    while (first < end && y[first] != y[first]) ++first;
    if (!end) return describe_empty();
    y_ = y + first, n_ = end - first, out.summary[kLateness] = static_cast<float>(s_.length - end);
    phases_ = windows.phases + windows.phase_starts[series] + first, phase_count_ = windows.phase_count;
    standardise();
    memcpy(rest_, values_, static_cast<std::size_t>(n_) * sizeof(float));
    drift_ = 0;
    memset(delayed_effects_, 0, sizeof delayed_effects_);
    if (s_.regressors) regress(window + first * stride_ + windows.channels);
    memcpy(adjusted_, rest_, static_cast<std::size_t>(n_) * sizeof(float));
    for (int season = 0; season < s_.seasons; ++season) {
      if (season && s_.season_lengths[season] >= kLongSeason) {
        read_special_days(season);
      } else {
        remove_season(season);
      }
    }
    smooth();
    write_inputs();
    write_candidates();
    fade_if_stopped();
  }

 private:
  void describe_empty() {
    float* summary = out_.summary;
    summary[kOffset] = prior_[kEmptyOffset], summary[kUnit] = prior_[kEmptyUnit], summary[kLevel] = prior_[kEmptyLevel];
    summary[kSpread] = summary[kUsualError] = prior_[kEmptySpread];
    summary[kHeadroom] = 3;
    summary[kLateness] = summary[kLowFence] = summary[kHighFence] = NAN;
    for (int k = 0; k < s_.regressors; ++k) summary[kUsual + k] = NAN;
  }

  // The value with `rank` others beyond it, on the side of `sign`.
  float extreme(int rank, float sign) const {
    float top[kMostOutliers + 1];
    for (float& each : top) each = -INFINITY;
    for (int t = n_ - 1; t >= 0; --t) {
      const float x = sign * y_[t];
      if (!(x > top[rank])) continue;
      int place = rank;
      for (; place && top[place - 1] < x; --place) top[place] = top[place - 1];
      top[place] = x;
    }
    return sign * top[rank];
  }

  void standardise() {
    const float* y = y_;
    float *values = values_, *kept = kept_, *weights = weights_;
    const float seen = seen_ = sum_over(n_, [=](int t) { return y[t] == y[t] ? 1.f : 0.f; });
    const int rank = seen < 5 ? 0 : lesser(1 + static_cast<int>(seen) / 16, kMostOutliers);
    const float low = extreme(rank, -1), high = extreme(rank, 1);
    const float mean = low + sum_over(n_, [=](int t) { return or_zero(clipped(y[t], low, high) - low); }) / seen;
    const bool is_ratio = prior_[kIsRatio] > 0;
    float offset = 0, unit = greater(fabsf(mean) / 2, prior_[kLeastUnit]);
    if (!is_ratio) {
      const float deviation = sum_over(n_, [=](int t) { return or_zero(fabsf(clipped(y[t], low, high) - mean)); }) / seen;
      offset = mean, unit = greater(3 * deviation + prior_[kUsualUnit] / (seen * seen), prior_[kLeastUnit]);
    }
    zero_share_ = is_ratio ? sum_over(n_, [=](int t) { return y[t] == 0 ? 1.f : 0.f; }) / seen : 0;
    const float inverse = 1 / unit;
    for (int t = 0; t < n_; ++t) values[t] = inverse_sinh((y[t] - offset) * inverse);
    const float bottom = inverse_sinh((low - offset) * inverse), top = inverse_sinh((high - offset) * inverse);
    const float margin = (top - bottom + 0.1f) * (0.65f + 5 / seen) + 4 * zero_share_;
    const float low_fence = low_fence_ = is_ratio && bottom > 0.55f ? greater(bottom - margin, bottom / 4) : bottom - margin;
    const float high_fence = high_fence_ = top + margin;
    for (int t = 0; t < n_; ++t) kept[t] = values[t] >= low_fence && values[t] <= high_fence ? 1.f : 0.f;
    // Two or more at the end, beyond the same fence, are a new level.
    int run = 0;
    const bool is_high = values[n_ - 1] > high_fence;
    while (run < n_ && (is_high ? values[n_ - 1 - run] > high_fence : values[n_ - 1 - run] < low_fence)) ++run;
    for (int t = n_ - run; run > 1 && t < n_; ++t) kept[t] = 1;
    last_ = values[n_ - 1], highest_ = bottom;
    for (int t = 0; t < n_; ++t) highest_ = kept[t] > 0 ? greater(highest_, values[t]) : highest_;
    for (int t = 0; t < n_; ++t)
      values[t] = kept[t] > 0 || (values[t] > low_fence - kAbsurd && values[t] < high_fence + kAbsurd) ? values[t] : NAN;
    fill_weights(weights, n_, static_cast<float>(s_.length) / 3);
    const float total = sum_over(n_, [=](int t) { return weights[t] * kept[t]; });
    const float middle = middle_ = sum_over(n_, [=](int t) { return weights[t] * kept[t] * or_zero(values[t]); }) / total;
    const float squares = sum_over(n_, [=](int t) { return weights[t] * kept[t] * or_zero((values[t] - middle) * (values[t] - middle)); });
    const float usual = prior_[kUsualSpread];
    spread_ = sqrtf(squares / total + usual * usual * (1 / (seen * seen) + 1e-4f));
    float* summary = out_.summary;
    summary[kOffset] = offset, summary[kUnit] = unit, summary[kSpread] = spread_;
    summary[kLowFence] = low_fence, summary[kHighFence] = high_fence;
  }

  // Lane 0 of `deviations_` gets the target, and the others each regressor less its usual value.
  // `trends` get how fast the usual values rise.
  void find_deviations(const float* x, float* trends) {
    const int count = s_.regressors;
    for (int t = 0; t < n_; ++t) {
      float* row = deviations_ + t * kAverages;
      TOMRT_EACH_LANE row[lane] = NAN;
      for (int k = 0; k < count; ++k) row[k + 1] = x[t * stride_ + k];
    }
    const float decay = decay_of(static_cast<float>(s_.length) / 8);
    // Sums are about each column's latest value, since a drifting one is far from zero.
    float w[kAverages] = {}, wt[kAverages] = {}, wtt[kAverages] = {}, wx[kAverages] = {}, wtx[kAverages] = {}, wxx[kAverages] = {};
    float latest[kAverages], weight = 1;
    TOMRT_EACH_LANE latest[lane] = NAN;
    for (int t = n_ - 1; t >= 0; --t, weight *= decay) {
      const float* row = deviations_ + t * kAverages;
      const float time = static_cast<float>(t - n_ + 1);
      TOMRT_EACH_LANE {
        latest[lane] = latest[lane] == latest[lane] ? latest[lane] : row[lane];
        const float own = row[lane] == row[lane] ? weight : 0, value = clipped(or_zero(row[lane] - latest[lane]), -50, 50);
        w[lane] += own, wt[lane] += own * time, wtt[lane] += own * time * time;
        wx[lane] += own * value, wtx[lane] += own * time * value, wxx[lane] += own * value * value;
      }
    }
    float mean[kAverages], drifts[kAverages] = {}, once[kAverages], twice[kAverages] = {};
    TOMRT_EACH_LANE once[lane] = NAN;
    TOMRT_EACH_LANE mean[lane] = latest[lane] + wx[lane] / w[lane];
    for (int lane = 1; lane <= count; ++lane) {
      if (!s_.may_drift[lane - 1] || !(w[lane] > 0) || n_ < 8) continue;
      const float both = wtx[lane] - wt[lane] * wx[lane] / w[lane];
      const float explained = both * both / ((wtt[lane] - wt[lane] * wt[lane] / w[lane] + 1) * (wxx[lane] - wx[lane] * wx[lane] / w[lane] + 0.01f));
      drifts[lane] = clipped((explained - 0.15f) / 0.35f, 0, 1);
    }
    const float rate = 1 - decay;
    for (int t = 0; t < n_; ++t) {
      float* row = deviations_ + t * kAverages;
      TOMRT_EACH_LANE {
        const float value = row[lane], before = once[lane] == once[lane] ? once[lane] : value;
        const float usual = mean[lane] + drifts[lane] * (before + twice[lane] - mean[lane]);
        const float change = clipped(or_zero(value - before), -3 * kMostDeviation, 3 * kMostDeviation);
        row[lane] = squashed(clipped(or_zero(value - usual), -kMostDeviation, kMostDeviation));
        once[lane] = before + rate * change;
        twice[lane] += value == value ? rate * (change - twice[lane]) : 0;
      }
      bool is_explained = kept_[t] > 0;
      for (int k = 0; !is_explained && k < count; ++k) is_explained = s_.explains_peaks[k] && fabsf(row[k + 1]) > 1;
      row[0] = is_explained ? values_[t] : clipped(values_[t], low_fence_, high_fence_);
      if (is_explained) highest_ = greater(values_[t], highest_);
    }
    for (int lane = 1; lane <= count; ++lane) {
      out_.summary[kUsual + lane - 1] = mean[lane] + drifts[lane] * (once[lane] + twice[lane] - mean[lane]);
      trends[lane] = drifts[lane] * rate * twice[lane];
    }
  }

  void regress(const float* x) {
    const int count = s_.regressors;
    float trends[kAverages] = {}, gram[kAverages][kAverages] = {}, level[kAverages] = {}, seen = 0;
    find_deviations(x, trends);
    float coming[kMostRegressors][kMostDelay] = {};
    for (int k = 0; k < count; ++k) {
      const int delay = s_.delays[k];
      for (int t = n_ + delay - 1; delay && t >= 0; --t)
        (t < n_ ? deviations_[t * kAverages + k + 1] : coming[k][t - n_]) = t < delay ? 0 : deviations_[(t - delay) * kAverages + k + 1];
    }
    // What the level and a short season explain says nothing of the slopes.
    const bool has_season = s_.seasons && 4 * s_.season_lengths[0] <= s_.length;
    const int phases = has_season ? s_.season_phases[0] : 1;
    float *indices = by_phase_, *visits = by_phase_ + phases * kAverages;
    memset(indices, 0, static_cast<std::size_t>(phases) * (kAverages + 1) * sizeof(float));
    for (int t = 0; t < n_; ++t) {
      float error[kAverages];
      const float* row = deviations_ + t * kAverages;
      if (row[0] != row[0]) continue;
      const int phase = has_season ? phases_[t] : 0;
      float* index = indices + phase * kAverages;
      TOMRT_EACH_LANE error[lane] = row[lane] - level[lane] - index[lane];
      const float weight = seen > 0 ? weights_[t] * (has_season && visits[phase] == 0 ? 0.2f : 1) : 0;
      for (int i = 1; i <= count; ++i) {
        const float own = weight * error[i];
        TOMRT_EACH_LANE gram[i][lane] += own * error[lane];
      }
      if (kept_[t] == 0) continue;
      const float rate = greater(s_.regression_rate, 1 / ++seen);
      const float seasonal_rate = has_season ? (1 - rate) * greater(0.15f, 1 / (++visits[phase] + 1)) : 0;
      TOMRT_EACH_LANE level[lane] += rate * error[lane];
      TOMRT_EACH_LANE index[lane] += seasonal_rate * error[lane];
    }
    // Gauss and Jordan's elimination, with the right-hand side in lane 0.
    const float trust = lesser(1.f, 2 * spread_ / prior_[kUsualSpread]);
    for (int i = 1; i <= count; ++i) {
      out_.summary[kEvidence + i - 1] = gram[i][i] / (gram[i][i] + s_.ridge);
      gram[i][i] += s_.ridge, gram[i][0] += s_.ridge * trust * prior_[kSlopes + i - 1];
    }
    for (int i = 1; i <= count; ++i) {
      float pivot[kAverages];
      TOMRT_EACH_LANE pivot[lane] = gram[i][lane] / gram[i][i];
      for (int other = 1; other <= count; ++other) {
        const float factor = gram[other][i];
        TOMRT_EACH_LANE gram[other][lane] = other == i ? pivot[lane] : gram[other][lane] - factor * pivot[lane];
      }
    }
    for (int i = 1; i <= count; ++i) {
      const float slope = out_.summary[kOwnSlopes + i - 1] = gram[i][0] * s_.signs[i - 1] < 0 ? 0 : gram[i][0];
      for (int t = 0; t < n_; ++t) rest_[t] -= slope * deviations_[t * kAverages + i];
      drift_ -= slope * trends[i];
      for (int step = 0; step < kMostDelay; ++step) delayed_effects_[step] += slope * coming[i - 1][step];
    }
  }

  // A centred moving average of `length` periods, which goes on straight to both ends.
  void find_trend(int length) {
    float *sums = sums_, *counts = counts_, *trend = trend_, sum = 0, count = 0;
    for (int t = 0; t <= n_; ++t) {
      sums[t] = sum, counts[t] = count;
      if (t < n_) sum += kept_[t] * or_zero(adjusted_[t] - middle_), count += kept_[t];
    }
    const int width = lesser(length, n_), half = width / 2, last = n_ - width;
    for (int t = 0; t <= last; ++t) trend[t + half] = (sums[t + width] - sums[t]) / greater(counts[t + width] - counts[t], 1);
    const int span = lesser(last, width);
    const float run = static_cast<float>(span) + static_cast<float>(width) / 8;
    const float early = (trend[half + span] - trend[half]) / run, late = (trend[half + last] - trend[half + last - span]) / run;
    for (int t = 0; t < half; ++t) trend[t] = trend[half] + early * static_cast<float>(t - half);
    for (int t = half + last + 1; t < n_; ++t) trend[t] = trend[half + last] + late * static_cast<float>(t - half - last);
  }

  void remove_season(int season) {
    const int length = s_.season_lengths[season], size = s_.season_phases[season];
    const std::int16_t* phases = phases_ + season * phase_count_;
    float *detrended = detrended_, *slow = seasonal_, *fast = other_weights_, *others = sums_, *support = counts_;
    float *slow_sum = by_phase_, *slow_weight = slow_sum + size, *fast_sum = slow_weight + size, *fast_weight = fast_sum + size;
    float *last = fast_weight + size, *last_rest = last + size, *usual_values = last_rest + size;
    find_trend(length);
    memset(by_phase_, 0, 7 * static_cast<std::size_t>(size) * sizeof(float));
    fill_weights(slow, n_, 5.f * static_cast<float>(length));
    fill_weights(fast, n_, static_cast<float>(length));
    for (int phase = 0; phase < size; ++phase) last_rest[phase] = NAN;
    for (int t = 0; t < n_; ++t) usual_values[phases[t]] += kept_[t];
    for (int t = 0; t < n_; ++t) {
      const int phase = phases[t];
      detrended[t] = or_zero(adjusted_[t] - middle_ - trend_[t]);
      // An outlier is a seasonal peak unless a usual value in its phase says otherwise.
      if (kept_[t] == 0 && (adjusted_[t] != adjusted_[t] || usual_values[phase] > 0)) {
        slow[t] = 0;
        continue;
      }
      slow_sum[phase] += slow[t] * detrended[t], slow_weight[phase] += slow[t];
      fast_sum[phase] += fast[t] * detrended[t], fast_weight[phase] += fast[t];
      last[phase] = detrended[t], last_rest[phase] = rest_[t];
    }
    if (4 * length <= n_ && zero_share_ < 0.1f) {
      // Each index is fitted again to values near it, so that holidays move it little.
      for (int t = 0; t < n_; ++t) others[t] = slow_sum[phases[t]] / (slow_weight[phases[t]] + 1e-9f);
      const float bound = 2 * sum_over(n_, [=](int t) { return slow[t] * fabsf(detrended[t] - others[t]); }) / sum_over(n_, [=](int t) { return slow[t]; });
      for (int phase = 0; phase < size; ++phase) slow_sum[phase] = fast_sum[phase] = 0;
      for (int t = 0; t < n_; ++t) detrended[t] = clipped(detrended[t], others[t] - bound, others[t] + bound);
      for (int t = 0; t < n_; ++t) slow_sum[phases[t]] += slow[t] * detrended[t], fast_sum[phases[t]] += slow[t] > 0 ? fast[t] * detrended[t] : 0;
    }
    for (int t = 0; t < n_; ++t) others[t] = slow_sum[phases[t]], support[t] = slow_weight[phases[t]];
    for (int t = 0; t < n_; ++t) {
      const float own = support[t] - slow[t];
      support[t] = own > 1e-3f ? own : 0;
      others[t] = own > 1e-3f ? (others[t] - slow[t] * detrended[t]) / own : 0;
      slow[t] = own > 1e-3f ? slow[t] : 0;
    }
    const float pairs = sum_over(n_, [=](int t) { return slow[t]; });
    const float shared = sum_over(n_, [=](int t) { return slow[t] * detrended[t] * others[t]; });
    const float variance = sum_over(n_, [=](int t) { return slow[t] * detrended[t] * detrended[t]; });
    const float own_strength = shared / (variance + 1e-4f * spread_ * spread_);
    const float belief = 8 * (1.05f - clipped(own_strength, 0, 1));
    const float strength = clipped((pairs * own_strength + belief * prior_[kSeasonStrengths + season]) / (pairs + belief), 0, 0.999f);
    const auto shrink = [=](float weight) { return weight * strength / (weight * strength + 1 - strength); };
    for (int t = 0; t < n_; ++t) others[t] *= shrink(support[t]);
    for (int t = 0; t < n_; ++t) adjusted_[t] -= others[t];
    out_.summary[kStrengths + season] = strength;
    cycles_[season] = logarithm(1 + pairs / static_cast<float>(length));

    const float recent = (2 * others[n_ - 1] + others[n_ > 1 ? n_ - 2 : 0] + others[n_ > 2 ? n_ - 3 : 0]) / 4;
    const int steps = out_.step_count;
    float* candidates = out_.candidates + (1 + kAverages + kTrends + 3 + 7 * season) * steps;
    for (int i = 0; i < steps; ++i) {
      const int phase = phases[n_ + out_.steps[i]];
      float near_sum = 0, near_weight = 1e-6f;
      for (int apart = -2; apart <= 2; ++apart) {
        int other = phase + apart;
        other += other < 0 ? size : other >= size ? -size : 0;
        const float share = static_cast<float>(3 - (apart < 0 ? -apart : apart));
        near_sum += share * slow_sum[other], near_weight += share * slow_weight[other];
      }
      const float mean = slow_sum[phase] / (slow_weight[phase] + 1e-9f), index = shrink(slow_weight[phase]) * mean;
      const float found[] = {index, mean - index, fast_sum[phase] / (fast_weight[phase] + 1e-20f) - mean, last[phase] - mean,
                             near_sum / near_weight - mean, recent, last_rest[phase]};
      for (int k = 0; k < 7; ++k) candidates[k * steps + i] = found[k];
      out_.candidates[i] += index;
    }
  }

  void read_special_days(int season) {
    const int size = s_.season_phases[season], steps = out_.step_count, length = s_.season_lengths[season];
    const std::int16_t* phases = phases_ + season * phase_count_;
    float *last = by_phase_, *before = last + size, *usual = before + size, *spikes = detrended_;
    find_trend(kUsualDays);
    for (int t = 0; t < n_; ++t) spikes[t] = or_zero(adjusted_[t] - middle_ - trend_[t]);
    const float noise = sum_over(n_, [=](int t) { return fabsf(spikes[t]); }) / seen_;
    for (int phase = 0; phase < size; ++phase) last[phase] = before[phase] = usual[phase] = NAN;
    for (int t = 0; t < n_; ++t)
      if (adjusted_[t] == adjusted_[t]) before[phases[t]] = last[phases[t]], last[phases[t]] = spikes[t], usual[phases[t]] = trend_[t];
    const auto beyond_noise = [=](float x) { return or_zero(x - clipped(x, -noise, noise)); };
    const float usual_then = n_ > length ? trend_[n_ - 1 - length] : NAN, spike_then = n_ > length ? spikes[n_ - 1 - length] : 0;
    cycles_[season] = logarithm(1 + static_cast<float>(n_) / static_cast<float>(length));
    float* candidates = out_.candidates + (1 + kAverages + kTrends + 3 + 7 * season) * steps;
    for (int i = 0; i < steps; ++i) {
      const int phase = phases[n_ + out_.steps[i]];
      const float once = beyond_noise(last[phase]), twice = beyond_noise(before[phase]);
      const float agreed = before[phase] != before[phase] ? once / 3 : clipped(once, lesser(twice, 0.f), greater(twice, 0));
      const float near = or_zero(last[(phase + 1) % size]) + or_zero(last[(phase + size - 1) % size]);
      const float found[] = {agreed, once - agreed, or_zero(last[phase]) - once, twice - agreed, near / 2,
                             or_zero(usual[phase] - usual_then), beyond_noise(spike_then) / static_cast<float>(1 + out_.steps[i])};
      for (int k = 0; k < 7; ++k) candidates[k * steps + i] = found[k];
      out_.candidates[i] += agreed / 2;
    }
  }

  // Exponential smoothing at each half-life, with its one-step errors, and a weighted line.
  void smooth() {
    float level[kAverages] = {}, error[kAverages] = {}, middling[kAverages] = {}, recent[kAverages] = {}, bias[kAverages] = {};
    float w[kAverages] = {}, wt[kAverages] = {}, wtt[kAverages] = {}, wx[kAverages] = {}, wtx[kAverages] = {}, decays[kAverages];
    TOMRT_EACH_LANE decays[lane] = decays_[lane];
    const float slow_rate = 1 - decay_of(static_cast<float>(s_.length) / 4);
    const float middling_rate = 1 - decay_of(1.5f * s_.half_lives[4]), recent_rate = 1 - decay_of(s_.half_lives[2]);
    float seen = 0;
    for (int t = 0, before = 0; t < n_; ++t) {
      if (kept_[t] == 0) continue;
      const float x = adjusted_[t] - middle_, share = seen > 0 ? 1 / seen : 0, own_share = 1 / ++seen, gap = static_cast<float>(t - before);
      const float counted = share > 0 ? 1.f : 0.f;
      const float rates[] = {counted * greater(slow_rate, share), counted * greater(middling_rate, share), counted * greater(recent_rate, share)};
      const float slack = seen > 4 ? 0.05f * spread_ + 10 * zero_share_ : INFINITY;
      before = t;
      TOMRT_EACH_LANE {
        const float residual = x - level[lane], size = fabsf(residual);
        const float usual = kMostErrors * recent[lane] + slack, bound = decays[lane] > 0 ? usual : INFINITY;
        error[lane] += rates[0] * (size - error[lane]);
        middling[lane] += rates[1] * (size - middling[lane]);
        recent[lane] += rates[2] * (size - recent[lane]);
        bias[lane] += rates[1] * (clipped(residual, -usual, usual) - bias[lane]);
        level[lane] += greater(1 - decays[lane], own_share) * clipped(residual, -bound, bound);
        // Time counts back from this period.
        wtt[lane] = decays[lane] * (wtt[lane] - 2 * gap * wt[lane] + gap * gap * w[lane]);
        wtx[lane] = decays[lane] * (wtx[lane] - gap * wx[lane]);
        wt[lane] = decays[lane] * (wt[lane] - gap * w[lane]);
        w[lane] = decays[lane] * w[lane] + 1, wx[lane] = decays[lane] * wx[lane] + x;
      }
    }
    const float least = 0.01f * spread_;
    float best = INFINITY, total = 0, chances[kAverages];
    TOMRT_EACH_LANE errors_[lane] = (error[lane] + middling[lane]) / 2 + least;
    TOMRT_EACH_LANE best = lesser(best, errors_[lane]);
    TOMRT_EACH_LANE {
      chances[lane] = best / errors_[lane];
      for (int i = 0; i < 4; ++i) chances[lane] *= chances[lane];
      total += chances[lane];
    }
    level_ = middle_, long_error_ = middling_error_ = recent_error_ = least, bias_ = 0;
    TOMRT_EACH_LANE {
      const float share = chances[lane] / total;
      level_ += share * level[lane], bias_ += share * bias[lane], long_error_ += share * error[lane];
      middling_error_ += share * middling[lane], recent_error_ += share * recent[lane];
      levels_[lane] = middle_ + level[lane];
    }
    for (int k = 0; k < kTrends; ++k) {
      const int lane = 2 + 2 * k;
      const float slope = (wtx[lane] - wt[lane] * wx[lane] / w[lane]) / (wtt[lane] - wt[lane] * wt[lane] / w[lane] + 2);
      slopes_[k] = clipped(slope, -1.5f * errors_[0], 1.5f * errors_[0]);
    }
    lag_ = bias_ * clipped(4 * (fabsf(bias_) / middling_error_ - 0.25f - 2 / seen), 0, 1);
    out_.summary[kLevel] = level_;
    const float of_zeros = 0.4f * zero_share_ * zero_share_ * greater(spread_, prior_[kUsualSpread]);
    const float lately = greater((long_error_ + 2 * middling_error_) / 3, middling_error_);
    out_.summary[kUsualError] = greater(lately + 0.03f * spread_, 0.15f * spread_) + spread_ / seen + of_zeros;
    out_.summary[kHeadroom] = (greater(highest_ - level_, 0) + prior_[kUsualSpread] / 2 + zero_share_ + 2 / seen) / out_.summary[kUsualError];
  }

  void write_inputs() {
    float* to = out_.inputs;
    const float per_spread = 1 / spread_, usual_error = out_.summary[kUsualError], per_error = 1 / usual_error;
    for (int t = n_ > s_.lags ? n_ - s_.lags : 0; t < n_; ++t) to[t + s_.lags - n_] = kept_[t] * or_zero(adjusted_[t] - level_) * per_error;
    to += s_.lags;
    for (int t = n_ > kRawLags ? n_ - kRawLags : 0; t < n_; ++t)
      to[t + kRawLags - n_] = or_zero(kept_[t] > 0 ? values_[t] - middle_ : clipped(values_[t], low_fence_, high_fence_) - middle_) * per_spread;
    to += kRawLags;
    for (int t = n_ - kGapLags; t < n_; ++t) *to++ = t < 0 ? 1 : 1 - kept_[t];
    TOMRT_EACH_LANE *to++ = (levels_[lane] - level_) * per_error;
    TOMRT_EACH_LANE *to++ = logarithm(errors_[lane] * per_error);
    for (int k = 0; k < kTrends; ++k) *to++ = slopes_[k] * s_.half_lives[2 + 2 * k] * per_error;
    int zeros = 0, recent_zeros = 0;
    const bool is_ratio = prior_[kIsRatio] > 0;
    while (is_ratio && zeros < n_ && y_[n_ - 1 - zeros] == 0) ++zeros;
    for (int t = n_ > kRawLags ? n_ - kRawLags : 0; is_ratio && t < n_; ++t) recent_zeros += y_[t] == 0;
    const float others[] = {logarithm(usual_error * per_spread), logarithm(recent_error_ * per_error), logarithm(middling_error_ / long_error_),
                            bias_ * per_error, (level_ - middle_) * per_spread, logarithm(1 + seen_), 1 / sqrtf(seen_), zero_share_,
                            static_cast<float>(recent_zeros) / kRawLags, logarithm(1 + static_cast<float>(zeros)),
                            logarithm(spread_ / prior_[kUsualSpread]), logarithm(out_.summary[kUnit]) - logarithm(prior_[kUsualUnit])};
    for (const float each : others) *to++ = each;
    for (int season = 0; season < s_.seasons; ++season) {
      const float angle = 6.2831853f * static_cast<float>(phases_[season * phase_count_ + n_ - 1]) / static_cast<float>(s_.season_phases[season]);
      const bool is_short = 4 * s_.season_lengths[season] <= s_.length;
      *to++ = out_.summary[kStrengths + season], *to++ = cycles_[season];
      *to++ = is_short ? sinf(angle) : 0, *to++ = is_short ? cosf(angle) : 0;
    }
    for (int k = 0; k < s_.regressors; ++k) *to++ = out_.summary[kOwnSlopes + k] * per_error, *to++ = deviations_[(n_ - 1) * kAverages + k + 1];
    for (float* each = out_.inputs; each < to; ++each) *each = squashed(*each);
  }

  void write_candidates() {
    const int steps = out_.step_count;
    float *baseline = out_.candidates, *to = baseline + steps;
    const auto write = [&](const auto& value) {
      for (int i = 0; i < steps; ++i) to[i] = value(i);
      to += steps;
    };
    const auto ahead = [&](int i) { return static_cast<float>(out_.steps[i] + 1); };
    TOMRT_EACH_LANE write([&](int) { return levels_[lane] - level_; });
    for (int k = 0; k < kTrends; ++k) {
      const float damping = 1 / (4 * s_.half_lives[2 + 2 * k]);
      write([&](int i) { return slopes_[k] * ahead(i) / (1 + damping * ahead(i)); });
    }
    write([&](int) { return kept_[n_ - 1] > 0 ? 0 : clipped(last_, low_fence_, high_fence_) - level_; });
    write([&](int i) { return prior_[kIsRatio] > 0 && zero_share_ > 0 ? clipped(-level_ - baseline[i], -3 * spread_, 3 * spread_) : 0; });
    write([&](int i) { return drift_ * (ahead(i) - 1); });
    for (int i = 0; i < steps; ++i)
      baseline[i] += lag_ + drift_ * (ahead(i) - 1) + (out_.steps[i] < kMostDelay ? delayed_effects_[out_.steps[i]] : 0);
    for (int season = 0; season < s_.seasons; ++season) {
      if (season && s_.season_lengths[season] >= kLongSeason) continue;
      float* naive = to + (7 * season + 6) * steps;
      for (int i = 0; i < steps; ++i) naive[i] = or_zero(naive[i] - level_ - baseline[i]);
    }
    const float per_spread = 1 / spread_;
    for (int i = 0; i < (1 + candidate_count(s_)) * steps; ++i) baseline[i] *= per_spread;
  }

  void fade_if_stopped() {
    if (!(prior_[kIsRatio] > 0) || y_[n_ - 1] != 0) return;
    float run = 0, longest = 0, zeros = 0, seen = 0;
    for (int t = 0; t < n_; ++t) {
      if (y_[t] != y_[t]) continue;
      if (y_[t] != 0) longest = greater(longest, run), zeros += run, seen += run + 1;
      run = y_[t] == 0 ? run + 1 : 0;
    }
    const float evidence = greater(run - longest, 0) * logarithm((zeros + 1) / (seen + 1) + 0.01f) / 35;
    const float share = 1 / (1 + lesser(evidence * evidence * evidence * evidence, 1e3f));
    for (const int entry : {kLevel, kSpread, kUsualError}) out_.summary[entry] *= share;
    for (int k = 0; k < s_.regressors; ++k) out_.summary[kOwnSlopes + k] *= share;
  }

  const WindowSettings& s_;
  WindowFeatures out_{};
  const float *y_{}, *prior_{};
  const std::int16_t* phases_{};
  std::ptrdiff_t phase_count_{};
  int n_{}, stride_{};
  // By period: as given; on the asinh scale; 1 unless missing or an outlier; less the regressors' effects;
  // less the seasons too.
  float *given_, *values_, *kept_, *rest_, *adjusted_;
  float *weights_, *other_weights_, *detrended_, *trend_, *sums_, *counts_, *seasonal_, *deviations_, *by_phase_;
  float decays_[kAverages], levels_[kAverages]{}, errors_[kAverages]{}, slopes_[kTrends]{}, cycles_[kMostSeasons]{};
  float seen_{}, zero_share_{}, low_fence_{}, high_fence_{}, last_{}, highest_{}, middle_{}, spread_{}, drift_{};
  float level_{}, long_error_{}, middling_error_{}, recent_error_{}, bias_{}, lag_{}, delayed_effects_[kMostDelay]{};
};

#undef TOMRT_EACH_LANE

}  // namespace
}  // namespace tomrt
