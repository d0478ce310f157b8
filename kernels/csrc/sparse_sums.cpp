// Training's sum over variables: rows as weights on the encoder's values at a few points.
// training/models/grid.py uses it, and `TOM.forward` is its reference.
#include <algorithm>
#include <cmath>

#include "bindings.h"

namespace tomrt {
namespace {

class Interpolation {
 public:
  // Column c's points start at firsts[c]. It has counts[c] knots, or with 0 it holds the codes of
  // labels, whose points are `label_stride` apart.
  Interpolation(const Array<float>& cells, const Array<float>& knots, const Array<int>& firsts, const Array<int>& counts,
                int label_stride, int points, bool scaled_sum, float factor)
      : rows_(cells.ndim() == 2 ? cells.shape(0) : 0), points_(points) {
    const py::ssize_t columns = firsts.size();
    require(cells.ndim() == 2 && cells.shape(1) == columns && counts.size() == columns && knots.ndim() == 2 &&
                knots.shape(0) == columns && knots.shape(1) == kKnots, "the shape of this batch");
    for (py::ssize_t c = 0; c < columns; ++c) require(counts.data()[c] <= kKnots, "these knots");
    terms_.reserve(cells.size());
    for (py::ssize_t row = 0; row < rows_; ++row) {
      const std::size_t start = terms_.size();
      for (py::ssize_t c = 0; c < columns; ++c)
        if (const float x = cells.data()[row * columns + c]; x == x)
          terms_.push_back(term(x, knots.data() + c * kKnots, firsts.data()[c], counts.data()[c], label_stride));
      const float seen = terms_.size() - start, scale = factor / (scaled_sum && seen ? std::sqrt(seen) : 1);
      for (std::size_t i = start; i < terms_.size(); ++i) terms_[i].left *= scale, terms_[i].right *= scale;
      ends_.push_back(terms_.size());
    }
  }

  // [points, width] to [rows, width].
  Array<float> sums(const Array<float>& values) const {
    return product(values, points_, rows_, [](const Term& t, py::ssize_t row, py::ssize_t width, const float* in, float* out) {
      add(in + t.point * width, t.left, width, out + row * width);
      if (t.right) add(in + (t.point + 1) * width, t.right, width, out + row * width);
    });
  }

  // The same with the transpose, which is its gradient.
  Array<float> transposed(const Array<float>& values) const {
    return product(values, rows_, points_, [](const Term& t, py::ssize_t row, py::ssize_t width, const float* in, float* out) {
      add(in + row * width, t.left, width, out + t.point * width);
      if (t.right) add(in + row * width, t.right, width, out + (t.point + 1) * width);
    });
  }

 private:
  struct Term {
    int point;
    float left, right;
  };

  Term term(float x, const float* knots, int first, int count, int label_stride) const {
    int segment = 0;
    float share = 0;
    if (count > 1) {
      for (int k = 0; k < kKnots; ++k) segment += x > knots[k];
      segment = std::clamp(segment - 1, 0, count - 2);
      share = std::clamp((x - knots[segment]) / std::max(knots[segment + 1] - knots[segment], 1e-20f), 0.f, 1.f);
    }
    const double point = first + (count ? segment : double{x} * label_stride);
    require(point >= 0 && point + (count > 1) < points_, "a cell outside its points");
    return {static_cast<int>(point), 1 - share, share};
  }

  static void add(const float* __restrict from, float weight, py::ssize_t width, float* __restrict to) {
    py::ssize_t i = 0;
    for (; i + 16 <= width; i += 16)
      for (int lane = 0; lane < 16; ++lane) to[i + lane] += weight * from[i + lane];
    for (; i < width; ++i) to[i] += weight * from[i];
  }

  template <class Use>
  Array<float> product(const Array<float>& values, py::ssize_t given, py::ssize_t made, const Use& use) const {
    require(values.ndim() == 2 && values.shape(0) == given, "the shape of these values");
    const py::ssize_t width = values.shape(1);
    Array<float> found({made, width});
    float* out = found.mutable_data();
    std::fill_n(out, found.size(), 0.f);
    for (std::size_t row = 0, i = 0; row < ends_.size(); ++row)
      for (; i < ends_[row]; ++i) use(terms_[i], row, width, values.data(), out);
    return found;
  }

  py::ssize_t rows_, points_;
  std::vector<Term> terms_;
  std::vector<std::size_t> ends_;
};

}  // namespace

void define_sparse_sums(py::module_& module) {
  py::class_<Interpolation>(module, "Interpolation")
      .def(py::init<const Array<float>&, const Array<float>&, const Array<int>&, const Array<int>&, int, int, bool, float>())
      .def("sums", &Interpolation::sums)
      .def("transposed", &Interpolation::transposed);
}

}  // namespace tomrt
