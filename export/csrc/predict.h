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
  // To the network's columns, to its family's units, back to the member's, and to its level.
  const Transform *deriving, *to_shared, *to_own, *at_level;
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
  const bool is_transformed = model.deriving || model.to_shared;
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

// At most kRows rows. Each step of a conversion reads only its own column, and so works in place.
template <const Model& kModel, int kRows>
int predict_block(const double* given, int rows, double* answers) {
  constexpr const Plan& plan = *kModel.plan;
  constexpr bool kTransforms = kModel.deriving || kModel.to_shared, kDirect = outputs_are_answers(kModel);
  alignas(64) float scratch[scratch_floats(plan.width, plan.outputs, kRows)];
  double cleaned[kModel.missing_codes ? kRows * kModel.cells : 1], made[kTransforms ? kRows * plan.columns : 1];
  double undecoded[kDirect ? 1 : kRows * plan.outputs];
  double* const outputs = kDirect ? answers : undecoded;

  if (kTransforms || has_labels(kModel))
    if (const int fault = check_cells(kModel, given, rows)) return fault;
  for (int i = 0; kModel.missing_codes && i < rows * kModel.cells; ++i) {
    cleaned[i] = given[i];
    for (int code = 0; kModel.kinds[i % kModel.cells] == kNumber && code < kModel.missing_codes; ++code)
      if (given[i] == kModel.missing[code]) cleaned[i] = static_cast<double>(NAN);
  }
  Cells cells = view_of(kModel.missing_codes ? cleaned : given, kModel.cells, 1);
  const Transform *const before[] = {kModel.deriving, kModel.to_shared}, *const after[] = {kModel.to_own, kModel.at_level};
  for (const Transform* transform : before) {
    if (!transform) continue;
    transform_rows(*transform, cells, cells, rows, {made, 1, rows});
    cells = view_of(made, 1, rows);
  }
  constexpr int kWidth = kernel_width(plan.width, true, plan.decoder.count);
  if (const int faults = forward<kWidth>(plan, cells, rows, outputs, scratch))
    return faults & kInfiniteCell ? kInfiniteCell : kOverflow;
  for (const Transform* transform : after)
    if (transform) transform_rows(*transform, view_of(outputs, plan.outputs, 1), cells, rows, {outputs, plan.outputs, 1});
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
