#include "engine.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "dispatch.h"
#include "pool.h"

namespace tomrt {
namespace {

constexpr int kBucketsPerKnot = 8;
constexpr float kLeastGap = 1e-20f;  // As in folded.py.
// In multiply-adds, about 100 microseconds: waking a worker for less does not pay.
constexpr double kCostPerThread = 4e6;

void softmax(const float* logits, int classes, double* out) {
  const float top = *std::max_element(logits, logits + classes);
  double total = 0;
  for (int i = 0; i < classes; ++i) total += out[i] = std::exp(logits[i] - top);
  const double inverse = 1 / total;
  for (int i = 0; i < classes; ++i) out[i] *= inverse;
}

}  // namespace

float* scratch_for(std::size_t floats) {
  struct Scratch {
    Arena arena;
    float* data = nullptr;
    std::size_t size = 0;
  };
  thread_local Scratch scratch;
  if (scratch.size < floats) {
    scratch = {};
    scratch.data = scratch.arena.zeros<float>(floats);
    scratch.size = floats;
  }
  return scratch.data;
}

Engine::Engine(const Folded& task, std::size_t table_bytes, int threads,
               const std::string& instruction_set)
    : kernel_(kernel_for(instruction_set)), threads_(threads) {
  const int width = task.width;
  plan_.width = padded(width);
  plan_.columns = task.columns;
  plan_.outputs = task.outputs;
  plan_.scaled_sum = task.scaled_sum;
  plan_.fixed_knots = task.knots != nullptr;
  plan_.zeros = arena_.zeros<float>(2 * plan_.width);
  pack_columns(task, table_bytes);
  if (direct_columns_) pack_encoder(task, plan_, arena_);
  plan_.offset = arena_.vectors(task.offset, 1, width);
  plan_.core = pack(task.core, width, arena_);
  plan_.decoder = pack(task.decoder, width, arena_);
  plan_.linear = arena_.vectors(task.linear, task.outputs, width);
  plan_.rectified = arena_.vectors(task.rectified, task.outputs, width);
  plan_.bias = arena_.vectors(task.bias, 1, task.outputs);
  for (int i = 0; i < task.targets; ++i)
    targets_.push_back({task.target_sizes[i], task.target_scaling[i], task.target_scaling[task.targets + i]});

  const double matmuls = task.core.count + 1.0 + 1.0 * direct_columns_ * task.encoder.count +
                         1.0 * task.outputs * std::max(task.decoder.count - 1, 0);
  row_cost_ = plan_.width * (matmuls * plan_.width + 6.0 * (task.columns + task.outputs));
}

Blocks Engine::pack(const FoldedBlocks& blocks, int width, Arena& arena) {
  matrices_.push_back(blocks.packed ? blocks.packed
                                    : std::make_shared<PackedMatrices>(blocks.weight, blocks.count, width));
  const std::size_t vectors = std::size_t{1} * blocks.count * blocks.variables;
  return {blocks.count, blocks.variables, matrices_.back()->data(),
          arena.vectors(blocks.gain, vectors, width), arena.vectors(blocks.shift, vectors, width)};
}

void Engine::pack_encoder(const Folded& task, Plan& plan, Arena& arena) {
  plan.slope = arena.vectors(task.slope, task.encoder.variables, task.width);
  plan.intercept = arena.vectors(task.intercept, task.encoder.variables, task.width);
  plan.encoder = pack(task.encoder, task.width, arena);
}

// The kernel runs the encoder at the knots, once. The tables lie end to end.
void Engine::pack_knots(const Folded& task, Column* columns) {
  Arena passing;
  Plan encoder = plan_;
  pack_encoder(task, encoder, passing);
  const auto knots_of = [&](int number) { return task.knots + number * kKnots; };
  const auto count_of = [](const float* x) -> int { return std::find(x, x + kKnots, x[kKnots - 1]) - x + 1; };
  std::size_t vectors = 1;
  for (int number = 0; number < task.encoder.variables; ++number) vectors += count_of(knots_of(number));
  float* values = arena_.zeros<float>(vectors * plan_.width);
  Knots* fixed = arena_.zeros<Knots>(task.encoder.variables);
  for (Column* column = columns; column < columns + task.columns; ++column) {
    if (column->kind != Column::kKnotted) continue;
    const float* x = knots_of(column->number);
    const int count = count_of(x);
    std::fill_n(fixed->starts, kKnots, INFINITY);
    std::copy_n(x, std::max(count - 1, 1), fixed->starts);
    for (int k = 0; k + 1 < count; ++k) fixed->inverse_gaps[k] = 1 / std::max(x[k + 1] - x[k], kLeastGap);
    kernel_.encode(encoder, column->number, x, count, values, scratch_for(kScratchRows * plan_.width));
    column->fixed = fixed++;
    column->values = values;
    values += count * plan_.width;
  }
}

void Engine::pack(const Table& table, int width, Column& column) {
  const int knots = table.knots.size(), steps = kBucketsPerKnot * knots;
  const float low = column.first_knot = table.knots.front();
  column.kind = Column::kTable;
  column.values = arena_.vectors(table.values.data(), knots, width);
  column.knots = arena_.vectors(table.knots.data(), 1, knots);
  column.buckets_per_unit = steps / std::max(table.knots.back() - low, 1e-6f);
  // The same arithmetic as the kernel's search, so that rounding cannot skip a segment.
  const auto bucket_of = [&](float x) { return static_cast<int>((x - low) * column.buckets_per_unit); };
  uint16_t* buckets = arena_.zeros<uint16_t>(steps + 1);
  for (int bucket = 0, segment = 0; bucket <= steps; ++bucket) {
    while (segment + 2 < knots && bucket_of(table.knots[segment + 1]) < bucket) ++segment;
    buckets[bucket] = segment;
  }
  column.buckets = buckets;
}

void Engine::pack_columns(const Folded& task, std::size_t table_bytes) {
  Column* columns = arena_.zeros<Column>(task.columns);
  std::optional<Tabulator> tabulate;
  if (!task.knots) tabulate.emplace(task, table_bytes);
  const float* categories = task.categories;
  for (int i = 0, number = 0; i < task.columns; ++i) {
    Column& column = columns[i];
    if (const int size = task.column_sizes[i]) {
      column.kind = Column::kCategory;
      column.inverse_scale = column.buckets_per_unit = 1;
      column.high = size - 1;
      column.values = arena_.vectors(categories, size, task.width, 1);
      categories += std::size_t{1} * size * task.width;
      continue;
    }
    column.centre = task.centre(i);
    column.inverse_scale = 1 / task.scale(i);
    column.low = task.low(i);
    column.high = task.high(i);
    column.number = number++;
    if (task.knots) {
      column.kind = Column::kKnotted;
    } else if (const auto table = (*tabulate)(i, column.number)) {
      pack(*table, task.width, column);
    } else {
      column.kind = Column::kDirect;
      column.values = plan_.zeros;
      plan_.has_direct = true;
      ++direct_columns_;
    }
  }
  if (task.knots) pack_knots(task, columns);
  plan_.column = columns;
}

bool Engine::answer_block(Cells cells, std::ptrdiff_t first, int rows, double* out) const {
  const std::size_t hidden = (rows + kScratchRows) * plan_.width;
  float* scratch = scratch_for(hidden + std::size_t{1} * rows * plan_.outputs);
  const float* y = scratch + hidden;
  cells.data += first * cells.row_stride;
  out += first * plan_.outputs;
  const bool finite = kernel_.forward(plan_, cells, rows, scratch + hidden, scratch);
  for (int row = 0; row < rows; ++row) to_answers(y + row * plan_.outputs, out + row * plan_.outputs);
  return finite;
}

void Engine::to_answers(const float* y, double* out) const {
  for (const Target& target : targets_) {
    if (target.classes)
      softmax(y, target.classes, out);
    else
      *out = *y * target.scale + target.centre;
    y += std::max(target.classes, 1);
    out += std::max(target.classes, 1);
  }
}

int Engine::threads_for(double rows) const {
  return std::clamp<double>(std::min(rows * row_cost_ / kCostPerThread, rows), 1, threads_);
}

bool Engine::answers(const Cells& cells, std::ptrdiff_t rows, double* out) const {
  if (rows == 0) return true;
  const int threads = threads_for(rows);
  const std::ptrdiff_t most = plan_.fixed_knots ? kKnotBlockRows : kBlockRows;
  if (threads == 1 && rows <= most) return answer_block(cells, 0, rows, out);

  // Blocks of equal size, and as many for each thread.
  const std::ptrdiff_t blocks = ((rows - 1) / (most * threads) + 1) * threads;
  const std::ptrdiff_t size = (rows - 1) / blocks + 1;
  std::atomic<std::ptrdiff_t> next{0};
  std::atomic<bool> finite{true};
  const auto work = [&] {
    for (std::ptrdiff_t first; (first = next.fetch_add(size)) < rows;)
      if (!answer_block(cells, first, std::min(size, rows - first), out)) finite = false;
  };
  if (threads == 1)
    work();
  else
    run_with_helpers(threads - 1, work);
  return finite;
}

}  // namespace tomrt
