// The training step as Python sees it. It checks every shape and index. training/models/fused_step.py uses it.
#include <numeric>

#include "bindings.h"
#include "dispatch.h"
#include "engine.h"
#include "training_step.h"

namespace tomrt {
namespace {

Rows rows_of(const Array<float>& given, py::ssize_t rows, int width) {
  require(given.ndim() == 2 && given.shape(0) == rows && given.shape(1) == width && given.size() < INT32_MAX / 32, "the shape of these rows");
  return {given.data(), static_cast<int>(rows), width};
}

Array<float> array_of(const Rows& rows, int width) {
  Array<float> found({rows.rows, width});
  rows.unpad(width, found.mutable_data());
  return found;
}

std::vector<int> indices_below(const Array<int>& given, py::ssize_t end) {
  require(std::all_of(given.data(), given.data() + given.size(), [&](int i) { return i >= 0 && i < end; }), "these indices");
  return {given.data(), given.data() + given.size()};
}

// Column c's points start at firsts[c]. It has counts[c] knots, or else the codes of labels[c] labels.
Interpolation interpolation(const Array<float>& cells, const Array<float>& knots, const Array<int>& firsts, const Array<int>& counts,
                            const Array<int>& labels, int points, bool scaled_sum, float factor, const std::string& instruction_set) {
  const py::ssize_t count = firsts.size();
  require(cells.ndim() == 2 && cells.shape(1) == count && counts.size() == count && labels.size() == count && knots.ndim() == 2 &&
              knots.shape(0) == count && knots.shape(1) == kKnots && cells.size() < INT32_MAX, "the shape of this batch");
  std::vector<PointColumn> columns(count);
  for (py::ssize_t c = 0; c < count; ++c) {
    const int first = firsts.data()[c], own = labels.data()[c], size = own ? own : counts.data()[c];
    require(first >= 0 && size >= 1 && size <= points - first && (own || size <= kKnots), "a column outside its points");
    const float* x = knots.data() + c * kKnots;
    columns[c] = own ? PointColumn{first, own, {}, 0, own - 1.0f} : PointColumn{first, 0, knots_for(x, size), x[0], x[size - 1]};
  }
  Interpolation found{static_cast<int>(cells.shape(0)), static_cast<int>(count), points, std::vector<Term>(cells.size())};
  const auto place_row = kernels_for(instruction_set).training->place_row;
  for (py::ssize_t at = 0; at < cells.size(); at += count)
    place_row(columns.data(), found.columns, cells.data() + at, scaled_sum, factor, found.terms.data() + at);
  return found;
}

// A model's parameters and their gradients, by PyTorch's names. It reads and writes them in place.
struct BoundTom : TomWeights {
  BoundTom(py::dict arrays, int encoder_blocks, int core_blocks, int decoder_blocks, int threads, const std::string& instruction_set)
      : workers{kernels_for(instruction_set).training, std::max(threads, 1)}, arrays_(std::move(arrays)) {
    const py::array z = pair_of("embeddings").first;
    require(z.ndim() == 2, "these embeddings");
    variables = static_cast<int>(z.shape(0)), embedding_size = static_cast<int>(z.shape(1));
    width = static_cast<int>(pair_of("encoder.input.bias").first.size());
    embeddings = weight("embeddings", z.size());
    if (arrays_.contains("knot_offsets")) {
      const py::ssize_t size = kKnots * width, rows = pair_of("knot_offsets").first.size() / size;
      knot_offsets = weight("knot_offsets", rows * size);
      offset_rows = indices_below(pair_of("offset_rows").first, rows);
      require(offset_rows.size() == std::size_t{1} * variables, "these offsets");
    }
    input = layer("encoder.input", 1, width), output = layer("decoder.output", width, 1);
    encoder_film = film("encoder"), decoder_film = film("decoder");
    encoder = blocks("encoder", encoder_blocks), core = blocks("core", core_blocks), decoder = blocks("decoder", decoder_blocks);
  }

  Workers workers;

 private:
  std::pair<py::array, py::array> pair_of(const std::string& name) const {
    return arrays_[name.c_str()].cast<std::pair<py::array, py::array>>();
  }

  Weight weight(const std::string& name, py::ssize_t size) const {
    auto [values, gradient] = pair_of(name);
    for (const py::array& each : {values, gradient})
      require(py::isinstance<py::array_t<float, py::array::c_style>>(each) && each.size() == size, "the shape of a weight");
    return {static_cast<const float*>(values.data()), static_cast<float*>(gradient.mutable_data())};
  }

  LayerWeights layer(const std::string& name, int inputs, int outputs) const {
    return {weight(name + ".weight", inputs * outputs), weight(name + ".bias", outputs)};
  }

  LayerWeights film(const std::string& owner) const { return layer(owner + ".film", embedding_size, 2 * width); }

  std::vector<BlockWeights> blocks(const std::string& part, int count) const {
    std::vector<BlockWeights> found;
    for (int index = 0; index < count; ++index) {
      const std::string name = part + ".blocks." + std::to_string(index);
      found.push_back({layer(name + ".linear", width, width), part == "core" ? LayerWeights{} : film(name), weight(name + ".alpha", 1)});
    }
    return found;
  }

  py::dict arrays_;
};

struct BoundEncoder {
  BoundEncoder(const BoundTom& tom, const Array<int>& variables, const Array<int>& counts, const Array<float>& x, const py::tuple& given)
      : width(tom.width) {
    const auto tables = given.cast<std::vector<const Interpolation*>>();
    py::ssize_t points = 0;
    for (const Interpolation* table : tables) require(table, "None"), points += table->points;
    const std::vector<int> each = indices_below(counts, kKnots + 1);
    require(counts.size() == variables.size() && std::accumulate(each.begin(), each.end(), py::ssize_t{0}) == points &&
                x.size() == points && points < INT32_MAX / kMaxWidth, "these points");
    pass.emplace(tom.workers, tom, indices_below(variables, tom.variables), each, std::vector<float>(x.data(), x.data() + points), tables);
  }

  int width;
  std::optional<EncoderPass> pass;
};

struct BoundCore {
  BoundCore(const BoundTom& tom, const Array<float>& sums, const std::vector<Array<float>>& kept, float penalty) : tom(tom) {
    require(sums.ndim() == 2 && (kept.empty() || kept.size() == tom.core.size() + 1), "these rows and masks");
    std::vector<Rows> masks;
    for (const Array<float>& mask : kept) masks.push_back(rows_of(mask, sums.shape(0), tom.width));
    pass.emplace(tom.workers, tom, rows_of(sums, sums.shape(0), tom.width), std::move(masks), penalty);
  }

  Rows like_states(const Array<float>& given) const { return rows_of(given, pass->states.rows, tom.width); }

  const BoundTom& tom;
  std::optional<CorePass> pass;
};

struct BoundDecoder {
  BoundDecoder(BoundCore& core, const Array<int>& variables, const std::vector<int>& counts) : core(core), outputs(variables.size()) {
    py::ssize_t total = 0;
    for (const int count : counts) require(count >= 0, "these outputs"), total += count;
    require(!counts.empty() && total == outputs && core.pass->states.rows % counts.size() == 0 && core.tom.decoder.size() <= 1, "these outputs");
    rows = core.pass->states.rows / counts.size();
    pass.emplace(core.tom.workers, core.tom, indices_below(variables, core.tom.variables), counts);
  }

  Array<float> forward() const {
    Array<float> y({outputs, rows});
    pass->forward(*core.pass, y.mutable_data());
    return y;
  }

  Array<float> backward(const Array<float>& of_y) {
    require(of_y.ndim() == 2 && of_y.shape(0) == outputs && of_y.shape(1) == rows, "the shape of this gradient");
    return array_of(pass->backward(*core.pass, of_y.data()), core.tom.width);
  }

  BoundCore& core;
  py::ssize_t outputs, rows;
  std::optional<DecoderPass> pass;
};

}  // namespace

void define_training(py::module_& module) {
  py::class_<Interpolation>(module, "Interpolation").def(py::init(&interpolation));
  py::class_<BoundTom>(module, "TomWeights").def(py::init<py::dict, int, int, int, int, const std::string&>());
  py::class_<BoundEncoder>(module, "EncoderPass")
      .def(py::init<const BoundTom&, const Array<int>&, const Array<int>&, const Array<float>&, const py::tuple&>(),
           py::keep_alive<1, 2>(), py::keep_alive<1, 6>())
      .def("sums", [](const BoundEncoder& self) { return array_of(self.pass->sums, self.width); })
      .def("backward", [](BoundEncoder& self, const Array<float>& of_sums) {
        self.pass->backward(rows_of(of_sums, self.pass->sums.rows, self.width));
      });
  py::class_<BoundCore>(module, "CorePass")
      .def(py::init<const BoundTom&, const Array<float>&, const std::vector<Array<float>>&, float>(), py::keep_alive<1, 2>())
      .def("states", [](const BoundCore& self) { return array_of(self.pass->states, self.tom.width); })
      .def("rectified", [](const BoundCore& self) { return array_of(self.pass->rectified(), self.tom.width); })
      .def("backward", [](BoundCore& self, const Array<float>& of_states, const Array<float>& of_rectified) {
        return array_of(self.pass->backward(self.like_states(of_states), self.like_states(of_rectified)), self.tom.width);
      });
  py::class_<BoundDecoder>(module, "DecoderPass")
      .def(py::init<BoundCore&, const Array<int>&, const std::vector<int>&>(), py::keep_alive<1, 2>())
      .def("outputs", &BoundDecoder::forward)
      .def("backward", &BoundDecoder::backward);
}

}  // namespace tomrt
