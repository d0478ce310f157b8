// Reads whole tables into cells where they lie, through NumPy's and Arrow's C interfaces.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "arrow.h"
#include "pool.h"
#include "typed_columns.h"

namespace py = pybind11;
using namespace py::literals;

namespace tomrt {
namespace {

constexpr std::int64_t kCellsPerTurn = 1 << 16;

template <class T>
struct Owned : T {
  Owned() : T{} {}
  Owned(const Owned&) = delete;
  ~Owned() {
    if (this->release) this->release(this);
  }
};

bool is_extension(const ArrowSchema& schema) {
  auto read = [at = schema.metadata](bool with_text) mutable {
    std::int32_t size;
    std::memcpy(&size, at, sizeof size);
    const std::string_view text(at + sizeof size, size);
    at += sizeof size + (with_text ? size : 0);
    return text;
  };
  for (std::size_t pairs = schema.metadata ? read(false).size() : 0; pairs--; read(true))
    if (read(true) == "ARROW:extension:name") return true;
  return false;
}

// A table's columns, which it keeps alive. One of a type that it does not read has no chunks.
class Columns {
 public:
  // Each is a NumPy array, or Arrow's chunked array, or else is passed over.
  explicit Columns(const py::list& columns) : chunks_(columns.size()) {
    for (std::size_t i = 0; i < chunks_.size(); ++i) {
      if (py::isinstance<py::array>(columns[i])) {
        add_array(py::reinterpret_borrow<py::array>(columns[i]), chunks_[i]);
      } else if (py::hasattr(columns[i], "num_chunks")) {
        each_batch(columns[i], [&](const ArrowSchema& schema, const ArrowArray& array) {
          chunks_[i].push_back(chunk_of(schema, array));
        });
      }
    }
  }

  // Those at these places in a table that has Arrow's stream interface.
  Columns(const py::object& table, const std::vector<std::int64_t>& places) : chunks_(places.size()) {
    each_batch(table, [&](const ArrowSchema& schema, const ArrowArray& batch) {
      for (std::size_t i = 0; i < places.size(); ++i) {
        if (places[i] < 0 || places[i] >= batch.n_children) throw py::index_error("no such column");
        Chunk chunk = chunk_of(*schema.children[places[i]], *batch.children[places[i]]);
        chunk.offset += batch.offset, chunk.rows = batch.length;
        chunks_[i].push_back(chunk);
      }
    });
  }

  std::size_t size() const { return chunks_.size(); }

  // Calls read(chunk, first, count, out) on each part of these rows, while it returns true.
  template <class Read>
  bool each_part(std::size_t column, std::int64_t start, std::int64_t stop, double* out, const Read& read) const {
    const std::vector<Chunk>& chunks = chunks_[column].parts;
    const std::vector<std::int64_t>& ends = chunks_[column].ends;
    std::size_t i = std::upper_bound(ends.begin(), ends.end(), start) - ends.begin();
    for (; start < stop; ++i) {
      if (i == chunks.size()) return false;
      const std::int64_t count = std::min(stop, ends[i]) - start;
      if (!read(chunks[i], start - (ends[i] - chunks[i].rows), count, out)) return false;
      start += count, out += count;
    }
    return true;
  }

 private:
  struct Chunks {
    std::vector<Chunk> parts;
    std::vector<std::int64_t> ends;
    void push_back(const Chunk& chunk) {
      parts.push_back(chunk);
      ends.push_back((ends.empty() ? 0 : ends.back()) + chunk.rows);
    }
  };

  template <class Use>
  void each_batch(const py::handle source, const Use& use) {
    const py::object capsule = source.attr("__arrow_c_stream__")();
    auto* stream = static_cast<ArrowArrayStream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
    if (!stream) throw py::error_already_set();
    Owned<ArrowSchema> schema;
    // A stream that fails leaves its other rows to the plain reader.
    if (stream->get_schema(stream, &schema)) return;
    while (!stream->get_next(stream, &batches_.emplace_back()) && batches_.back().release) use(schema, batches_.back());
  }

  Chunk chunk_of(const ArrowSchema& schema, const ArrowArray& array) {
    static constexpr std::string_view kTypes = "cCsSiIlLfgbuUvDT", kUnits = "smun";
    static constexpr int kBytes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 0, 4, 8, 16, 4, 8};
    static constexpr std::int64_t kTicks[] = {1, 1'000, 1'000'000, 1'000'000'000};
    const std::string_view format = schema.format;
    // A timestamp of another zone than UTC is left to the plain reader.
    const bool is_timestamp = (format.size() == 4 || (format.size() == 7 && format.substr(4) == "UTC")) && format.substr(0, 2) == "ts" && kUnits.find(format[2]) < 4;
    const char type = format.size() == 1 ? format[0] : format == "vu" ? 'v' : format == "tdD" ? 'D' : is_timestamp ? 'T' : 0;
    Chunk chunk;
    chunk.rows = array.length;
    if (kTypes.find(type) == kTypes.npos || is_extension(schema)) return chunk;
    chunk.type = type, chunk.offset = array.offset, chunk.stride = kBytes[kTypes.find(type)];
    chunk.validity = array.null_count ? static_cast<const std::uint8_t*>(array.buffers[0]) : nullptr;
    chunk.values = static_cast<const char*>(array.buffers[1]);
    chunk.text = array.buffers + 2;
    if (is_timestamp) chunk.ticks_per_second = kTicks[kUnits.find(format[2])];
    if (schema.dictionary) chunk.dictionary = &dictionaries_.emplace_back(chunk_of(*schema.dictionary, *array.dictionary));
    return chunk;
  }

  void add_array(const py::array& array, Chunks& chunks) {
    const py::dtype type = array.dtype();
    const py::ssize_t size = type.itemsize();
    // A subclass, such as a masked array, may mean more than its buffer says.
    const bool is_plain = Py_TYPE(array.ptr()) == py::detail::npy_api::get().PyArray_Type_;
    if (!is_plain || array.ndim() != 1 || size > 8 || (type.byteorder() != '=' && type.byteorder() != '|')) return;
    const char* by_size = type.kind() == 'i'   ? "\0cs\0i\0\0\0l"
                          : type.kind() == 'u' ? "\0CS\0I\0\0\0L"
                          : type.kind() == 'f' ? "\0\0\0\0f\0\0\0g"
                                               : nullptr;
    Chunk chunk;
    chunk.type = by_size ? by_size[size] : type.kind() == 'b' ? '?' : 0;
    chunk.rows = array.shape(0), chunk.stride = array.strides(0);
    chunk.values = static_cast<const char*>(array.data());
    arrays_.push_back(array);
    chunks.push_back(chunk);
  }

  std::vector<Chunks> chunks_;
  std::vector<py::array> arrays_;
  std::deque<Owned<ArrowArray>> batches_;
  std::deque<Chunk> dictionaries_;
};

class TableReader {
 public:
  // Each kind is "number", "date" or a list of labels. Any other is left to the plain reader.
  explicit TableReader(const py::list& kinds) {
    for (const py::handle kind : kinds) {
      const bool has_labels = py::isinstance<py::list>(kind);
      const std::string name = has_labels ? "" : kind.cast<std::string>();
      kinds_.push_back({name == "number" ? read_numbers : name == "date" ? read_days : nullptr,
                        has_labels ? std::make_shared<LabelTable>(kind.cast<std::vector<std::string>>()) : nullptr});
    }
  }

  // Cells as [columns, rows], and the columns that it could not read.
  py::tuple read(const Columns& columns, std::int64_t start, std::int64_t stop, int threads) const {
    const std::int64_t width = kinds_.size(), rows = stop - start;
    if (columns.size() != kinds_.size() || start < 0 || rows < 0 || threads < 1) throw py::value_error("no such cells");
    py::array_t<double> cells({width, rows});
    double* out = cells.mutable_data();
    std::vector<std::atomic<bool>> unread(width);
    const auto read_rows = [&](std::int64_t first, std::int64_t end) {
      for (std::int64_t c = 0; c < width; ++c) {
        const Kind& kind = kinds_[c];
        const auto read = [&](const Chunk& chunk, std::int64_t from, std::int64_t count, double* to) {
          return kind.labels ? read_codes(chunk, *kind.labels, from, count, to) : kind.read && kind.read(chunk, from, count, to);
        };
        if (!unread[c] && !columns.each_part(c, start + first, start + end, out + c * rows + first, read)) unread[c] = true;
      }
      return 0;
    };
    {
      const py::gil_scoped_release unlocked;
      const std::int64_t turn = std::max<std::int64_t>(kCellsPerTurn / std::max<std::int64_t>(width, 1), 512);
      share_out(rows, turn, std::clamp<std::int64_t>(rows / turn, 1, threads), read_rows);
    }
    py::list left;
    for (std::int64_t c = 0; c < width; ++c)
      if (unread[c]) left.append(c);
    return py::make_tuple(cells, left);
  }

 private:
  struct Kind {
    bool (*read)(Chunk, std::int64_t, std::int64_t, double*);
    std::shared_ptr<const LabelTable> labels;
  };
  std::vector<Kind> kinds_;
};

}  // namespace

void define_table_reader(py::module_& module) {
  py::class_<Columns>(module, "Columns")
      .def(py::init<const py::list&>(), "columns"_a)
      .def(py::init<const py::object&, const std::vector<std::int64_t>&>(), "table"_a, "places"_a);
  py::class_<TableReader>(module, "TableReader").def(py::init<const py::list&>()).def("read", &TableReader::read);
}

}  // namespace tomrt
