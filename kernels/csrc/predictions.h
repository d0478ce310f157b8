// From the network's outputs to probabilities and numbers, in float64.
//
// A vector of rows and a lone row take the same steps, so their predictions are bit-identical.
#pragma once

#include "lanes.h"
#include "plan.h"

namespace tomrt {
namespace {

// Of kLanes rows, with `y` as [outputs][kLanes]. It is written over.
inline int predict_rows(const Plan& plan, float* y, double* predictions) {
  const int outputs = plan.outputs;
  Vector unsound = splat(0);  // Zero times anything but a finite number is NaN.
  for (int i = 0; i < outputs; ++i) unsound = fma(load(y + i * kLanes), splat(0), unsound);
  Doubles overflow = widen(unsound);
  const auto write = [&](Doubles column) {
    double lanes[kLanes];
    store(lanes, column);
    TOMRT_UNROLL
    for (int row = 0; row < kLanes; ++row) predictions[row * outputs] = lanes[row];
    ++predictions, y += kLanes;
  };
  for (const Target* target = plan.target; target < plan.target + plan.targets; ++target) {
    const int classes = target->classes;
    if (!classes) {
      const Doubles number = widen(load(y)) * splat_doubles(target->scale) + splat_doubles(target->centre);
      overflow = overflow + (number - number);
      write(number);
      continue;
    }
    Vector top = load(y);
    for (int i = 1; i < classes; ++i) top = at_least(load(y + i * kLanes), top);
    Doubles total = splat_doubles(0);
    for (int i = 0; i < classes; ++i) {
      const Vector power = exponential(load(y + i * kLanes) - top);
      store(y + i * kLanes, power);
      total = total + widen(power);
    }
    const Doubles inverse = splat_doubles(1) / total;
    for (int i = 0; i < classes; ++i) write(widen(load(y)) * inverse);
  }
  return lanes_above(splat(1), observed(narrow(overflow))) ? kOverflow : kNoFault;
}

// Of one row. A vector may be read past the end of `y`.
inline int predict_row(const Plan& plan, const float* y, double* predictions) {
  double overflow = 0;
  for (int i = 0; i < plan.outputs; ++i) overflow += static_cast<double>(y[i] - y[i]);
  for (const Target* target = plan.target; target < plan.target + plan.targets; ++target) {
    const int classes = target->classes;
    if (!classes) {
      const double number = static_cast<double>(*y++) * target->scale + target->centre;
      overflow += number - number;
      *predictions++ = number;
      continue;
    }
    float top = y[0];
    for (int i = 1; i < classes; ++i) top = y[i] > top ? y[i] : top;
    double total = 0;
    for (int first = 0; first < classes; first += kLanes) {
      float powers[kLanes];
      store(powers, exponential(at_most(load(y + first) - splat(top), splat(0))));
      for (int i = 0; i < lesser(kLanes, classes - first); ++i) total += predictions[first + i] = powers[i];
    }
    const double inverse = 1 / total;
    for (int i = 0; i < classes; ++i) predictions[i] *= inverse;
    y += classes, predictions += classes;
  }
  return overflow == 0 ? kNoFault : kOverflow;
}

}  // namespace
}  // namespace tomrt
