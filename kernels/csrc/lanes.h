// What is built from vector.h's operations, alike on every instruction set.
#pragma once

#include "vector.h"

namespace tomrt {
namespace {

TOMRT_INLINE Vector relu(Vector v) { return at_least(v, splat(0)); }

// Lane j of vector i and lane i of vector j change places.
TOMRT_INLINE void transpose(Vector (&vectors)[kLanes]) {
  TOMRT_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    Vector zipped[kLanes + 1];
    TOMRT_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = zip_low(vectors[i], vectors[i + kLanes / 2]);
      zipped[2 * i + 1] = zip_high(vectors[i], vectors[i + kLanes / 2]);
    }
    TOMRT_UNROLL
    for (int i = 0; i < kLanes; ++i) vectors[i] = zipped[i];
  }
}

// Both sums below add each lane to the one half a vector away, and so round alike.
TOMRT_INLINE Vector add_halves(Vector a, Vector b) { return zip_low(a, b) + zip_high(a, b); }

TOMRT_INLINE float sum_lanes(Vector v) {
  TOMRT_UNROLL
  for (int round = 1; round < kLanes; round *= 2) v = add_halves(v, v);
  float lanes[kLanes];
  store(lanes, v);
  return lanes[0];
}

// Lane i is the sum of the lanes of vector_of(i).
template <int kStride = 1, class VectorOf>
TOMRT_INLINE Vector sum_each(const VectorOf& vector_of, int first = 0) {
  if constexpr (kStride == kLanes)
    return vector_of(first);
  else
    return add_halves(sum_each<2 * kStride>(vector_of, first), sum_each<2 * kStride>(vector_of, first + kStride));
}

// e^x for x up to 0, to a relative 2e-7. Below -87, which is float's least, it stays there.
TOMRT_INLINE Vector exponential(Vector x) {
  // Adding this rounds to a whole number n, and leaves 2^n's exponent in the lowest bits.
  const Vector rounding = splat(12582912.0f + 127);
  x = at_least(x, splat(-87));
  const Vector rounded = fma(x, splat(1.44269504f), rounding), n = rounded - rounding;
  // The rest of x past n ln 2, which is taken in two parts so that the first product is exact.
  const Vector rest = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  Vector series = splat(1.0f / 5040);
  constexpr float kTerms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
  TOMRT_UNROLL
  for (int i = 0; i < 7; ++i) series = fma(series, rest, splat(kTerms[i]));
  return series * as_exponent(rounded);
}

}  // namespace
}  // namespace tomrt
