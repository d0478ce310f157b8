// A compiled task's arrays as the kernel reads them, for an export to write out as source.
#include <algorithm>
#include <cmath>

#include "bindings.h"
#include "engine.h"

namespace tomrt {
namespace {

template <class T>
Array<T> copied(const T* from, py::ssize_t count) { return Array<T>(count, from); }

py::dict blocks_of(const Blocks& blocks, int width) {
  py::list matrices;
  for (const Matrix* m = blocks.weights; m < blocks.weights + blocks.count; ++m)
    matrices.append(py::make_tuple(copied(m->panels, m->inputs * m->outputs), m->inputs, m->outputs));
  const py::ssize_t terms = py::ssize_t{blocks.count} * blocks.variables * width;
  return py::dict("variables"_a = blocks.variables, "matrices"_a = matrices, "gain"_a = copied(blocks.gain, terms),
                  "shift"_a = copied(blocks.shift, terms));
}

py::tuple column_of(const Column& column, int width) {
  const Knots* knots = column.fixed;
  const py::ssize_t segments =
      knots ? std::count_if(knots->starts, knots->starts + kKnots, [](float x) { return std::isfinite(x); })
            : static_cast<py::ssize_t>(column.high) + 1;
  py::object fixed = py::none();
  if (knots) fixed = py::make_tuple(copied(knots->starts, kKnots), copied(knots->inverse_gaps, kKnots));
  return py::make_tuple(column.low, column.high, copied(column.values, (segments + 1) * width), fixed,
                        column.kind == Column::kRamped ? py::cast(column.ramps) : py::none());
}

}  // namespace

py::dict plan_arrays(const Plan& plan) {
  require(plan.fixed_knots, "to describe a task without fixed knots");
  py::list columns;
  for (int i = 0; i < plan.columns; ++i) columns.append(column_of(plan.column[i], plan.width));
  return py::dict(
      "width"_a = plan.width, "columns"_a = columns, "centres"_a = copied(plan.centres, plan.columns + kTileColumns),
      "inverse_scales"_a = copied(plan.inverse_scales, plan.columns + kTileColumns),
      "offset"_a = copied(plan.offset, plan.width), "core"_a = blocks_of(plan.core, plan.width),
      "decoder"_a = blocks_of(plan.decoder, plan.width), "linear"_a = copied(plan.linear, plan.outputs * plan.width),
      "rectified"_a = copied(plan.rectified, plan.outputs * plan.width), "bias"_a = copied(plan.bias, plan.outputs));
}

}  // namespace tomrt
