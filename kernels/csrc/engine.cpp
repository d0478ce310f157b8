#include "engine.h"

#include <algorithm>
#include <cmath>

#include "dispatch.h"
#include "pool.h"

namespace tomrt {
namespace {

constexpr int kBucketsPerKnot = 8;
constexpr float kLeastGap = 1e-20f;  // As in folded.py.
// In multiply-adds, about 100 microseconds: waking a worker for less does not pay.
constexpr double kCostPerThread = 4e6;

}  // namespace

Knots knots_for(const float* x, int count) {
  Knots knots{};
  std::fill_n(knots.starts, kKnots, INFINITY);
  std::copy_n(x, std::max(count - 1, 1), knots.starts);
  for (int k = 0; k + 1 < count; ++k) knots.inverse_gaps[k] = 1 / std::max(x[k + 1] - x[k], kLeastGap);
  return knots;
}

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
    : kernels_(kernels_for(instruction_set)), threads_(threads) {
  const int width = task.width, narrow = kernel_width(width, task.knots, task.decoder.count);
  const int stride = plan_.width = narrow == kAnyWidth ? padded(width) : narrow;
  kernel_ = narrow == 16 ? &kernels_.width16 : narrow == 32 ? &kernels_.width32 : &kernels_.any_width;
  plan_.columns = task.columns;
  plan_.targets = task.targets;
  plan_.outputs = task.outputs;
  plan_.scaled_sum = task.scaled_sum;
  plan_.fixed_knots = task.knots != nullptr;
  plan_.zeros = arena_.zeros<float>(2 * stride);
  pack_columns(task, table_bytes);
  if (direct_columns_) pack_encoder(task, plan_, arena_);
  plan_.offset = arena_.vectors(task.offset, 1, width, stride);
  plan_.core = pack(task.core, width, stride, arena_);
  plan_.decoder = pack(task.decoder, width, stride, arena_);
  plan_.linear = arena_.vectors(task.linear, task.outputs, width, stride);
  plan_.rectified = arena_.vectors(task.rectified, task.outputs, width, stride);
  plan_.bias = arena_.copy(task.bias, task.outputs);
  Target* targets = arena_.zeros<Target>(task.targets);
  for (int i = 0; i < task.targets; ++i)
    targets[i] = {task.target_sizes[i], task.target_scaling[i], task.target_scaling[task.targets + i]};
  plan_.target = targets;

  const double matmuls = task.core.count + 1.0 + 1.0 * direct_columns_ * task.encoder.count +
                         1.0 * task.outputs * std::max(task.decoder.count - 1, 0);
  row_cost_ = plan_.width * (matmuls * plan_.width + 6.0 * (task.columns + task.outputs));
}

Blocks Engine::pack(const FoldedBlocks& blocks, int width, int stride, Arena& arena) {
  matrices_.push_back(blocks.packed ? blocks.packed
                                    : std::make_shared<PackedMatrices>(blocks.weight, blocks.count, width));
  const std::size_t vectors = std::size_t{1} * blocks.count * blocks.variables;
  return {blocks.count, blocks.variables, matrices_.back()->data(),
          arena.vectors(blocks.gain, vectors, width, stride), arena.vectors(blocks.shift, vectors, width, stride)};
}

void Engine::pack_encoder(const Folded& task, Plan& plan, Arena& arena) {
  plan.slope = arena.vectors(task.slope, task.encoder.variables, task.width, plan.width);
  plan.intercept = arena.vectors(task.intercept, task.encoder.variables, task.width, plan.width);
  plan.encoder = pack(task.encoder, task.width, plan.width, arena);
}

// The kernel runs the encoder at the knots, once. The tables lie end to end.
void Engine::pack_knots(const Folded& task, Column* columns) {
  Arena passing;
  Plan encoder = plan_;
  encoder.width = padded(task.width);
  pack_encoder(task, encoder, passing);
  float* encodings = passing.zeros<float>(kKnots * encoder.width);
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
    *fixed = knots_for(x, count);
    kernels_.encode(encoder, column->number, x, count, encodings, scratch_for(3 * kKnots * encoder.width));
    for (int k = 0; k < count; ++k) {
      float* own = std::copy_n(encodings + k * encoder.width, plan_.width, values + k * plan_.width) - plan_.width;
      const std::ptrdiff_t first = (std::ptrdiff_t{column->number} * kKnots + k) * task.width;
      for (int i = 0; task.knot_offsets && i < task.width; ++i) own[i] += task.knot_offsets[first + i];
    }
    // A ramp runs its whole segment, so no cell may be clipped within the knots.
    if (count - 1 <= most_ramps(plan_.width) && column->low <= x[0] && column->high >= x[count - 1]) {
      column->kind = Column::kRamped, column->ramps = count - 1;
      for (int i = count * plan_.width - 1; i >= plan_.width; --i) values[i] -= values[i - plan_.width];
    }
    column->low = std::clamp(column->low, x[0], x[count - 1]);
    column->high = std::clamp(column->high, x[0], x[count - 1]);
    column->fixed = fixed++;
    column->values = values;
    values += count * plan_.width;
  }
}

void Engine::pack(const Table& table, int width, Column& column) {
  const int knots = table.knots.size(), steps = kBucketsPerKnot * knots;
  const float low = table.knots.front(), per_unit = steps / std::max(table.knots.back() - low, 1e-6f);
  column.kind = Column::kTable;
  column.values = arena_.vectors(table.values.data(), knots, width, plan_.width);
  // The same arithmetic as the kernel's search, so that rounding cannot skip a segment.
  const auto bucket_of = [&](float x) { return static_cast<int>((x - low) * per_unit); };
  uint16_t* buckets = arena_.zeros<uint16_t>(steps + 1);
  for (int bucket = 0, segment = 0; bucket <= steps; ++bucket) {
    while (segment + 2 < knots && bucket_of(table.knots[segment + 1]) < bucket) ++segment;
    buckets[bucket] = segment;
  }
  const Breakpoints breakpoints{arena_.copy(table.knots.data(), knots), buckets, per_unit};
  column.table = arena_.copy(&breakpoints, 1);
}

void Engine::pack_columns(const Folded& task, std::size_t table_bytes) {
  Column* columns = arena_.zeros<Column>(task.columns);
  double* centres = arena_.zeros<double>(task.columns + kTileColumns);
  double* inverse_scales = arena_.zeros<double>(task.columns + kTileColumns);
  std::optional<Tabulator> tabulate;
  if (!task.knots) tabulate.emplace(task, table_bytes);
  const float* categories = task.categories;
  for (int i = 0, number = 0; i < task.columns; ++i) {
    Column& column = columns[i];
    if (const int size = task.column_sizes[i]) {
      column.kind = Column::kCategory;
      inverse_scales[i] = 1;
      column.high = size - 1;
      column.values = arena_.vectors(categories, size, task.width, plan_.width, 1);
      categories += std::size_t{1} * size * task.width;
      continue;
    }
    centres[i] = task.centre(i);
    inverse_scales[i] = 1 / task.scale(i);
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
      ++direct_columns_;
    }
  }
  if (task.knots) pack_knots(task, columns);
  plan_.column = columns;
  plan_.centres = centres;
  plan_.inverse_scales = inverse_scales;
}

int Engine::predict_block(Cells cells, std::ptrdiff_t first, int rows, double* out) const {
  cells.data += first * cells.row_stride;
  float* scratch = scratch_for(scratch_floats(plan_.width, plan_.outputs, rows));
  return kernel_->forward(plan_, cells, rows, out + first * plan_.outputs, scratch);
}

int Engine::threads_for(double rows) const {
  return std::clamp<double>(std::min(rows * row_cost_ / kCostPerThread, rows), 1, threads_);
}

int Engine::predictions(const Cells& cells, std::ptrdiff_t rows, double* out) const {
  if (rows == 0) return kNoFault;
  const int threads = threads_for(rows);
  const std::ptrdiff_t most = plan_.fixed_knots ? kKnotBlockRows : kBlockRows;
  if (threads == 1 && rows <= most) return predict_block(cells, 0, rows, out);

  // As many blocks for each thread, of whole tiles where there are rows enough.
  const std::ptrdiff_t blocks = ((rows - 1) / (most * threads) + 1) * threads;
  std::ptrdiff_t size = (rows - 1) / blocks + 1;
  if (size > kMatmulRows) size = (size + kMatmulRows - 1) / kMatmulRows * kMatmulRows;
  // Threads take several blocks at a time, so that they seldom meet at the counter.
  const std::ptrdiff_t turn = size * std::clamp<std::ptrdiff_t>(blocks / (16 * threads), 1, 16);
  return share_out(rows, turn, threads, [&](std::ptrdiff_t first, std::ptrdiff_t end) {
    int faults = kNoFault;
    for (; first < end; first += size) faults |= predict_block(cells, first, std::min(size, end - first), out);
    return faults;
  });
}

}  // namespace tomrt
