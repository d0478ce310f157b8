// Compiles a variable's encoder to an exact table.
//
// The encoder is a ReLU network of one number, so it is piecewise linear. Its values at its
// breakpoints, found layer by layer in float64, describe it completely.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "folded.h"

namespace tomrt {

constexpr std::size_t kMaxKnots = 16384;

struct Table {
  std::vector<float> knots;   // At least two, strictly rising, covering low..high.
  std::vector<float> values;  // [knots][width]
};

// Makes tables for one task's columns until a budget of bytes is spent.
class Tabulator {
 public:
  Tabulator(const Folded& task, std::size_t budget);
  // Nothing if this table does not fit, or an earlier one did not.
  std::optional<Table> operator()(int column, int number);

 private:
  bool apply_block(int block, int number, std::size_t most_knots);
  void rectified_product(int block, const double* signs, const double* values, double* out);

  const Folded& task_;
  std::size_t budget_;
  std::vector<double> weights_, knots_, states_, next_knots_, next_states_;
};

}  // namespace tomrt
