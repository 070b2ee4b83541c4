// Cheap lower bounds on the squared distances from a few rows to a group of 16 points.
//
// They come from |x|^2 + |c|^2 - 2 x.c after centring, less all that rounding could have added.
// With many features, x and c are first rounded to 16 bits, which doubles the rate of products.
// A bound only decides what is measured exactly, so its looseness costs time and never a winner.
#pragma once

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <vector>

#include "simd.h"

constexpr int kGroup = 16;
constexpr int kParts = kGroup / LANES;
constexpr int kMostPlaces = 1024;  // for best_two
constexpr float kRounding = 0x1p-24f;
constexpr float kUnderflow = 1e-30f;
constexpr float kOverflow = 1e36f;

// What a vector keeps beside its words. Its words times `step` are its centred values.
struct Size {
  float norm, step;
  bool usable() const { return norm < kOverflow; }
};

template <class T, bool Short>
class Screen {
 public:
  using Word = std::conditional_t<Short, int32_t, float>;
  static constexpr int kRowsAtOnce = 8 / kParts;  // their sums must stay in registers

  // `members` lists the points group by group, with -1 for an empty place.
  Screen(const T* points, const std::vector<int32_t>& members, const T* origin, int64_t d)
      : origin_(origin),
        d_(d),
        words_(Short ? (d + 1) / 2 : d),
        panels_(members.size() * words_),
        norms_(members.size(), INFINITY),
        steps_(members.size()),
        places_(members.size()) {
    std::iota(places_.begin(), places_.end(), 0);
    // Rounding moves a vector by at most this share of its length, and 2|x||c| <= |x|^2 + |c|^2.
    double moved = (Short ? 0.5 * std::sqrt(d) / kLength : 0) + 6 * kRounding;
    keep_ = 1 - 1.01 * (2 * moved + moved * moved + (2 * d + 16) * kRounding);
    std::vector<Word> row(words_);
    for (size_t place = 0; place < members.size(); ++place) {
      if (members[place] < 0) continue;
      const Size size = size_of(points + members[place] * d);
      encode(points + members[place] * d, size, row.data());
      usable &= size.usable();
      norms_[place] = size.norm, steps_[place] = -2 * size.step;
      Word* lane = &panels_[place / kGroup * kGroup * words_ + place % kGroup];
      for (int64_t j = 0; j < words_; ++j) lane[j * kGroup] = row[j];
    }
  }

  bool usable = true;  // false if some point is too large for float32, or NaN
  int64_t words() const { return words_; }

  [[gnu::always_inline]] Size size_of(const T* x) const {
    const T norm = squared_distance<T>(x, origin_, d_);
    if (!(norm < kOverflow)) return {INFINITY, 1};
    return {keep_ * float(norm) - kUnderflow,
            Short ? std::sqrt(float(norm) + kUnderflow) * (1 / kLength) : 1};
  }

  [[gnu::always_inline]] void encode(const T* x, Size size, Word* out) const {
    const T* origin = origin_;
    const int64_t d = d_;
    if constexpr (Short) {
      const float gain = 1 / size.step, shift = 0x1.8p23f;  // adding this rounds into the low bits
      auto rounded = [&](int64_t j) {
        using Wide = Vector<T>;
        return (Ints)(__builtin_convertvector(load<Wide>(x + j) - load<Wide>(origin + j), Floats) *
                          gain +
                      shift);
      };
      // Which features share a word does not matter, as long as rows and codes agree.
      int64_t j = 0;
      for (; j + 2 * LANES <= d; j += 2 * LANES)
        store(out + j / 2, pair_up(rounded(j), rounded(j + LANES)));
      auto one = [&](int64_t i) {
        const float value = i < d ? float(x[i] - origin[i]) * gain + shift : 0;
        return load<int32_t>(&value);
      };
      for (; j < d; j += 2) out[j / 2] = pair_up(one(j), one(j + 1));
    } else {
      for_features(d, [&](int64_t j) { out[j] = float(x[j] - origin[j]); });
    }
  }

  // Calls sink(row, bounds) for each listed row. The list is readable for kRowsAtOnce past `count`.
  template <class Sink>
  void bound(int64_t group, const uint8_t* list, int count, const Word* rows, const Size* sizes,
             Sink sink) const {
    using Words = Vector<Word>;
    const int64_t words = words_;
    const Word* panel = &panels_[group * kGroup * words];
    const float *norms = &norms_[group * kGroup], *steps = &steps_[group * kGroup];
    for (int first = 0; first < count; first += kRowsAtOnce) {
      const Word* row[kRowsAtOnce];
      Words dots[kRowsAtOnce][kParts];
#pragma GCC unroll 12
      for (int i = 0; i < kRowsAtOnce; ++i) {
        row[i] = rows + list[first + i] * words;
        for (int p = 0; p < kParts; ++p) dots[i][p] = Words{};
      }
      for (int64_t j = 0; j < words; ++j) {
#pragma GCC unroll 12
        for (int i = 0; i < kRowsAtOnce; ++i) {
#pragma GCC unroll 4
          for (int p = 0; p < kParts; ++p) {
            Words codes = load<Words>(panel + j * kGroup + p * LANES), value = row[i][j] - Words{};
            if constexpr (Short)
              dots[i][p] += pair_products(codes, value);
            else
              dots[i][p] += codes * value;
          }
        }
      }
#pragma GCC unroll 12
      for (int i = 0; i < kRowsAtOnce; ++i) {
        if (first + i == count) return;
        const int r = list[first + i];
        Floats bounds[kParts];
#pragma GCC unroll 4
        for (int p = 0; p < kParts; ++p) {
          Floats dot = __builtin_convertvector(dots[i][p], Floats);
          if constexpr (Short) dot *= sizes[r].step;
          bounds[p] = load<Floats>(norms + p * LANES) + sizes[r].norm +
                      dot * load<Floats>(steps + p * LANES);
        }
        sink(r, bounds);
      }
    }
  }

  // For a small codebook, where work per row would dominate: with one row in each lane, gives each
  // row's most promising place and a lower bound for all the others. `columns` is scratch space.
  [[gnu::noinline]] void best_two(const T* x, int rows, float* columns, int32_t* place,
                                  float* others) const {
    static_assert(!Short);
    constexpr int32_t kPlace = kMostPlaces - 1;  // rides in the low bits of its bound
    const int64_t d = d_, places = norms_.size();
    const T* origin = origin_;
    for (int r = 0; r < rows; ++r) {
      float* column = columns + r / LANES * LANES * d + r % LANES;
      for_features(d, [&](int64_t j) { column[j * LANES] = -2 * float(x[r * d + j] - origin[j]); });
    }
    for (int r = 0; r < rows; r += LANES, columns += LANES * d) {
      Floats norm{};
      for (int64_t j = 0; j < d; ++j)
        norm += load<Floats>(columns + j * LANES) * load<Floats>(columns + j * LANES);
      norm = keep_ / 4 * norm - kUnderflow;
      Ints first = INT32_MAX - Ints{}, second = first;
      for (int64_t start = 0; start < places; start += 8) {
        const float* panel = &panels_[start / kGroup * kGroup * d + start % kGroup];
        Floats bounds[8];
        for (int i = 0; i < 8; ++i) bounds[i] = norm + norms_[start + i];
        for (int64_t j = 0; j < d; ++j)
          for (int i = 0; i < 8; ++i)
            bounds[i] += load<Floats>(columns + j * LANES) * panel[j * kGroup + i];
        for (int i = 0; i < 8; ++i) {
          const Ints key = ((Ints)bounds[i] & ~kPlace) | places_[start + i];
          second = lesser(second, greater(first, key)), first = lesser(first, key);
        }
      }
      store(place + r, first & kPlace), store(others + r, second & ~kPlace);
    }
  }

 private:
  static constexpr float kLength = 32000;  // of a rounded vector, so that no product overflows
  const T* origin_;
  int64_t d_, words_;
  float keep_;
  std::vector<Word> panels_;
  std::vector<float> norms_, steps_;
  std::vector<int32_t> places_;  // 0, 1, 2, ...: loading them leaves the registers to the sums
};
