// Owns the kernel's memory: zeroed, aligned to cache lines, and padded as the kernel wants it.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "matrix.h"
#include "system.h"

namespace tomrt {

constexpr int padded(int width) { return (width + kPanel - 1) / kPanel * kPanel; }

class Arena {
 public:
  template <class T>
  T* zeros(std::size_t count) {
    const std::size_t size = (count * sizeof(T) / kLine + 1) * kLine;
    if (size > room_) grow(size);
    room_ -= size;
    return static_cast<T*>(std::memset(std::exchange(next_, next_ + size), 0, size));
  }

  // `count` vectors that lie `stride` floats apart, and then `spare` vectors of zeros.
  float* vectors(const float* from, std::size_t count, int width, int stride, std::size_t spare = 0) {
    float* to = zeros<float>((count + spare) * stride);
    for (std::size_t i = 0; i < count; ++i) std::copy_n(from + i * width, width, to + i * stride);
    return to;
  }

  template <class T>
  T* copy(const T* from, std::size_t count) {
    T* to = zeros<T>(count);
    std::copy_n(from, count, to);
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
  static constexpr std::size_t kLine = 64, kHugePage = 2 << 20;

  // Tables are read all over, so large ones go on huge pages to spare the TLB.
  void grow(std::size_t size) {
    const std::size_t unit = bytes_ + size > kHugePage / 2 ? kHugePage : kLine;
    const std::size_t rounded = (size + unit - 1) / unit * unit;
    const std::align_val_t alignment{unit};
    std::unique_ptr<void, Free> block(::operator new(rounded, alignment), Free{alignment});
    if (unit == kHugePage) advise_huge_pages(block.get(), rounded);
    blocks_.push_back(std::move(block));
    next_ = static_cast<char*>(blocks_.back().get());
    room_ = rounded;
    bytes_ += rounded;
  }

  struct Free {
    std::align_val_t alignment;
    void operator()(void* block) const { ::operator delete(block, alignment); }
  };
  std::vector<std::unique_ptr<void, Free>> blocks_;
  char* next_ = nullptr;
  std::size_t room_ = 0, bytes_ = 0;
};

}  // namespace tomrt
