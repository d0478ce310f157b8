// Makes GCC see vectors as MSVC does: as classes with no operators. Include it before all else.
#include <immintrin.h>
#include <math.h>
#include <string.h>
#include <float.h>
#include <stdint.h>
#include <cstdint>
#include <cstddef>
#include <limits>
#include <type_traits>
#include <utility>

template <class T>
struct Opaque {
  Opaque() = default;
  Opaque(T given) : value(given) {}
  operator T() const { return value; }
  T value;
};
using Floats256 = Opaque<__m256>;
using Doubles256 = Opaque<__m256d>;
using Floats512 = Opaque<__m512>;
using Doubles512 = Opaque<__m512d>;
#define __m256 Floats256
#define __m256d Doubles256
#define __m512 Floats512
#define __m512d Doubles512
#undef __GNUC__
#undef __clang__
