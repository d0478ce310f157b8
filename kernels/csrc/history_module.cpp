// The forecaster's kernels as Python sees them. Every shape and index is checked here.
#include <algorithm>
#include <cmath>

#include "arena.h"
#include "bindings.h"
#include "dispatch.h"
#include "history_plan.h"
#include "pool.h"

namespace tomrt {
namespace {

constexpr int kLongestWindow = 1 << 14, kLongestReach = 1 << 12;

WindowSettings settings_of(const py::object& given) {
  const auto lengths = given.attr("season_lengths").cast<std::vector<int>>(), phases = given.attr("season_phases").cast<std::vector<int>>();
  const auto half_lives = given.attr("half_lives").cast<std::vector<float>>();
  const auto may_drift = given.attr("may_drift").cast<std::vector<bool>>();
  const auto explains_peaks = given.attr("explains_peaks").cast<std::vector<bool>>();
  const auto delays = given.attr("delays").cast<std::vector<int>>(), signs = given.attr("signs").cast<std::vector<int>>();
  for (const int delay : delays) require(delay >= 0 && delay <= kMostDelay, "these delays");
  require(lengths.size() == phases.size() && lengths.size() <= kMostSeasons && half_lives.size() == kAverages &&
              may_drift.size() <= kMostRegressors && delays.size() == may_drift.size() &&
              explains_peaks.size() == may_drift.size() && signs.size() <= may_drift.size(), "these settings");
  WindowSettings s{};
  s.length = given.attr("length").cast<int>(), s.lags = given.attr("lags").cast<int>(), s.reach = given.attr("reach").cast<int>();
  s.regressors = may_drift.size(), s.seasons = lengths.size();
  s.regression_rate = given.attr("regression_rate").cast<float>(), s.ridge = given.attr("ridge").cast<float>();
  require(s.length >= 1 && s.length <= kLongestWindow && s.lags >= 0 && s.lags <= s.length && s.reach >= 1 && s.reach <= kLongestReach,
          "this window");
  for (int i = 0; i < s.seasons; ++i)
    require(std::min(lengths[i], phases[i]) >= 2 && std::max(lengths[i], phases[i]) <= kLongestWindow, "these seasons");
  std::copy(lengths.begin(), lengths.end(), s.season_lengths), std::copy(phases.begin(), phases.end(), s.season_phases);
  std::copy(half_lives.begin(), half_lives.end(), s.half_lives), std::copy(may_drift.begin(), may_drift.end(), s.may_drift);
  std::copy(delays.begin(), delays.end(), s.delays), std::copy(explains_peaks.begin(), explains_peaks.end(), s.explains_peaks);
  std::copy(signs.begin(), signs.end(), s.signs);
  return s;
}

template <class T>
bool all_below(const T* values, py::ssize_t count, py::ssize_t limit) {
  return std::all_of(values, values + count, [&](T value) { return value >= 0 && value < limit; });
}

// Reads a Python `Windows`, and keeps its arrays alive.
struct CheckedWindows : Windows {
  Array<float> value_array, prior_array;
  Array<std::int32_t> member_array, channel_array, prior_row_array, start_array;
  Array<std::int16_t> phase_array;
  py::ssize_t count;

  CheckedWindows(const WindowSettings& s, const py::object& given)
      : value_array(given.attr("values")), prior_array(given.attr("priors")), member_array(given.attr("members")),
        channel_array(given.attr("channels")), prior_row_array(given.attr("prior_rows")), start_array(given.attr("phase_starts")),
        phase_array(given.attr("phases")) {
    require(value_array.ndim() == 3 && prior_array.ndim() == 2 && phase_array.ndim() == 2, "these windows");
    count = member_array.size(), phase_count = phase_array.shape(1), channels = value_array.shape(2) - s.regressors;
    require(value_array.shape(1) == s.length && prior_array.shape(1) == kPriors && channel_array.size() == count &&
                prior_row_array.size() == count && start_array.size() == count && phase_array.shape(0) == s.seasons,
            "the shape of these windows");
    values = value_array.data(), priors = prior_array.data(), members = member_array.data(), own_channels = channel_array.data();
    prior_rows = prior_row_array.data(), phases = phase_array.data(), phase_starts = start_array.data();
    require(all_below(members, count, value_array.shape(0)) && all_below(own_channels, count, channels) &&
                all_below(prior_rows, count, prior_array.shape(0)) && all_below(phase_starts, count, phase_count - s.length - s.reach + 1),
            "these windows' indices");
    for (int i = 0; i < s.seasons; ++i) require(all_below(phases + i * phase_count, phase_count, s.season_phases[i]), "these phases");
  }
};

// Calls work(first, end, scratch) on runs of at most kMatmulRows series.
template <class Work>
void share_series(py::ssize_t count, int threads, std::size_t scratch_floats, const Work& work) {
  constexpr py::ssize_t kTurn = 8 * kMatmulRows;
  require(threads >= 1, "fewer than one thread");
  without_gil(count, [&] {
    return share_out(count, kTurn, std::clamp<py::ssize_t>(count / kTurn, 1, threads), [&](py::ssize_t first, py::ssize_t end) {
      const std::unique_ptr<float[]> scratch(new float[scratch_floats]);
      for (; first < end; first += kMatmulRows) work(first, std::min<py::ssize_t>(first + kMatmulRows, end), scratch.get());
      return 0;
    });
  });
}

py::tuple window_features(const py::object& given_settings, const py::object& given_windows, const Array<std::int32_t>& steps,
                          int threads, const std::string& instruction_set) {
  const WindowSettings s = settings_of(given_settings);
  const CheckedWindows windows(s, given_windows);
  require(steps.ndim() == 2 && steps.shape(0) == windows.count && steps.shape(1) <= kLongestReach && all_below(steps.data(), steps.size(), s.reach),
          "these steps");
  const py::ssize_t count = windows.count, asked = steps.shape(1), input_size = input_count(s), kinds = 1 + candidate_count(s);
  Array<float> summaries({count, py::ssize_t{kSummaries}}), inputs({count, input_size}), candidates({count, kinds, asked});
  const WindowFeatures all{steps.data(), static_cast<int>(asked), summaries.mutable_data(), inputs.mutable_data(), candidates.mutable_data()};
  const Kernels& kernels = kernels_for(instruction_set);
  share_series(count, threads, window_scratch_floats(s), [&](py::ssize_t first, py::ssize_t end, float* scratch) {
    for (py::ssize_t i = first; i < end; ++i)
      kernels.window_features(s, windows, i, {all.steps + i * asked, all.step_count, all.summary + i * kSummaries,
                                              all.inputs + i * input_size, all.candidates + i * kinds * asked}, scratch);
  });
  return py::make_tuple(summaries, inputs, candidates);
}

class History {
 public:
  History(const py::object& shape, const py::object& weights, const std::string& instruction_set)
      : settings_(settings_of(shape.attr("settings"))), kernels_(kernels_for(instruction_set)) {
    HistoryNetwork& n = network_;
    const Array<float> gap_terms(shape.attr("gap_terms"));
    n.context = shape.attr("context").cast<int>(), n.side_paths = shape.attr("side_paths").cast<int>();
    n.free_steps = shape.attr("free_steps").cast<int>();
    const int width = shape.attr("width").cast<int>(), inputs = input_count(settings_);
    require(n.context >= 0 && n.context <= kMaxWidth && n.side_paths >= 0 && n.side_paths <= 64 && n.free_steps >= 1 &&
                n.free_steps <= settings_.reach && width >= 1 && width <= kMaxWidth && gap_terms.size() == kGapTerms * settings_.reach,
            "this history network");
    const int outputs = n.context + candidate_count(settings_) * (kGapTerms + n.side_paths) + n.free_steps;
    const auto matrix = [&](const char* name, int rows, int columns) {
      const Array<float> weight(weights[name].attr("T"));
      require(weight.ndim() == 2 && weight.shape(0) == rows && weight.shape(1) == columns, "the shape of a weight");
      return arena_.matrix(weight.data(), rows, columns);
    };
    const auto bias = [&](const char* name, int size) {
      const Array<float> values(py::object{weights[name]});
      require(values.size() == size, "the shape of a bias");
      return arena_.vectors(values.data(), 1, size, padded(size));
    };
    n.first = matrix("first.weight", inputs, width), n.first_bias = bias("first.bias", width);
    n.second = matrix("second.weight", width, width), n.second_bias = bias("second.bias", width);
    n.head = matrix("head.weight", width, outputs), n.head_bias = bias("head.bias", outputs);
    n.skip = matrix("skip.weight", inputs, n.free_steps);
    n.gap_terms = arena_.copy(gap_terms.data(), gap_terms.size());
    std::int32_t* steps = arena_.zeros<std::int32_t>(settings_.reach);
    for (int i = 0; i < settings_.reach; ++i) steps[i] = i;
    n.steps = steps;
  }

  py::tuple states(const py::object& given, int threads) const {
    const CheckedWindows windows(settings_, given);
    const py::ssize_t slots = state_slots(settings_, network_);
    Array<float> states({windows.count, slots}), summaries({windows.count, py::ssize_t{kSummaries}});
    float *state = states.mutable_data(), *summary = summaries.mutable_data();
    share_series(windows.count, threads, history_scratch_floats(settings_, network_), [&](py::ssize_t first, py::ssize_t end, float* scratch) {
      kernels_.history_states(settings_, network_, windows, first, end - first, state + first * slots, summary + first * kSummaries, scratch);
    });
    return py::make_tuple(states, summaries);
  }

 private:
  WindowSettings settings_;
  const Kernels& kernels_;
  Arena arena_;
  HistoryNetwork network_{};
};

}  // namespace

void define_history(py::module_& module) {
  module.def("window_features", &window_features, "settings"_a, "windows"_a, "steps"_a, "threads"_a, "instruction_set"_a);
  py::class_<History>(module, "History")
      .def(py::init<const py::object&, const py::object&, const std::string&>(), "shape"_a, "weights"_a, "instruction_set"_a)
      .def("states", &History::states, "windows"_a, "threads"_a);
}

}  // namespace tomrt
