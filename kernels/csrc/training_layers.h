// The matrices and linear layers of which a training step's passes are made.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "pool.h"
#include "training_plan.h"

namespace tomrt {

// A matrix of zeros whose rows are padded and aligned for the kernels. One more row may be read.
class Rows {
 public:
  Rows() = default;
  Rows(int rows, int columns)
      : rows(rows), width((columns + kTrainingLanes - 1) / kTrainingLanes * kTrainingLanes),
        memory_(std::size_t{1} * (rows + 1) * width + kTrainingLanes) {
    void* start = memory_.data();
    std::size_t room = sizeof(float) * memory_.size();
    data_ = static_cast<float*>(std::align(sizeof(float) * kTrainingLanes, 1, start, room));
  }
  Rows(const float* unpadded, int rows, int columns) : Rows(rows, columns) {
    for (int row = 0; row < rows; ++row) std::copy_n(unpadded + std::ptrdiff_t{row} * columns, columns, (*this)[row]);
  }
  Rows(Rows&&) = default;
  Rows& operator=(Rows&&) = default;

  float* operator[](std::ptrdiff_t row) const { return data_ + row * width; }

  void unpad(int columns, float* out) const {
    for (int row = 0; row < rows; ++row) std::copy_n((*this)[row], columns, out + std::ptrdiff_t{row} * columns);
  }

  int rows = 0, width = 0;

 private:
  std::vector<float> memory_;
  float* data_ = nullptr;
};

// One of PyTorch's parameters, and the gradient to which a step adds.
struct Weight {
  const float* values;
  float* gradient;

  Weight from(std::ptrdiff_t offset) const { return {values + offset, gradient + offset}; }
};

// The kernels of one instruction set, and the most threads that they may use.
struct Workers {
  const TrainingKernels* kernels;
  int threads;

  // Calls work(first, end) on runs of `turn` items, with a thread for every 0.1 ms of multiply-adds.
  template <class Work>
  void share(int count, int turn, double multiply_adds, const Work& work) const {
    const int used = static_cast<int>(std::clamp<double>(multiply_adds / 3e6, 1, threads));
    share_out(count, turn, used, [&](std::ptrdiff_t first, std::ptrdiff_t end) {
      for (; first < end; first += turn) work(static_cast<int>(first), static_cast<int>(std::min(first + turn, end)));
      return 0;
    });
  }
};

// factor * (x @ weight.T + bias), as torch.nn.Linear lays it out. Each method adds to its result.
class Linear {
 public:
  Linear(const Workers& workers, Weight weight, Weight bias, int inputs, int outputs, float factor = 1)
      : workers_(workers), weight_(weight), bias_(bias), inputs_(inputs), outputs_(outputs), factor_(factor),
        by_input_(inputs, outputs), by_output_(outputs, inputs), scaled_bias_(1, outputs) {
    for (int o = 0; o < outputs; ++o) {
      scaled_bias_[0][o] = factor * bias.values[o];
      for (int i = 0; i < inputs; ++i) by_input_[i][o] = by_output_[o][i] = factor * weight.values[o * inputs + i];
    }
  }

  const float* bias() const { return scaled_bias_[0]; }

  void add_product(const float* x, int rows, float* y) const {
    workers_.kernels->add_product({x, by_output_.width, 1, by_input_[0], y, rows, inputs_, by_input_.width});
  }

  void add_input_gradient(const float* dy, int rows, float* dx) const {
    workers_.kernels->add_product({dy, by_input_.width, 1, by_output_[0], dx, rows, outputs_, by_output_.width});
  }

  Rows operator()(const Rows& x) const {
    Rows y(x.rows, outputs_);
    for (int row = 0; row < x.rows; ++row) std::copy_n(bias(), outputs_, y[row]);
    add_product(x[0], x.rows, y[0]);
    return y;
  }

  // Adds to the weight's gradient, and unless told not to, the bias's. Returns the factor's.
  float learn(const Rows& x, const Rows& dy, bool has_bias = true) const {
    const Rows of_weight(outputs_, inputs_), of_bias(1, outputs_);
    const float one = 1;
    workers_.share(outputs_, 48, 1.0 * x.rows * inputs_ * outputs_, [&](int first, int end) {
      workers_.kernels->add_product({dy[0] + first, 1, dy.width, x[0], of_weight[first], end - first, x.rows, x.width});
    });
    if (has_bias) workers_.kernels->add_product({&one, 0, 0, dy[0], of_bias[0], 1, dy.rows, dy.width});
    float of_factor = 0;
    for (int o = 0; o < outputs_; ++o) {
      of_factor += of_bias[0][o] * bias_.values[o];
      bias_.gradient[o] += factor_ * of_bias[0][o];
      for (int i = 0; i < inputs_; ++i) {
        of_factor += of_weight[o][i] * weight_.values[o * inputs_ + i];
        weight_.gradient[o * inputs_ + i] += factor_ * of_weight[o][i];
      }
    }
    return of_factor;
  }

 private:
  Workers workers_;
  Weight weight_, bias_;
  int inputs_, outputs_;
  float factor_;
  Rows by_input_, by_output_, scaled_bias_;
};

}  // namespace tomrt
