// Hints that only some compilers take. The kernel is standard C++17 without them.
#pragma once

#include <cstdint>

#if defined(__GNUC__)
#define TOMRT_INLINE inline __attribute__((always_inline))
#define TOMRT_RESTRICT __restrict
#define TOMRT_MAY_ALIAS __attribute__((may_alias))
#define TOMRT_UNROLL _Pragma("GCC unroll 32")
#define TOMRT_UNROLL_TWICE _Pragma("GCC unroll 2")
#define TOMRT_PREFETCH(address) __builtin_prefetch(address)
#define TOMRT_KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))
#else
#define TOMRT_INLINE inline
#define TOMRT_RESTRICT
#define TOMRT_MAY_ALIAS
#define TOMRT_UNROLL
#define TOMRT_UNROLL_TWICE
#define TOMRT_PREFETCH(address) static_cast<void>(address)
#define TOMRT_KEEP_IN_REGISTER(pointer)
#endif

namespace tomrt {
namespace {

// Some bit must be set.
TOMRT_INLINE int highest_bit(std::uint32_t bits) {
#if defined(__GNUC__)
  return 31 - __builtin_clz(bits);
#else
  int place = 0;
  while (bits >>= 1) ++place;
  return place;
#endif
}

template <class T>
constexpr T lesser(T a, T b) { return a < b ? a : b; }

constexpr int round_up(int count, int step) { return (count + step - 1) / step * step; }

}  // namespace
}  // namespace tomrt
