// One compiled task. It never changes once built, so any number of threads may call it.
#pragma once

#include <string>
#include <vector>

#include "arena.h"
#include "folded.h"
#include "plan.h"
#include "tables.h"

namespace tomrt {

// From a column's `count` rising knots.
Knots knots_for(const float* x, int count);

// This thread's own memory, which the next call reuses.
float* scratch_for(std::size_t floats);

class Engine {
 public:
  Engine(const Folded& task, std::size_t table_bytes, int threads, const std::string& instruction_set);

  // Writes [rows][outputs] probabilities and numbers, and returns its faults.
  int predictions(const Cells& cells, std::ptrdiff_t rows, double* out) const;

  // As `walk` in walks.py. `ends` is [pairs][2][columns], and `turns` is [orders][columns].
  int walk(const double* ends, std::ptrdiff_t pairs, const int32_t* turns, int orders, int steps,
           double* out) const;

  const Plan& plan() const { return plan_; }
  int columns() const { return plan_.columns; }
  int outputs() const { return plan_.outputs; }
  int direct_columns() const { return direct_columns_; }
  // Without the matrices, which other tasks share.
  std::size_t bytes() const { return arena_.bytes(); }

 private:
  Blocks pack(const FoldedBlocks& blocks, int width, int stride, Arena& arena);
  void pack_encoder(const Folded& task, Plan& plan, Arena& arena);
  void pack_knots(const Folded& task, Column* columns);
  void pack(const Table& table, int width, Column& column);
  void pack_columns(const Folded& task, std::size_t table_bytes);
  int walk_pair(const double* ends, const int32_t* turns, int steps, double* out) const;
  int threads_for(double rows) const;
  int predict_block(Cells cells, std::ptrdiff_t first, int rows, double* out) const;

  const Kernels& kernels_;
  const Kernel* kernel_;
  int threads_, direct_columns_ = 0;
  double row_cost_;
  Arena arena_;
  std::vector<std::shared_ptr<const PackedMatrices>> matrices_;
  Plan plan_{};
};

}  // namespace tomrt
