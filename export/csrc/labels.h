// Finds UTF-8 text among a column's labels. labels.py defines it.
#pragma once

#include <math.h>
#include <string.h>

#include <cstddef>
#include <cstdint>

namespace tomrt {
namespace {

using Letter = std::uint32_t;

// Texts in rising order and end to end, each with its label's code, or -1 if it fits several.
struct Texts {
  int count;
  const Letter* letters;
  const int *starts, *codes;
};

struct Labels {
  // As they are written, and without their case, spacing and way of writing a number.
  Texts exact, loose;
  // Whether 007 and 1.10 are other labels than 7 and 1.1.
  bool are_identifiers;
};

// A letter in lower case and decomposed, where that can be part of a label, and its combining class.
struct Folding {
  Letter letter, parts[4];
  int combining;
};

struct Alphabet {
  int count;
  const Folding* foldings;
  // Signs of currencies, with the code 0, and the percent sign, with 2.
  Texts units;
};

template <int kRoom>
struct Word {
  Letter letters[kRoom];
  int size = 0;
  bool fits = true;

  void add(Letter letter) {
    fits = fits && size < kRoom;
    if (fits) letters[size++] = letter;
  }
};

constexpr int kAbsent = -2;

inline int find(const Texts& texts, const Letter* letters, int size) {
  for (int low = 0, high = texts.count; low < high;) {
    const int middle = low + (high - low) / 2, length = texts.starts[middle + 1] - texts.starts[middle];
    const Letter* other = texts.letters + texts.starts[middle];
    int i = 0;
    while (i < size && i < length && letters[i] == other[i]) ++i;
    if (i == size && i == length) return texts.codes[middle];
    if (i == size || (i < length && letters[i] < other[i])) high = middle;
    else low = middle + 1;
  }
  return kAbsent;
}

inline const Folding* folding_of(const Alphabet& alphabet, Letter letter) {
  for (int low = 0, high = alphabet.count; letter > 127 && low < high;) {
    const int middle = low + (high - low) / 2;
    if (alphabet.foldings[middle].letter == letter) return alphabet.foldings + middle;
    if (letter < alphabet.foldings[middle].letter) high = middle;
    else low = middle + 1;
  }
  return nullptr;
}

inline bool is_space(Letter x) {
  return (x >= 9 && x <= 13) || (x >= 28 && x <= 32) || x == 0x85 || x == 0xa0 || x == 0x1680 ||
         (x >= 0x2000 && x <= 0x200a) || x == 0x2028 || x == 0x2029 || x == 0x202f || x == 0x205f || x == 0x3000;
}

inline bool is_digit(Letter x) { return x >= '0' && x <= '9'; }

// Bytes that are no UTF-8 give a letter that no label has.
inline Letter next_letter(const unsigned char*& at, const unsigned char* end) {
  const Letter first = *at++;
  if (first < 128) return first;
  int more = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : 1;
  Letter letter = first & (0x3fu >> more);
  for (; more && at < end && (*at & 0xc0) == 0x80; --more) letter = letter << 6 | (*at++ & 0x3fu);
  return more || first < 0xc2 || first > 0xf4 || letter < 128 ? 0xffffffff : letter;
}

template <int kRoom>
void add_folded(const Alphabet& alphabet, Letter letter, Word<kRoom>& word) {
  const Folding* folding = folding_of(alphabet, letter);
  if (!folding) return word.add(letter >= 'A' && letter <= 'Z' ? letter + 32 : letter);
  const auto combining = [&](Letter x) {
    const Folding* found = folding_of(alphabet, x);
    return found ? found->combining : 0;
  };
  for (const Letter part : folding->parts) {
    if (!part) break;
    word.add(part);
    // Accents go in the order of their classes.
    for (int i = word.size - 1; word.fits && i > 0 && combining(part) && combining(word.letters[i - 1]) > combining(part); --i)
      word.letters[i] = word.letters[i - 1], word.letters[i - 1] = part;
  }
}

// A number's loose form is its sign, its digits without outer zeros, "e" and its exponent.
// `mark` is the decimal one. With `grouped`, others may stand between its thousands.
template <int kRoom>
int find_number(const Texts& loose, const Letter* at, const Letter* end, Letter mark, bool grouped, bool negative, int exponent) {
  Word<kRoom> key;
  if (negative) key.add('-');
  int digits = 0, zeros = 0, group = 0, groups = 0;
  const bool starts_with_zero = at < end && *at == '0';
  bool in_fraction = false;
  for (; at < end && *at != 'e' && *at != 'E'; ++at) {
    if (is_digit(*at)) {
      ++digits, group += !in_fraction, exponent -= in_fraction;
      if (*at == '0') zeros += key.size > (negative ? 1 : 0);
      for (; *at != '0' && zeros; --zeros) key.add('0');
      if (*at != '0') key.add(*at);
    } else if (in_fraction) {
      return kAbsent;
    } else if (*at == mark) {
      in_fraction = true;
    } else {
      const bool is_between = *at == '.' || *at == ',' || *at == '\'' || *at == ' ' || *at == 0xa0 || *at == 0x202f || *at == 0x2019;
      if (!grouped || !is_between || group < (groups ? 2 : 1) || group > 3 || starts_with_zero) return kAbsent;
      group = 0, ++groups;
    }
  }
  if (!digits || (groups && group != 3)) return kAbsent;
  if (at < end) {
    const int sign = ++at < end && *at == '-' ? -1 : 1;
    at += at < end && (*at == '-' || *at == '+');
    int power = 0;
    if (at == end || end - at > 3) return kAbsent;
    for (; at < end; ++at) {
      if (!is_digit(*at)) return kAbsent;
      power = 10 * power + static_cast<int>(*at - '0');
    }
    exponent += sign * power;
  }
  exponent += zeros;
  if (key.size == (negative ? 1 : 0)) key.size = exponent = 0;
  key.add('e');
  key.add(static_cast<Letter>(exponent + 0x10000));
  const int code = key.fits ? find(loose, key.letters, key.size) : -1;
  return code == kAbsent ? -1 : code;
}

// Such as $5, (1,234.50), 1,5 or 15%.
template <int kRoom>
int find_amount(const Texts& loose, const Texts& units, const Letter* at, const Letter* end) {
  int minuses = 0, signs = 0, unit = kAbsent;
  for (bool peeled = true; peeled && at < end;) {
    peeled = false;
    for (int size = 4; size > 0 && unit == kAbsent; --size) {
      if (size > end - at) continue;
      if ((unit = find(units, at, size)) != kAbsent) at += size, peeled = true;
      else if ((unit = find(units, end - size, size)) != kAbsent) end -= size, peeled = true;
    }
    if (peeled) continue;
    const bool is_minus = *at == '-' || *at == 0x2212;
    peeled = true;
    if (is_space(*at)) ++at;
    else if (is_space(end[-1])) --end;
    else if (is_minus || *at == '+') ++at, ++signs, minuses += is_minus;
    else if (end - at > 1 && *at == '(' && end[-1] == ')') ++at, --end, ++signs, ++minuses;
    else if (end - at > 1 && end[-1] == '-' && (end[-2] == ',' || end[-2] == '.')) end -= 2;
    else if (end[-1] == '-') --end, ++signs, ++minuses;
    else peeled = false;
  }
  const int exponent = unit == kAbsent ? 0 : -unit;
  const int code = signs > 1 ? -1 : find_number<kRoom>(loose, at, end, '.', true, minuses > 0, exponent);
  return code != kAbsent ? code : find_number<kRoom>(loose, at, end, ',', true, minuses > 0, exponent);
}

// As a program prints a number: no plus sign, exponent or spare zeros, but for a whole one's ".0".
inline bool is_plain(const Letter* at, const Letter* end) {
  at += *at == '-';
  const Letter* point = at;
  while (point < end && is_digit(*point)) ++point;
  if (point == at || (*at == '0' && point - at > 1)) return false;
  for (const Letter* digit = point + 1; digit < end; ++digit)
    if (!is_digit(*digit)) return false;
  return point == end || (*point == '.' && end - point > 1 && (end[-1] != '0' || end - point == 2));
}

// The label's code, or a negative number. No label has more than kRoom letters, even decomposed.
template <int kRoom>
int find_label(const Labels& labels, const Alphabet& alphabet, const char* text, std::size_t length) {
  Word<kRoom> written, loose;
  int kept = 0;
  bool after_space = false;
  const auto *const first = reinterpret_cast<const unsigned char*>(text), *const last = first + length;
  for (const unsigned char* at = first; at < last;) {
    const Letter letter = next_letter(at, last);
    if (written.size || !is_space(letter)) written.add(letter);
    if (!is_space(letter)) kept = written.fits ? written.size : -1;
  }
  int code = kept > 0 ? find(labels.exact, written.letters, kept) : kAbsent;
  if (code != kAbsent) return code;
  for (const unsigned char* at = first; at < last && loose.fits;) {
    const Letter letter = next_letter(at, last);
    if (!is_space(letter) && after_space && loose.size) loose.add(' ');
    if (!(after_space = is_space(letter))) add_folded(alphabet, letter, loose);
  }
  const Letter *start = loose.letters, *const end = start + loose.size;
  start += start < end && *start == '\'';
  if (!loose.fits || start == end) return kAbsent;
  const int size = static_cast<int>(end - start);
  const bool is_signed = *start == '-' || *start == '+';
  code = find_number<kRoom>(labels.loose, start + is_signed, end, '.', false, *start == '-', 0);
  if (code != kAbsent && labels.are_identifiers) {
    const int whole = size > 2 && end[-2] == '.' && end[-1] == '0' ? size - 2 : size;
    const int exact = find(labels.exact, start, whole);
    if (!is_plain(start, end)) return find(labels.exact, start, size);
    return exact >= 0 ? exact : code;
  }
  if (code == kAbsent) code = find(labels.loose, start, size);
  return code == kAbsent && kept > 0 ? find_amount<kRoom>(labels.loose, alphabet.units, written.letters, written.letters + kept) : code;
}

}  // namespace
}  // namespace tomrt
