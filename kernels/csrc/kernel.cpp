// Compiled once per instruction set. It must use no template or inline function of the standard
// library: the linker could keep this file's copy and run it on a CPU that lacks the instructions.
#include "decode.h"
#include "encode.h"

namespace tomrt {
namespace {

bool forward(const Plan& plan, const Cells& cells, int rows, float* outputs, float* scratch) {
  float* sums = scratch;
  scratch += rows * plan.width;
  const bool finite = Encoder(plan, cells, rows, sums).run(scratch);
  for (int first = 0; first < rows; first += kMatmulRows) {
    const int count = lesser(kMatmulRows, rows - first);
    float* h = sums + first * plan.width;
    run_blocks(plan.core, 0, h, count, plan.width, scratch);
    decode(plan, h, count, outputs + first * plan.outputs, scratch);
  }
  return finite;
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
const Kernel TOMRT_KERNEL = {forward, true_encoding, relu_matmul, burn};

}  // namespace tomrt
