// Compiled once per instruction set. It must use no template or inline function of the standard
// library: the linker could keep this file's copy and run it on a CPU that lacks the instructions.
#include "forward.h"
#include "history.h"
#include "training.h"

namespace tomrt {
namespace {

template <int kWidth>
int encode_pair(const Plan& plan, const Cells& cells, int column, float* encodings, float* scratch) {
  Plan alone = plan;
  alone.column += column, alone.centres += column, alone.inverse_scales += column;
  alone.columns = 1;
  alone.offset = plan.zeros;
  Cells own = cells;
  own.data += column * cells.column_stride;
  return Encoder<kWidth>(alone, 2, encodings, scratch).run(own);
}

void move(const Plan& plan, const float* encodings, float sign, int count, float* sum, float* h) {
  const Vector factor = splat(plan.scaled_sum && count > 1 ? 1 / sqrtf(count) : 1);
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
    TOMRT_UNROLL
    for (int i = 0; i < kChains; ++i) chains[i] = fma(factor, factor, chains[i]);
  }
  TOMRT_UNROLL
  for (int i = 0; i < kChains; ++i) opaque = sum_lanes(chains[i]);
  return static_cast<double>(rounds) * kChains * kLanes;
}

template <int kWidth>
constexpr Kernel kKernel = {forward<kWidth>, encode_pair<kWidth>, move, finish<kWidth>};

}  // namespace

extern const Kernels TOMRT_KERNELS;
const Kernels TOMRT_KERNELS = {kKernel<16>, kKernel<32>, kKernel<kAnyWidth>, true_encoding, relu_matmul, burn,
                               window_features, history_states, &kTrainingKernels};

}  // namespace tomrt
