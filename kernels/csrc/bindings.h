// What the parts of the Python module share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "plan.h"

namespace py = pybind11;
using namespace py::literals;

namespace tomrt {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

inline void require(bool holds, const char* what) {
  if (!holds) throw py::value_error(std::string("the kernel refuses ") + what);
}

// A lone row would feel pybind11's own checks and constructors, so these two go to NumPy's.
struct CellArray : Cells {
  py::ssize_t rows, columns;

  explicit CellArray(py::handle array) {
    using Api = py::detail::npy_api;
    require(Api::get().PyArray_Check_(array.ptr()), "cells that are not an array");
    const auto* proxy = py::detail::array_proxy(array.ptr());
    const auto* type = py::detail::array_descriptor_proxy(proxy->descr);
    require(proxy->nd == 2, "the shape of the cells");
    is_double = type->type_num == Api::NPY_DOUBLE_;
    require((is_double || type->type_num == Api::NPY_FLOAT_) && type->byteorder != '>', "the type of the cells");
    data = proxy->data, row_stride = proxy->strides[0], column_stride = proxy->strides[1];
    rows = proxy->dimensions[0], columns = proxy->dimensions[1];
  }

  bool is_by_column() const { return rows > 1 && std::abs(row_stride) < std::abs(column_stride); }
};

struct NewMatrix {
  py::object array;
  double* data;

  NewMatrix(py::ssize_t rows, py::ssize_t columns, bool by_column = false) {
    const auto& api = py::detail::npy_api::get();
    const Py_intptr_t shape[] = {rows, columns};
    array = py::reinterpret_steal<py::object>(api.PyArray_NewFromDescr_(
        api.PyArray_Type_, api.PyArray_DescrFromType_(api.NPY_DOUBLE_), 2, shape, nullptr, nullptr, by_column, nullptr));
    if (!array) throw py::error_already_set();
    data = reinterpret_cast<double*>(py::detail::array_proxy(array.ptr())->data);
  }
};

// One row is done sooner than another thread could take the GIL and give it back.
template <class Work>
auto without_gil(py::ssize_t rows, const Work& work) {
  std::optional<py::gil_scoped_release> unlocked;
  if (rows > 1) unlocked.emplace();
  return work();
}

inline void raise_faults(int faults) {
  if (faults & kInfiniteCell) {
    py::set_error(PyExc_FloatingPointError, "a cell is infinite");
    throw py::error_already_set();
  }
  if (faults) throw std::overflow_error("a prediction is not finite");
}

// A method of `self` that skips pybind11's search among overloads, which a lone row would feel too.
template <class T, int kArguments, py::object (*kCall)(const T&, PyObject* const*)>
py::object direct_method(const py::object& self) {
  const auto call = [](PyObject* bound, PyObject* const* arguments, Py_ssize_t count) -> PyObject* {
    try {
      require(count == kArguments, "this number of arguments");
      return kCall(*static_cast<const T*>(PyCapsule_GetPointer(PyTuple_GET_ITEM(bound, 0), nullptr)), arguments).release().ptr();
    } catch (py::error_already_set& error) {
      error.restore();
    } catch (const py::builtin_exception& error) {
      error.set_error();
    } catch (const std::overflow_error& error) {
      PyErr_SetString(PyExc_OverflowError, error.what());
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  };
  static PyMethodDef definition{"method", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+call)), METH_FASTCALL, nullptr};
  const py::tuple bound = py::make_tuple(py::capsule(&self.cast<const T&>()), self);
  PyObject* method = PyCFunction_New(&definition, bound.ptr());
  if (!method) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(method);
}

void define_array_passes(py::module_& module);
void define_history(py::module_& module);
void define_training(py::module_& module);
py::dict plan_arrays(const Plan& plan);

}  // namespace tomrt
