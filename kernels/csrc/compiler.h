// Hints that only some compilers take. The kernel is standard C++17 without them.
#pragma once

#include <cstdint>

// GCC and Clang, which as clang-cl does not define __GNUC__.
#if defined(__GNUC__) || defined(__clang__)
#define TOMRT_GNU_EXTENSIONS
#endif

#if defined(TOMRT_GNU_EXTENSIONS)
#define TOMRT_INLINE inline __attribute__((always_inline))
#define TOMRT_RESTRICT __restrict
#define TOMRT_MAY_ALIAS __attribute__((may_alias))
#define TOMRT_UNROLL _Pragma("GCC unroll 32")
#define TOMRT_UNROLL_TWICE _Pragma("GCC unroll 2")
#define TOMRT_PREFETCH(address) __builtin_prefetch(address)
#define TOMRT_KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))
#else
#if defined(_MSC_VER)
#define TOMRT_INLINE __forceinline
#define TOMRT_RESTRICT __restrict
#else
#define TOMRT_INLINE inline
#define TOMRT_RESTRICT
#endif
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
#if defined(TOMRT_GNU_EXTENSIONS)
  return 31 - __builtin_clz(bits);
#else
  int place = 0;
  while (bits >>= 1) ++place;
  return place;
#endif
}

TOMRT_INLINE int set_bits(std::uint32_t bits) {
#if defined(TOMRT_GNU_EXTENSIONS)
  return __builtin_popcount(bits);
#else
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return static_cast<int>(((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24);
#endif
}

template <class T>
constexpr T lesser(T a, T b) { return a < b ? a : b; }

constexpr int round_up(int count, int step) { return (count + step - 1) / step * step; }

}  // namespace
}  // namespace tomrt
