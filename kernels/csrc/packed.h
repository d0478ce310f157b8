// A stack of square matrices, laid out for the kernel. The tasks of one network share it.
#pragma once

#include <vector>

#include "arena.h"

namespace tomrt {

class PackedMatrices {
 public:
  PackedMatrices(const float* weights, int count, int width) : width_(width) {
    for (int i = 0; i < count; ++i)
      matrices_.push_back(arena_.matrix(weights + std::size_t{1} * i * width * width, width, width));
  }

  const Matrix* data() const { return matrices_.data(); }
  int count() const { return matrices_.size(); }
  int width() const { return width_; }

 private:
  int width_;
  Arena arena_;
  std::vector<Matrix> matrices_;
};

}  // namespace tomrt
