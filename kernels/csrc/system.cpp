#include "system.h"

#include <array>

#if !defined(_WIN32)
#include <pthread.h>
#include <sys/mman.h>
#endif

#if defined(TOMRT_X86) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(TOMRT_X86)
#include <cpuid.h>
#endif

namespace tomrt {
namespace {

#if defined(TOMRT_X86)

enum Register { kEax, kEbx, kEcx, kEdx };

std::array<unsigned, 4> cpuid(int leaf) {
  std::array<unsigned, 4> found{};
#if defined(_MSC_VER)
  __cpuidex(reinterpret_cast<int*>(found.data()), leaf, 0);
#else
  __cpuid_count(leaf, 0, found[kEax], found[kEbx], found[kEcx], found[kEdx]);
#endif
  return found;
}

// A bit for each set of registers that the system saves when it switches threads.
unsigned saved_registers() {
#if defined(_MSC_VER) && !defined(__clang__)
  return static_cast<unsigned>(_xgetbv(0));
#else
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// `features` are bits of leaf 7, on top of FMA and AVX.
bool cpu_has(unsigned features, unsigned registers) {
  constexpr unsigned kFma = 1u << 12, kOsxsave = 1u << 27, kAvx = 1u << 28;
  return cpuid(0)[kEax] >= 7 && has_all(cpuid(1)[kEcx], kFma | kOsxsave | kAvx) &&
         has_all(saved_registers(), registers) && has_all(cpuid(7)[kEbx], features);
}

#else

bool cpu_has(unsigned, unsigned) { return false; }

#endif

}  // namespace

// The predictions are kept, since a virtual machine takes microseconds over each `cpuid`.
bool has_avx2() {
  constexpr unsigned kAvx2 = 1u << 5, kYmmRegisters = 0x6;
  static const bool has = cpu_has(kAvx2, kYmmRegisters);
  return has;
}

// The kernel needs only F, but MSVC's flag for it also allows DQ, CD, BW and VL.
bool has_avx512() {
  constexpr unsigned kAvx512 = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31, kZmmRegisters = 0xe6;
  static const bool has = cpu_has(kAvx512, kZmmRegisters);
  return has;
}

void advise_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t size) {
#if defined(MADV_HUGEPAGE)
  madvise(block, size, MADV_HUGEPAGE);
#endif
}

void after_fork([[maybe_unused]] void (*action)()) {
#if !defined(_WIN32)
  pthread_atfork(nullptr, nullptr, action);
#endif
}

}  // namespace tomrt
