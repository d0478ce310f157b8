// Owns the kernel's memory: zeroed, aligned to cache lines, and padded as the kernel wants it.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "matrix.h"

namespace tomrt {

constexpr int padded(int width) { return (width + kPanel - 1) / kPanel * kPanel; }

class Arena {
 public:
  template <class T>
  T* zeros(std::size_t count) {
    const std::size_t size = (count * sizeof(T) / kLine + 1) * kLine;
    std::unique_ptr<void, Free> block(std::aligned_alloc(kLine, size));
    if (!block) throw std::bad_alloc();
    blocks_.push_back(std::move(block));
    bytes_ += size;
    return static_cast<T*>(std::memset(blocks_.back().get(), 0, size));
  }

  // `count` vectors, padded, and then `spare` vectors of zeros.
  float* vectors(const float* from, std::size_t count, int width, std::size_t spare = 0) {
    float* to = zeros<float>((count + spare) * padded(width));
    for (std::size_t i = 0; i < count; ++i) std::copy_n(from + i * width, width, to + i * padded(width));
    return to;
  }

  Matrix matrix(const float* from, int inputs, int outputs) {
    float* panels = zeros<float>(padded(inputs) * padded(outputs));
    for (int k = 0; k < inputs; ++k)
      for (int i = 0; i < outputs; ++i)
        panels[(i / kPanel * padded(inputs) + k) * kPanel + i % kPanel] = from[k * outputs + i];
    return {panels, padded(inputs), padded(outputs)};
  }

  std::size_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kLine = 64;
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  std::vector<std::unique_ptr<void, Free>> blocks_;
  std::size_t bytes_ = 0;
};

}  // namespace tomrt
