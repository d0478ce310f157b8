// Reads a few rows of Python objects into cells, which is most of the cost of predicting a dict.
// It takes only the ordinary cases, and returns None for rows.py to do the rest.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cmath>
#include <vector>

namespace py = pybind11;

namespace {

class RecordReader {
 public:
  // `codes` has None for each numeric column, and a dict from label to code for each other one.
  RecordReader(const py::tuple& names, const py::tuple& codes) : names_(names), codes_(codes) {
    if (names.size() != codes.size()) throw py::value_error("one entry of codes per name");
    for (const py::handle entry : codes)
      if (!entry.is_none() && !PyDict_Check(entry.ptr())) throw py::type_error("codes are dicts");
  }

  // One dict, or a list of dicts or of lists in column order.
  py::object read(const py::handle rows) const {
    const bool many = PyList_CheckExact(rows.ptr());
    const py::ssize_t count = many ? PyList_GET_SIZE(rows.ptr()) : 1;
    const py::ssize_t columns = PyTuple_GET_SIZE(names_.ptr());
    py::array_t<double> cells({count, columns});
    double* out = cells.mutable_data();
    for (py::ssize_t row = 0; row < count; ++row) {
      // A key's own __eq__ may run and change the rows, so nothing is borrowed across a lookup.
      if (many && row >= PyList_GET_SIZE(rows.ptr())) return py::none();
      const auto record = py::reinterpret_borrow<py::object>(many ? PyList_GET_ITEM(rows.ptr(), row) : rows.ptr());
      for (py::ssize_t column = 0; column < columns; ++column) {
        const auto cell = py::reinterpret_borrow<py::object>(cell_of(record.ptr(), column, columns));
        if (!cell || !convert(cell.ptr(), PyTuple_GET_ITEM(codes_.ptr(), column), *out++)) {
          PyErr_Clear();
          return py::none();
        }
      }
    }
    return std::move(cells);
  }

 private:
  PyObject* cell_of(PyObject* record, py::ssize_t column, py::ssize_t columns) const {
    if (PyDict_CheckExact(record))
      return PyDict_GetItemWithError(record, PyTuple_GET_ITEM(names_.ptr(), column));
    if (PyList_CheckExact(record) && PyList_GET_SIZE(record) == columns)
      return PyList_GET_ITEM(record, column);
    return nullptr;
  }

  static bool convert(PyObject* cell, PyObject* codes, double& out) {
    const bool is_float = PyFloat_CheckExact(cell) || (!PyUnicode_Check(cell) && PyFloat_Check(cell));
    if (cell == Py_None || (is_float && std::isnan(PyFloat_AS_DOUBLE(cell)))) {
      out = NAN;
      return true;
    }
    if (codes != Py_None) {
      PyObject* code = PyDict_GetItemWithError(codes, cell);
      if (!code || !PyFloat_CheckExact(code)) return false;
      out = PyFloat_AS_DOUBLE(code);
      return true;
    }
    if (is_float) {
      out = PyFloat_AS_DOUBLE(cell);
      return std::isfinite(out);
    }
    if (!PyLong_Check(cell)) return false;
    out = PyLong_AsDouble(cell);
    return out != -1 || !PyErr_Occurred();
  }

  py::tuple names_, codes_;
};

}  // namespace

namespace tomrt {
void define_table_reader(py::module_& module);
}

PYBIND11_MODULE(_readers, module) {
  tomrt::define_table_reader(module);
  py::class_<RecordReader>(module, "RecordReader")
      .def(py::init<const py::tuple&, const py::tuple&>())
      .def("read", &RecordReader::read);
}
