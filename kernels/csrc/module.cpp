// The Python module. Every shape is checked here, so that the kernel can trust its pointers.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "bindings.h"
#include "dispatch.h"
#include "engine.h"

namespace tomrt {
namespace {

constexpr py::ssize_t kAny = -1, kMaxCount = 1 << 20;

std::shared_ptr<PackedMatrices> pack_matrices(const Array<float>& weights) {
  require(weights.ndim() == 3 && weights.shape(0) <= kMaxCount && weights.shape(1) <= kMaxWidth &&
              weights.shape(1) == weights.shape(2),
          "the shape of these matrices");
  return std::make_shared<PackedMatrices>(weights.data(), weights.shape(0), weights.shape(1));
}

// Reads a Python `Folded`, and keeps its arrays alive. `pack` is None, or gives shared matrices.
class CheckedTask {
 public:
  explicit CheckedTask(const py::object& task, py::object pack = py::none()) : pack_(std::move(pack)) {
    Folded& t = folded;
    t.linear = take<float>(task, "linear", {kAny, kAny});
    t.outputs = held_.back().shape(0);
    t.width = held_.back().shape(1);
    require(t.width >= 1 && t.width <= kMaxWidth, "this width");
    t.column_sizes = take<int32_t>(task, "column_sizes", {kAny});
    t.columns = held_.back().shape(0);
    t.target_sizes = take<int32_t>(task, "target_sizes", {kAny});
    t.targets = held_.back().shape(0);
    t.column_scaling = take<double>(task, "column_scaling", {4, t.columns});
    t.target_scaling = take<double>(task, "target_scaling", {2, t.targets});

    py::ssize_t numbers = 0, categories = 0, outputs = 0;
    for (int i = 0; i < t.columns; ++i) {
      const int size = t.column_sizes[i];
      require(size >= 0, "a negative size");
      const bool ranged = -1e6 <= t.low(i) && t.low(i) <= t.high(i) && t.high(i) <= 1e6;
      require(size || (ranged && std::isfinite(t.centre(i)) && std::isnormal(t.scale(i)) && t.scale(i) > 0), "this scaling");
      numbers += size == 0;
      categories += size;
    }
    for (int i = 0; i < t.targets; ++i) {
      require(t.target_sizes[i] >= 0, "a negative size");
      outputs += std::max(t.target_sizes[i], 1);
    }
    require(outputs == t.outputs && outputs > 0, "targets that do not match the outputs");

    t.scaled_sum = task.attr("scaled_sum").cast<bool>();
    t.slope = take<float>(task, "slope", {numbers, t.width});
    t.intercept = take<float>(task, "intercept", {numbers, t.width});
    t.categories = take<float>(task, "categories", {categories, t.width});
    t.offset = take<float>(task, "offset", {t.width});
    t.encoder = take_blocks(task.attr("encoder"), numbers);
    t.core = take_blocks(task.attr("core"), 1);
    t.decoder = take_blocks(task.attr("decoder"), outputs);
    t.rectified = take<float>(task, "rectified", {outputs, t.width});
    t.bias = take<float>(task, "bias", {outputs});
    if (task.attr("knots").is_none()) return;
    t.knots = take<float>(task, "knots", {numbers, kKnots});
    for (py::ssize_t i = 0; i < numbers * kKnots; ++i)
      require(std::abs(t.knots[i]) <= 1e6 && (i % kKnots == 0 || t.knots[i - 1] <= t.knots[i]), "these knots");
    if (!task.attr("knot_offsets").is_none()) t.knot_offsets = take<float>(task, "knot_offsets", {numbers, kKnots, t.width});
  }

  Folded folded{};

 private:
  template <class T>
  const T* take(const py::object& owner, const char* name, std::vector<py::ssize_t> shape) {
    const Array<T> array(owner.attr(name));
    bool fits = array.ndim() == static_cast<py::ssize_t>(shape.size());
    for (py::ssize_t axis = 0; fits && axis < array.ndim(); ++axis)
      fits = array.shape(axis) <= kMaxCount && (shape[axis] == kAny || shape[axis] == array.shape(axis));
    require(fits, (std::string("the shape of ") + name).c_str());
    held_.push_back(array);
    return array.data();
  }

  FoldedBlocks take_blocks(const py::object& blocks, py::ssize_t variables) {
    const float* weight = take<float>(blocks, "weight", {kAny, folded.width, folded.width});
    const int count = held_.back().shape(0);
    FoldedBlocks found{count, static_cast<int>(variables), weight,
                       take<float>(blocks, "gain", {count, variables, folded.width}),
                       take<float>(blocks, "shift", {count, variables, folded.width})};
    if (pack_.is_none()) return found;
    found.packed = pack_(blocks.attr("weight")).cast<std::shared_ptr<PackedMatrices>>();
    require(found.packed && found.packed->count() == count && found.packed->width() == folded.width,
            "these packed matrices");
    return found;
  }

  py::object pack_;
  std::vector<py::array> held_;
};

std::unique_ptr<Engine> compile(const py::object& task, std::size_t table_bytes, int threads,
                                const std::string& instruction_set, const py::object& pack) {
  require(threads >= 1, "fewer than one thread");
  const CheckedTask checked(task, pack);
  const py::gil_scoped_release unlocked;
  return std::make_unique<Engine>(checked.folded, table_bytes, threads, instruction_set);
}

py::object predictions(const Engine& engine, PyObject* const* arguments) {
  const CellArray cells(arguments[0]);
  require(cells.columns == engine.columns(), "the shape of the cells");
  const NewMatrix out(cells.rows, engine.outputs());
  raise_faults(without_gil(cells.rows, [&] { return engine.predictions(cells, cells.rows, out.data); }));
  return out.array;
}

py::array walk(const Engine& engine, const Array<double>& ends, const Array<int32_t>& turns) {
  const py::ssize_t columns = engine.columns();
  require(ends.ndim() == 3 && ends.shape(1) == 2 && ends.shape(2) == columns, "the shape of the ends");
  require(turns.ndim() == 2 && turns.size() && turns.shape(0) <= kMaxCount && turns.shape(1) == columns,
          "the shape of the turns");
  const py::ssize_t steps = *std::max_element(turns.data(), turns.data() + turns.size());
  for (const int32_t* row = turns.data(); row < turns.data() + turns.size(); row += columns)
    require(*std::min_element(row, row + columns) == 0 && steps < columns, "these turns");
  py::array_t<double> out({ends.shape(0), steps, py::ssize_t{2}, py::ssize_t{engine.outputs()}});
  double* data = out.mutable_data();
  raise_faults(without_gil(2 * ends.shape(0), [&] {
    return engine.walk(ends.data(), ends.shape(0), turns.data(), turns.shape(0), steps, data);
  }));
  return std::move(out);
}

py::object tabulate(const py::object& task, std::size_t table_bytes) {
  const CheckedTask checked(task);
  const Folded& folded = checked.folded;
  Tabulator tabulator(folded, table_bytes);
  py::list tables;
  for (int column = 0; column < folded.columns; ++column) {
    if (folded.column_sizes[column]) continue;
    const auto table = tabulator(column, tables.size());
    if (!table) return py::none();
    const py::ssize_t knots = table->knots.size(), width = folded.width;
    tables.append(py::make_tuple(Array<float>(knots, table->knots.data()),
                                 Array<float>({knots, width}, table->values.data())));
  }
  return std::move(tables);
}

double fma_peak(const std::string& instruction_set) {
  const Kernels& kernel = kernels_for(instruction_set);
  const auto start = std::chrono::steady_clock::now();
  const double done = kernel.burn(2'000'000);
  return 2 * done / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Array<float> relu_matmul(const Array<float>& in, const Array<float>& weight,
                         const std::string& instruction_set, int repeats) {
  require(in.ndim() == 2 && weight.ndim() == 2 && in.shape(1) == weight.shape(0) &&
              in.shape(0) <= kMaxCount && in.shape(1) <= kMaxWidth && weight.shape(1) <= kMaxWidth,
          "these shapes");
  const Kernels& kernel = kernels_for(instruction_set);
  const int rows = in.shape(0), outputs = weight.shape(1);
  Arena arena;
  const Matrix matrix = arena.matrix(weight.data(), weight.shape(0), outputs);
  const float* states = arena.vectors(in.data(), rows, in.shape(1), matrix.inputs);
  float* product = arena.zeros<float>(std::size_t{1} * rows * matrix.outputs);
  float* scratch = arena.zeros<float>(2 * kMatmulRows * matrix.inputs);
  for (; repeats > 0; --repeats)
    for (int row = 0; row < rows; row += kMatmulRows)
      kernel.relu_matmul(states + row * matrix.inputs, std::min(kMatmulRows, rows - row), matrix,
                         product + row * matrix.outputs, scratch);
  const py::ssize_t item = sizeof(float);
  return py::array_t<float>({rows, outputs}, {matrix.outputs * item, item}, product);
}

}  // namespace
}  // namespace tomrt

PYBIND11_MODULE(_native, module) {
  using namespace tomrt;
  py::class_<PackedMatrices, std::shared_ptr<PackedMatrices>>(module, "PackedMatrices")
      .def(py::init(&pack_matrices), "weights"_a);
  py::class_<Engine>(module, "Engine")
      .def(py::init(&compile), "task"_a, "table_bytes"_a, "threads"_a, "instruction_set"_a,
           "pack"_a = py::none())
      .def_property_readonly("nbytes", &Engine::bytes)
      .def_property_readonly("direct_columns", &Engine::direct_columns)
      .def_property_readonly("predictions", &direct_method<Engine, 1, &predictions>)
      .def("plan_arrays", [](const Engine& engine) { return plan_arrays(engine.plan()); })
      .def("walk", &walk);
  define_array_passes(module);
  define_history(module);
  define_training(module);
  module.def("instruction_sets", &instruction_sets, "Those that this CPU runs, fastest first.");
  module.def("tabulate", &tabulate, "task"_a, "table_bytes"_a,
             "Each numeric column's breakpoints and values under the true encoder, or None if they pass the budget.");
  module.def("most_ramps", &most_ramps, "width"_a, "The most segments of a column that needs no search.");
  module.def("scratch_floats", &scratch_floats);
  module.def("fma_peak", &fma_peak, "One core's floating-point operations per second.");
  module.def("relu_matmul", &relu_matmul, "rows"_a, "weight"_a, "instruction_set"_a, "repeats"_a = 1);
}
