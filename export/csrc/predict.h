// From a caller's cells to its answers, on the stack alone. predictor.py and decoding.py define it.
#pragma once

#include "forward.h"
#include "transform.h"

namespace tomrt {
namespace {

// These go on from Fault's.
constexpr int kWrongCode = 3, kNullPointer = 4;
// A cell's kind is this, or -1 for a date, or else the number of its labels.
constexpr int kNumber = 0;

struct Answer {
  enum Link { kClasses, kIdentity, kLog, kSigmoid } link;
  int size;
  bool non_negative, whole_quantiles;
  // A sigmoid's range.
  double least, span;
  // For each quantile, its distance from the prediction at an error scale of 1.
  int quantiles;
  const double* distances;
};

struct Model {
  const Plan* plan;
  int cells, answers, targets;
  const int* kinds;
  // Numbers that mean a missing cell.
  int missing_codes;
  const double* missing;
  // The transforms before the network, and any after it. transforms.py describes them.
  int transforms;
  const Transform *before, *after;
  int most_columns, passes;
  // One for each of `targets`, which is 0 if `after` gives the answers itself.
  const Answer* answer;
  double most_logarithm, most_log_scale;
};

inline double clamped(double x, double bound) { return x < -bound ? -bound : x > bound ? bound : x; }

inline void write_answers(const Model& model, const double* outputs, double* to) {
  const double* log_scale = outputs;
  for (int i = 0; i < model.targets; ++i) log_scale += model.answer[i].size;
  for (const Answer* answer = model.answer; answer < model.answer + model.targets; ++answer) {
    if (answer->link == Answer::kClasses) {
      for (int i = 0; i < answer->size; ++i) *to++ = *outputs++;
      continue;
    }
    double y = *outputs++;
    if (answer->link == Answer::kLog) y = exp(lesser(y, model.most_logarithm));
    if (answer->link == Answer::kSigmoid) y = answer->least + answer->span / (1 + exp(-clamped(y, 50)));
    *to++ = answer->non_negative && y < 0 ? 0 : y;
    const double scale = answer->quantiles ? exp(clamped(*log_scale++, model.most_log_scale)) : 0;
    for (int i = 0; i < answer->quantiles; ++i) {
      double quantile = y + answer->distances[i] * scale;
      quantile = answer->non_negative && quantile < 0 ? 0 : quantile;
      *to++ = answer->whole_quantiles ? rint(quantile) : quantile;
    }
  }
}

// The kernel finds an infinite number itself, unless a transform comes first.
inline int check_cells(const Model& model, const double* cells, int rows) {
  const bool is_transformed = model.transforms;
  for (int column = 0; column < model.cells; ++column) {
    const int kind = model.kinds[column];
    for (int row = 0; (kind > 0 || is_transformed) && row < rows; ++row) {
      const double x = cells[row * model.cells + column];
      if (fabs(x) > DBL_MAX) return kInfiniteCell;
      if (kind > 0 && x == x && !(x >= 0 && x < kind && x == static_cast<int>(x))) return kWrongCode;
    }
  }
  return kNoFault;
}

constexpr bool has_labels(const Model& model) {
  for (int column = 0; column < model.cells; ++column)
    if (model.kinds[column] > 0) return true;
  return false;
}

constexpr bool outputs_are_answers(const Model& model) {
  for (int i = 0; i < model.targets; ++i) {
    const Answer& answer = model.answer[i];
    if (answer.link > Answer::kIdentity || answer.non_negative || answer.quantiles) return false;
  }
  return true;
}

inline Cells view_of(const double* data, std::ptrdiff_t row_stride, std::ptrdiff_t column_stride) {
  constexpr std::ptrdiff_t kSize = sizeof(double);
  return {reinterpret_cast<const char*>(data), kSize * row_stride, kSize * column_stride, true};
}

// Compilers warn if a constant address is tested directly.
constexpr bool is_given(const void* address) { return address != nullptr; }

// At most kRows rows.
template <const Model& kModel, int kRows>
int predict_block(const double* given, int rows, double* answers) {
  constexpr const Plan& plan = *kModel.plan;
  constexpr bool kTransforms = kModel.transforms > 0, kDirect = outputs_are_answers(kModel);
  constexpr const Transform* kAfter = kModel.after;
  constexpr bool kHasAfter = is_given(kAfter);
  constexpr int kOutputs = kModel.passes * plan.outputs;
  alignas(64) float scratch[scratch_floats(plan.width, plan.outputs, kRows)];
  double cleaned[kModel.missing_codes ? kRows * kModel.cells : 1];
  // Each transform reads what the one before it made.
  double made[kModel.transforms > 1 ? 2 : 1][kTransforms ? kRows * kModel.most_columns : 1];
  double undecoded[kDirect ? 1 : kRows * plan.outputs];
  double raw[kHasAfter ? kRows * kOutputs : 1], of_pass[kModel.passes > 1 ? kRows * plan.outputs : 1];
  double* const outputs = kDirect ? answers : undecoded;

  if (kTransforms || has_labels(kModel))
    if (const int fault = check_cells(kModel, given, rows)) return fault;
  for (int i = 0; kModel.missing_codes && i < rows * kModel.cells; ++i) {
    cleaned[i] = given[i];
    for (int code = 0; kModel.kinds[i % kModel.cells] == kNumber && code < kModel.missing_codes; ++code)
      if (given[i] == kModel.missing[code]) cleaned[i] = static_cast<double>(NAN);
  }
  Cells cells = view_of(kModel.missing_codes ? cleaned : given, kModel.cells, 1);
  for (int i = 0; i < kModel.transforms; ++i) {
    transform_rows(kModel.before[i], cells, cells, rows, {made[i % 2], 1, rows});
    cells = view_of(made[i % 2], 1, rows);
  }
  constexpr int kWidth = kernel_width(plan.width, true, plan.decoder.count);
  for (int pass = 0; pass < kModel.passes; ++pass) {
    double* const to = kModel.passes > 1 ? of_pass : kHasAfter ? raw : outputs;
    if (const int faults = forward<kWidth>(plan, cells.from(0, pass * plan.columns), rows, to, scratch))
      return faults & kInfiniteCell ? kInfiniteCell : kOverflow;
    for (int i = 0; kModel.passes > 1 && i < rows * plan.outputs; ++i)
      raw[i / plan.outputs * kOutputs + pass * plan.outputs + i % plan.outputs] = of_pass[i];
  }
  if constexpr (kHasAfter)
    transform_rows(*kAfter, view_of(raw, kOutputs, 1), cells, rows, {outputs, kDirect ? kModel.answers : plan.outputs, 1});
  for (int row = 0; !kDirect && row < rows; ++row)
    write_answers(kModel, outputs + row * plan.outputs, answers + row * kModel.answers);
  return kNoFault;
}

template <const Model& kModel, int kRows>
int predict(const double* cells, std::size_t rows, double* answers) {
  if (rows && !(cells && answers)) return kNullPointer;
  for (; rows; cells += kRows * kModel.cells, answers += kRows * kModel.answers, rows -= kRows) {
    const int fault = predict_block<kModel, kRows>(cells, static_cast<int>(lesser<std::size_t>(rows, kRows)), answers);
    if (fault || rows <= kRows) return fault;
  }
  return kNoFault;
}

}  // namespace
}  // namespace tomrt
