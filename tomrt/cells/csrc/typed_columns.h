// Typed columns to cells. Each function takes only the ordinary cases, and returns false at the
// first other one, which columns.py then reads.
#pragma once

#include <charconv>
#include <cmath>
#include <type_traits>
#include <vector>

#include "label_table.h"

namespace tomrt {

// Part of a column, as Arrow lays it out.
struct Chunk {
  // Arrow's format letter. Also 'v' for string views, 'D' for days, 'T' for timestamps, and 0.
  char type = 0;
  std::int64_t rows = 0, offset = 0;
  const std::uint8_t* validity = nullptr;
  const char* values = nullptr;
  std::ptrdiff_t stride = 0;          // Of numbers, in bytes.
  const void* const* text = nullptr;  // The buffers that offsets or views point into.
  std::int64_t ticks_per_second = 0;
  const Chunk* dictionary = nullptr;

  static bool bit(const void* bits, std::int64_t i) { return static_cast<const std::uint8_t*>(bits)[i >> 3] >> (i & 7) & 1; }
  bool is_null(std::int64_t row) const { return validity && !bit(validity, offset + row); }

  template <class T>
  T at(std::int64_t row) const {
    T value;
    std::memcpy(&value, values + (offset + row) * stride, sizeof value);
    return value;
  }

  template <class Offset>
  std::string_view string_at(std::int64_t row) const {
    const Offset start = at<Offset>(row);
    return {static_cast<const char*>(text[0]) + start, static_cast<std::size_t>(at<Offset>(row + 1) - start)};
  }

  std::string_view view_at(std::int64_t row) const {
    struct View { std::int32_t size, prefix, buffer, start; };
    const View view = at<View>(row);
    const char* inlined = values + (offset + row) * stride + sizeof view.size;
    return {view.size <= 12 ? inlined : static_cast<const char*>(text[view.buffer]) + view.start,
            static_cast<std::size_t>(view.size)};
  }
};

// Calls use(T{}) with the chunk's type of number.
template <class Use>
bool with_number_type(const Chunk& chunk, const Use& use) {
  switch (chunk.type) {
    case 'c': return use(std::int8_t{});
    case 'C': return use(std::uint8_t{});
    case 's': return use(std::int16_t{});
    case 'S': return use(std::uint16_t{});
    case 'i': return use(std::int32_t{});
    case 'I': return use(std::uint32_t{});
    case 'l': return use(std::int64_t{});
    case 'L': return use(std::uint64_t{});
    case 'f': return use(float{});
    case 'g': return use(double{});
    case '?': return use(bool{});  // NumPy's, of one byte.
    default: return false;
  }
}

// What lies under a null is undefined, so it is never read. An infinite cell is not ordinary.
template <class CellAt>
bool fill(const Chunk& chunk, std::int64_t first, std::int64_t count, double* __restrict out, const CellAt& cell_at) {
  if (chunk.validity)
    for (std::int64_t i = 0; i < count; ++i) out[i] = chunk.is_null(first + i) ? NAN : cell_at(first + i);
  else
    for (std::int64_t i = 0; i < count; ++i) out[i] = cell_at(first + i);
  if constexpr (std::is_floating_point_v<decltype(cell_at(0))>) {
    double infinite = 0;
    for (std::int64_t i = 0; i < count; ++i) infinite = std::abs(out[i]) == INFINITY ? 1 : infinite;
    return !infinite;
  }
  return true;
}

template <class T>
auto number_at(const Chunk& chunk, std::int64_t row) {
  if constexpr (std::is_same_v<T, bool>)
    return chunk.at<std::uint8_t>(row) != 0;
  else if constexpr (std::is_integral_v<T>)
    return chunk.at<T>(row);
  else
    return static_cast<double>(chunk.at<T>(row));
}

inline bool read_numbers(Chunk chunk, std::int64_t first, std::int64_t count, double* out) {
  if (chunk.dictionary) return false;
  if (chunk.type == 'b')
    return fill(chunk, first, count, out, [&](std::int64_t row) { return Chunk::bit(chunk.values, chunk.offset + row); });
  return with_number_type(chunk, [&](auto zero) {
    return fill(chunk, first, count, out, [&](std::int64_t row) { return number_at<decltype(zero)>(chunk, row); });
  });
}

// By way of whole microseconds, as `to_days` goes.
inline bool read_days(Chunk chunk, std::int64_t first, std::int64_t count, double* out) {
  constexpr double kMicrosecondsInADay = 86'400e6;
  if (chunk.type == 'D') return fill(chunk, first, count, out, [&](std::int64_t row) { return chunk.at<std::int32_t>(row); });
  if (chunk.type != 'T') return false;
  const bool is_finer = chunk.ticks_per_second > 1'000'000;
  const double microseconds = is_finer ? 1 : 1'000'000 / chunk.ticks_per_second;
  return fill(chunk, first, count, out, [&](std::int64_t row) {
    const std::int64_t ticks = chunk.at<std::int64_t>(row);
    return static_cast<double>(is_finer ? ticks / 1'000 : ticks) * microseconds / kMicrosecondsInADay;
  });
}

inline bool read_codes(Chunk chunk, const LabelTable& labels, std::int64_t first, std::int64_t count, double* out);

inline bool read_dictionary(const Chunk& chunk, const LabelTable& labels, std::int64_t first, std::int64_t count,
                            double* out) {
  const Chunk& cells = *chunk.dictionary;
  const auto look_up = [&](std::int64_t index) {
    double code;
    return index >= 0 && index < cells.rows && read_codes(cells, labels, index, 1, &code) ? code : INFINITY;
  };
  std::vector<double> codes(cells.rows <= count ? cells.rows : 0);
  for (std::size_t index = 0; index < codes.size(); ++index) codes[index] = look_up(index);
  return with_number_type(chunk, [&](auto zero) {
    return fill(chunk, first, count, out, [&](std::int64_t row) {
      const auto index = static_cast<std::int64_t>(number_at<decltype(zero)>(chunk, row));
      return static_cast<std::size_t>(index) < codes.size() ? codes[index] : look_up(index);
    });
  });
}

inline bool read_codes(Chunk chunk, const LabelTable& labels, std::int64_t first, std::int64_t count, double* out) {
  const auto code_of = [&](std::string_view text) -> double {
    const int code = labels.code(text);
    return code < 0 ? INFINITY : static_cast<double>(code);
  };
  const auto each = [&](auto text_at) {
    return fill(chunk, first, count, out, [&](std::int64_t row) { return code_of(text_at(row)); });
  };
  const auto truth = [](bool is_true) { return std::string_view(is_true ? "True" : "False"); };
  if (chunk.dictionary) return read_dictionary(chunk, labels, first, count, out);
  switch (chunk.type) {
    case 'u': return each([&](std::int64_t row) { return chunk.string_at<std::int32_t>(row); });
    case 'U': return each([&](std::int64_t row) { return chunk.string_at<std::int64_t>(row); });
    case 'v': return each([&](std::int64_t row) { return chunk.view_at(row); });
    case 'b': return each([&](std::int64_t row) { return truth(Chunk::bit(chunk.values, chunk.offset + row)); });
  }
  return with_number_type(chunk, [&](auto zero) {
    using T = decltype(zero);
    const auto code_of_whole = [&](auto number) {
      char digits[24];
      return code_of({digits, static_cast<std::size_t>(std::to_chars(digits, digits + sizeof digits, number).ptr - digits)});
    };
    return fill(chunk, first, count, out, [&](std::int64_t row) -> double {
      const auto cell = number_at<T>(chunk, row);
      if constexpr (std::is_same_v<T, bool>)
        return code_of(truth(cell));
      else if constexpr (std::is_integral_v<T>)
        return code_of_whole(cell);
      else if (std::abs(cell) < 1e9 && cell == static_cast<int>(cell))  // pandas' integers with gaps.
        return code_of_whole(static_cast<int>(cell));
      else
        return std::isnan(cell) ? NAN : INFINITY;
    });
  });
}

}  // namespace tomrt
