// The passes over whole arrays that stand before and after any backend, on the kernel's threads.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "bindings.h"
#include "pool.h"
#include "transform.h"

namespace tomrt {
namespace {

constexpr std::ptrdiff_t kCellsPerTurn = 1 << 16;

template <class Work>
int share_rows(std::ptrdiff_t rows, std::ptrdiff_t columns, int threads, const Work& work) {
  require(threads >= 1, "fewer than one thread");
  const std::ptrdiff_t turn = std::max<std::ptrdiff_t>(kCellsPerTurn / std::max<std::ptrdiff_t>(columns, 1), kTransformRows);
  return without_gil(rows, [&] { return share_out(rows, turn, std::clamp<std::ptrdiff_t>(rows / turn, 1, threads), work); });
}

using InstructionTuple = std::tuple<int, int, int, int, int, double>;
using KeysTuple = std::tuple<std::vector<int>, std::vector<std::int64_t>, Array<std::int64_t>, Array<std::int32_t>>;
constexpr int kLastColumn = -2;

class CheckedTransform {
 public:
  CheckedTransform(const std::vector<InstructionTuple>& code, int registers, const Array<double>& entries, const py::array& table,
                   int member, KeysTuple keys, int threads)
      : entries_(entries), keys_(std::move(keys)), threads_(threads) {
    const bool is_float = table.dtype().is(py::dtype::of<float>());
    table_ = is_float ? py::array(Array<float>(table)) : py::array(Array<double>(table));
    require(table_.ndim() == 2 && table_.shape(0) >= 1 && table_.size() < INT32_MAX, "the shape of this table");
    const int slots = table_.shape(1), members = table_.shape(0) - 1;
    require(registers >= 1 && registers <= kRegisterDoubles, "so many registers");
    for (const InstructionTuple& given : code) {
      using I = Instruction;
      const I step = code_.emplace_back(std::apply([](auto... parts) { return I{parts...}; }, given));
      require(step.op >= 0 && step.op <= I::kCount && std::min(step.result, step.index) >= 0 &&
                  std::max({step.result, step.first, step.second}) < registers && (step.first >= 0 || step.op < I::kLookup) &&
                  step.result != step.first && step.result != step.second && (step.op != I::kSlot || step.index < slots) &&
                  (step.op != I::kLookup || (step.number >= 1 && step.index + step.number <= entries_.size())) &&
                  (step.op != I::kCount || step.index < kMostCounted) && (step.op != I::kStore || step.index == columns_++),
              "these formulas");
      if (step.op == I::kValue) last_source_ = std::max(last_source_, step.index);
      if (step.op == I::kCell) last_cell_ = std::max(last_cell_, step.index);
    }
    const auto& [columns, strides, sorted, owners] = keys_;
    require(columns.size() == strides.size() && sorted.size() == owners.size() && (columns.empty() || sorted.size()) &&
                std::all_of(columns.begin(), columns.end(), [](int column) { return column >= 0; }) &&
                std::all_of(owners.data(), owners.data() + owners.size(), [&](int m) { return m >= 0 && m < members; }),
            "these keys");
    for (const int column : columns) last_cell_ = std::max(last_cell_, column);
    last_cell_ = std::max(last_cell_, member);
    transform_ = {static_cast<int>(code_.size()), registers, members, slots, code_.data(), entries_.data(),
                  is_float ? nullptr : static_cast<const double*>(table_.data()),
                  is_float ? static_cast<const float*>(table_.data()) : nullptr, member,
                  {static_cast<int>(columns.size()), static_cast<int>(sorted.size()), columns.data(), strides.data(), sorted.data(), owners.data()}};
  }

  // The result lies as the values do, by row or by column.
  template <bool kCounts>
  static py::object apply(const CheckedTransform& self, PyObject* const* arguments) {
    const CellArray values(arguments[0]), cells(arguments[1]);
    require(values.columns > self.last_source_ && cells.rows == values.rows && cells.columns > self.last_cell_,
            "the shape of the cells");
    Transform transform = self.transform_;
    if (transform.member == kLastColumn) transform.member = cells.columns - 1;
    const std::ptrdiff_t rows = values.rows, columns = self.columns_;
    const bool by_column = values.is_by_column();
    const NewMatrix made(rows, columns, by_column);
    const std::ptrdiff_t row_stride = by_column ? 1 : columns, column_stride = by_column ? rows : 1;
    std::atomic<std::ptrdiff_t> unknown{0}, counted[kMostCounted] = {};
    share_rows(rows, columns, self.threads_, [&](std::ptrdiff_t row, std::ptrdiff_t end) {
      for (; row < end; row += kTransformRows) {
        const Tally tally = transform_rows(transform, values.from(row), cells.from(row), std::min<std::ptrdiff_t>(kTransformRows, end - row),
                                           {made.data + row * row_stride, row_stride, column_stride});
        if (tally.unknown) unknown += tally.unknown;
        for (int i = 0; i < kMostCounted; ++i)
          if (tally.counted[i]) counted[i] += tally.counted[i];
      }
      return 0;
    });
    if constexpr (kCounts) return py::make_tuple(made.array, unknown.load(), counted[0].load(), counted[1].load(), counted[2].load());
    return made.array;
  }

 private:
  std::vector<Instruction> code_;
  Array<double> entries_;
  py::array table_;
  KeysTuple keys_;
  Transform transform_;
  int threads_, columns_ = 0, last_source_ = -1, last_cell_ = 0;
};

constexpr int kHasInfinity = 1, kHasNaN = 2;

template <class T>
int copy_run(const char* from, std::ptrdiff_t stride, std::ptrdiff_t count, T* __restrict to) {
  if (stride == sizeof(T))
    memcpy(to, from, count * sizeof(T));
  else
    for (std::ptrdiff_t i = 0; i < count; ++i) memcpy(to + i, from + i * stride, sizeof(T));
  T infinite = 0, missing = 0;
  for (std::ptrdiff_t i = 0; i < count; ++i) infinite = std::abs(to[i]) == INFINITY ? 1 : infinite;
  for (std::ptrdiff_t i = 0; i < count; ++i) missing = to[i] != to[i] ? 1 : missing;
  return (infinite ? kHasInfinity : 0) | (missing ? kHasNaN : 0);
}

template <class T>
int copy_rows(const CellArray& from, const CellArray& to, std::ptrdiff_t first, std::ptrdiff_t end) {
  const auto place = [&](std::ptrdiff_t row, std::ptrdiff_t column) {
    return reinterpret_cast<T*>(const_cast<char*>(to.from(row, column).data));
  };
  int found = 0;
  if (to.is_by_column()) {
    for (std::ptrdiff_t column = 0; column < from.columns; ++column)
      found |= copy_run(from.from(first, column).data, from.row_stride, end - first, place(first, column));
    return found;
  }
  // Runs are short enough to be checked while they are in the cache.
  const bool is_one_run = from.row_stride == from.columns * from.column_stride;
  const std::ptrdiff_t rows = is_one_run ? 2'048 / from.columns + 1 : 1;
  for (std::ptrdiff_t row = first; row < end; row += rows)
    found |= copy_run(from.from(row).data, from.column_stride, std::min(rows, end - row) * from.columns, place(row, 0));
  return found;
}

std::pair<bool, bool> copy_checked(const py::array& source, const py::array& destination, int threads) {
  const CellArray from(source), to(destination);
  const bool is_whole = destination.flags() & (py::array::c_style | py::array::f_style);
  require(from.rows == to.rows && from.columns == to.columns && from.columns && from.is_double == to.is_double &&
              is_whole && destination.writeable(), "to copy into this array");
  const int found = share_rows(from.rows, from.columns, threads, [&](std::ptrdiff_t first, std::ptrdiff_t end) {
    return (from.is_double ? copy_rows<double> : copy_rows<float>)(from, to, first, end);
  });
  return {found & kHasInfinity, found & kHasNaN};
}

// NumPy's argmax pays for a call on each row.
py::array_t<py::ssize_t> most_likely(const py::array_t<double>& probabilities) {
  const auto p = probabilities.unchecked<2>();
  const py::ssize_t rows = p.shape(0), classes = p.shape(1);
  require(classes > 0, "a target with no class");
  py::array_t<py::ssize_t> codes(rows);
  py::ssize_t* out = codes.mutable_data();
  without_gil(rows, [&] {
    for (py::ssize_t row = 0; row < rows; ++row) {
      py::ssize_t best = 0;
      double top = p(row, 0);
      for (py::ssize_t i = 1; i < classes; ++i) {
        best += (i - best) * (p(row, i) > top);
        top = std::max(top, p(row, i));
      }
      out[row] = best;
    }
  });
  return codes;
}

}  // namespace

void define_array_passes(py::module_& module) {
  py::class_<CheckedTransform>(module, "Transform")
      .def(py::init<const std::vector<InstructionTuple>&, int, const Array<double>&, const py::array&, int, KeysTuple, int>(),
           "code"_a, "registers"_a, "entries"_a, "table"_a, "member"_a, "keys"_a, "threads"_a)
      .def_property_readonly("apply", &direct_method<CheckedTransform, 2, &CheckedTransform::apply<false>>)
      .def_property_readonly("counted", &direct_method<CheckedTransform, 2, &CheckedTransform::apply<true>>);
  module.def("copy_checked", &copy_checked, "source"_a, "destination"_a, "threads"_a,
             "Copies, and says whether it met infinity and whether it met NaN.");
  module.def("most_likely", &most_likely, "probabilities"_a, "Each row's argmax.");
}

}  // namespace tomrt
