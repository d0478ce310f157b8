// What the vector kernels of a training step read. Every matrix is padded to kTrainingLanes floats.
#pragma once

#include <cstddef>

#include "plan.h"

namespace tomrt {

constexpr int kTrainingLanes = 16;

// out[rows][width] += a @ b[depth][width]. a[row][k] lies at row * row_stride + k * depth_stride.
struct Product {
  const float* a;
  std::ptrdiff_t row_stride, depth_stride;
  const float* b;
  float* out;
  int rows, depth, width;
};

// One cell's encoding is left * values[point] + right * values[point + 1].
struct Term {
  int point;
  float left, right;
};

// A column's points start at `first`. It has `knots`, or else it holds the codes of `labels` labels.
struct PointColumn {
  int first, labels;
  Knots knots;
  float low, high;
};

struct TrainingKernels {
  void (*add_product)(const Product&);
  // out[row] += states[row] . vector
  void (*add_dots)(const float* states, int rows, int width, const float* vector, float* out);
  // A row's terms, which are multiplied by `factor`, or by that over the root of their number.
  void (*place_row)(const PointColumn*, int columns, const float* cells, bool scaled_sum, float factor, Term*);
  // From values[point][width] to sums[row][width], and from the sums' gradient back.
  void (*sum_terms)(const Term*, int rows, int columns, const float* values, int width, float* sums);
  void (*spread_terms)(const Term*, int rows, int columns, const float* gradient, int width, float* values);
  // active = relu(h) * kept, where `kept` is dropout's mask or null. Then h gains any `bias`.
  void (*rectify_rows)(float* h, const float* kept, const float* bias, int rows, int width, float* active);
  // out = through + (gradient + penalty) * kept where a unit is active, and `through` elsewhere.
  void (*through_relu)(const float* through, const float* gradient, float penalty, const float* active,
                       const float* kept, int count, float* out);
};

}  // namespace tomrt
