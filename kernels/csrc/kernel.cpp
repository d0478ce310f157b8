// Compiled once per instruction set. It must use no template or inline function of the standard
// library: the linker could keep this file's copy and run it on a CPU that lacks the instructions.
#include "decode.h"
#include "encode.h"

namespace tomrt {
namespace {

void finish(const Plan& plan, float* h, int rows, float* outputs, float* scratch) {
  run_blocks(plan.core, 0, h, rows, plan.width, scratch);
  decode(plan, h, rows, outputs, scratch);
}

bool forward(const Plan& plan, const Cells& cells, int rows, float* outputs, float* scratch) {
  float* sums = scratch;
  scratch += rows * plan.width;
  const bool finite = Encoder(plan, cells, rows, sums).run(scratch);
  for (int first = 0; first < rows; first += kMatmulRows)
    finish(plan, sums + first * plan.width, lesser(kMatmulRows, rows - first), outputs + first * plan.outputs,
           scratch);
  return finite;
}

bool encode_pair(const Plan& plan, const Cells& cells, int column, float* encodings, float* scratch) {
  Plan alone = plan;
  alone.column += column;
  alone.columns = 1;
  alone.offset = plan.zeros;
  Cells own = cells;
  own.data += column * cells.column_stride;
  return Encoder(alone, own, 2, encodings).run(scratch);
}

void move(const Plan& plan, const float* encodings, float sign, int count, float* sum, float* h) {
  const Vector factor = splat(plan.scaled_sum && count > 1 ? 1 / __builtin_sqrtf(count) : 1);
  for (int i = 0; i < plan.width; i += kLanes) {
    const Vector moved = fma(splat(sign), load(encodings + plan.width + i) - load(encodings + i), load(sum + i));
    store(sum + i, moved);
    store(h + i, fma(moved, factor, load(plan.offset + i)));
  }
}

double burn(long rounds) {
  constexpr int kChains = kTileRows * kTileVectors;
  volatile float opaque = 0.5f;
  const Vector factor = splat(opaque);
  Vector chains[kChains];
  for (Vector& chain : chains) chain = splat(opaque);
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) chains[i] = fma(factor, factor, chains[i]);
  }
#pragma GCC unroll 32
  for (int i = 0; i < kChains; ++i) opaque = sum_lanes(chains[i]);
  return static_cast<double>(rounds) * kChains * kLanes;
}

}  // namespace

extern const Kernel TOMRT_KERNEL;
const Kernel TOMRT_KERNEL = {forward, encode_pair, move, finish, true_encoding, relu_matmul, burn};

}  // namespace tomrt
