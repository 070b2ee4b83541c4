// Cheap lower bounds on the squared distances from a few rows to a group of 16 points.
//
// They come from |x|^2 + |c|^2 - 2 x.c after centring, less all that rounding could have added.
// With many features, x and c are first rounded to 16 or 8 bits, and `Packed` two or four to a
// word, which multiplies the rate of products by as much.
// A bound only decides what is measured exactly, so its looseness costs time and never a winner.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <type_traits>
#include <vector>

#include "simd.h"

constexpr int kGroup = 16;
constexpr int kParts = kGroup / LANES;
constexpr int kShortFrom = std::max(20, 2 * LANES);  // features, from which 16 bits pay
constexpr float kRounding = 0x1p-24f;
constexpr float kUnderflow = 1e-30f;
constexpr float kOverflow = 1e36f;

using TileRow = uint16_t;  // not a char type, whose stores could change any value

// What a vector keeps beside its words. Its words times `step` are its centred values.
struct Size {
  float norm, step;
  const int32_t *gaps = nullptr, *gaps_end = nullptr;  // the features that it lacks
  float lost = 0, length = 0;  // in bytes: more than the lengths of the rounding, and of the vector
  int32_t bias = 0;            // in bytes: what makes up for a code's bytes being 128 too large
  bool usable() const { return norm < kOverflow; }
};

struct InTurn {
  template <class Body>
  void operator()(int64_t count, Body body) const {
    for (int64_t i = 0; i < count; ++i) body(i);
  }
};

// In each lane, the least two of up to 256 numbered bounds. The number rides in the low bits.
class LeastTwo {
 public:
  void offer(Floats bound, int32_t number) {
    const Ints key = ((Ints)bound & ~kNumber) | number;
    second_ = lesser(second_, greater(first_, key)), first_ = lesser(first_, key);
  }
  Ints number() const { return first_ & kNumber; }
  Floats runner_up() const { return (Floats)(second_ & ~kNumber); }

 private:
  static constexpr int32_t kNumber = 255;
  Ints first_ = (Ints)(INFINITY - Floats{}), second_ = first_;
};

template <class T, int Packed>
class Screen {
 public:
  using Word = std::conditional_t<Packed == 1, float, int32_t>;
  using Words = Vector<Word>;
  static constexpr int kRowsAtOnce = 8 / kParts;  // their sums must stay in registers

  // `members` lists the points group by group, with -1 for an empty place. A row with gaps must
  // have the origin's values in them. `spread(count, body)` calls body(i) for each i below count.
  template <class Spread = InTurn>
  Screen(const T* points, const std::vector<int32_t>& members, const T* origin, int64_t d,
         bool gaps = false, Spread spread = {})
      : origin_(origin),
        d_(d),
        words_((d + Packed - 1) / Packed),
        panels_(new Words[members.size() / LANES * words_]),
        norms_(members.size(), INFINITY),
        steps_(members.size()),
        losses_(Packed == 4 ? members.size() : 0),
        lengths_(losses_),
        squares_(gaps ? members.size() * d : 0) {
    // Rounding moves a vector by at most this share of its length, and 2|x||c| <= |x|^2 + |c|^2.
    double moved = (Packed == 2 ? 0.5 * std::sqrt(d) / kLength : 0) + 6 * kRounding;
    keep_ = 1 - 1.01 * (2 * moved + moved * moved + ((gaps ? 5 : 2) * d + 16) * kRounding);
    spread(members.size() / kGroup, [&](int64_t group) { prepare(points, members, group, gaps); });
  }

  void prepare(const T* points, const std::vector<int32_t>& members, int64_t group, bool gaps) {
    const int64_t d = d_;
    std::vector<Word> row(words_);
    std::fill_n(&panels_[group * kParts * words_], kParts * words_, Words{});
    for (int64_t place = group * kGroup; place < (group + 1) * kGroup; ++place) {
      if (members[place] < 0) continue;
      Size size = size_of(points + members[place] * d, d);
      encode(points + members[place] * d, d, size, row.data());
      if (!size.usable()) usable = false;
      norms_[place] = size.norm, steps_[place] = -2 * size.step;
      if constexpr (Packed == 4) {
        losses_[place] = 2 * size.lost, lengths_[place] = 2 * size.length;
        for (Word& word : row) word ^= int32_t(0x80808080);
      }
      Word* lane = reinterpret_cast<Word*>(&panels_[place / kGroup * kParts * words_]);
      for (int64_t j = 0, end = words_; j < end; ++j) lane[j * kGroup + place % kGroup] = row[j];
      for (int64_t j = 0; j < d && gaps; ++j) {
        const T centred = points[members[place] * d + j] - origin_[j];
        squares_[(place / kGroup * d + j) * kGroup + place % kGroup] = centred * centred;
      }
    }
  }

  std::atomic<bool> usable{true};  // false if some point is too large for float32, or NaN
  int64_t words() const { return words_; }

  [[gnu::always_inline]] Size size_of(const T* x, int64_t d) const {
    const T norm = squared_distance<T>(x, origin_, d);
    if (!(norm < kOverflow)) return {INFINITY, 1};
    const float length = Packed == 1 ? 0 : std::sqrt(float(norm) + kUnderflow);
    Size size{keep_ * float(norm) - kUnderflow, Packed == 2 ? length * (1 / kLength) : 1};
    size.length = kGenerous * length;
    return size;
  }

  // For bytes, it also completes the size.
  [[gnu::always_inline]] void encode(const T* x, int64_t d, Size& size, Word* out) const {
    const T* origin = origin_;
    if constexpr (Packed == 4) {
      encode_bytes(x, d, size, out);
    } else if constexpr (Packed == 2) {
      const float gain = 1 / size.step, shift = 0x1.8p23f;  // adding this rounds into the low bits
      auto rounded = [&](int64_t j) {
        using Wide = Vector<T>;
        return (Ints)(__builtin_convertvector(load<Wide>(x + j) - load<Wide>(origin + j), Floats) *
                          gain +
                      shift);
      };
      // Feature j shares a word with j + d / 2. The last vector may overlap the one before.
      auto pack = [&](int64_t j) { store(out + j, pair_up(rounded(j), rounded(j + d / 2))); };
      for (int64_t j = 0; j + LANES < words_; j += LANES) pack(j);
      pack(words_ - LANES);
      if (d % 2) out[0] &= 0xffff;  // the middle feature came twice
    } else {
#pragma GCC ivdep
      for (int64_t j = 0; j < d; ++j) out[j] = float(x[j] - origin[j]);
    }
  }

  // Calls sink(row, bounds) for each listed row. The list is readable for kRowsAtOnce past `count`.
  template <class Sink>
  void bound(int64_t group, const TileRow* list, int count, const Word* rows, const Size* sizes,
             Sink sink) const {
    const int64_t words = words_;
    const Words* panel = &panels_[group * kParts * words];
    const float *norms = &norms_[group * kGroup], *steps = &steps_[group * kGroup];
    for (int first = 0; first < count; first += kRowsAtOnce) {
      const Word* row[kRowsAtOnce];
      Words dots[kRowsAtOnce][kParts];
#pragma GCC unroll 12
      for (int i = 0; i < kRowsAtOnce; ++i) {
        row[i] = rows + list[first + i] * words;
        for (int p = 0; p < kParts; ++p) dots[i][p] = Words{};
        if constexpr (Packed == 4)
          for (int p = 0; p < kParts; ++p) dots[i][p] += sizes[list[first + i]].bias;
      }
      for (int64_t j = 0; j < words; ++j) {
#pragma GCC unroll 12
        for (int i = 0; i < kRowsAtOnce; ++i) {
#pragma GCC unroll 4
          for (int p = 0; p < kParts; ++p) {
            Words codes = panel[j * kParts + p], value = row[i][j] - Words{};
            if constexpr (Packed == 4)
              dots[i][p] = add_quad_products(dots[i][p], codes, value);
            else if constexpr (Packed == 2)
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
          if constexpr (Packed > 1) dot *= sizes[r].step;
          bounds[p] = load<Floats>(norms + p * LANES) + sizes[r].norm +
                      dot * load<Floats>(steps + p * LANES);
          if constexpr (Packed == 4) {
            const int64_t place = group * kGroup + p * LANES;
            bounds[p] -= sizes[r].lost * load<Floats>(&lengths_[place]) +
                         (sizes[r].length + sizes[r].lost) * load<Floats>(&losses_[place]);
          }
        }
        for (const int32_t* j = sizes[r].gaps; j != sizes[r].gaps_end; ++j)
          for (int p = 0; p < kParts; ++p)
            bounds[p] -= load<Floats>(&squares_[(group * d_ + *j) * kGroup + p * LANES]);
        sink(r, bounds);
      }
    }
  }

  // For a small codebook, where work per row would dominate: with one row in each lane, gives each
  // row's most promising place and a lower bound for all the others. `columns` is scratch space.
  // The places form strips of four. Any other code differs from the best in strip or in seat, so
  // the least bound of each strip and of each seat is all that need be kept.
  template <class Features>
  [[gnu::noinline]] void best_two(const T* x, int rows, Features d, float* columns, int32_t* place,
                                  float* others) const {
    static_assert(Packed == 1);
    constexpr int kRows = 2 * LANES, kSeats = 4;
    const float* panels = reinterpret_cast<const float*>(panels_.get());
    for (int r = 0; r < rows; ++r) {
      float* column = columns + (r & -kRows) * d + (r & (kRows - 1));
      for (int64_t j = 0; j < d; ++j) column[j * kRows] = -2 * float(x[r * d + j] - origin_[j]);
    }
    for (int r = 0; r < rows; r += kRows, columns += kRows * d) {
      auto column = [&](int64_t j, int h) { return load<Floats>(columns + j * kRows + h * LANES); };
      Floats norm[2] = {}, in_seat[2][kSeats];
      LeastTwo strips[2];
      for (int h = 0; h < 2; ++h) {
        for (int64_t j = 0; j < d; ++j) norm[h] += column(j, h) * column(j, h);
        norm[h] = keep_ / 4 * norm[h] - kUnderflow;
        for (Floats& least : in_seat[h]) least = INFINITY - Floats{};
      }
      for (size_t start = 0; start < norms_.size(); start += kSeats) {
        const float* panel = panels + start / kGroup * kGroup * d + start % kGroup;
        Floats bounds[2][kSeats];
        for (int i = 0; i < kSeats; ++i) bounds[0][i] = bounds[1][i] = norms_[start + i] - Floats{};
        for (int64_t j = 0; j < d; ++j)
          for (int i = 0; i < kSeats; ++i)
            for (int h = 0; h < 2; ++h) bounds[h][i] += column(j, h) * panel[j * kGroup + i];
        for (int h = 0; h < 2; ++h) {
          const Floats* to = bounds[h];
          for (int i = 0; i < kSeats; ++i) in_seat[h][i] = lesser(in_seat[h][i], to[i]);
          const Floats in_strip = lesser(lesser(to[0], to[1]), lesser(to[2], to[3]));
          strips[h].offer(in_strip + norm[h], start / kSeats);
        }
      }
      for (int h = 0; h < 2; ++h) {
        LeastTwo seats;
        for (int i = 0; i < kSeats; ++i) seats.offer(in_seat[h][i] + norm[h], i);
        store(place + r + h * LANES, strips[h].number() * kSeats + seats.number());
        store(others + r + h * LANES, lesser(strips[h].runner_up(), seats.runner_up()));
      }
    }
  }

 private:
  // Sums of 255 * 127 fit in 32 bits for the 65,536 features that rows may have.
  // The last vector of values may overlap the one before.
  void encode_bytes(const T* x, int64_t d, Size& size, Word* out) const {
    auto centred = [&](int64_t j) {
      return __builtin_convertvector(load<Vector<T>>(x + j) - load<Vector<T>>(origin_ + j), Floats);
    };
    Floats largest = centred(d - LANES) * centred(d - LANES), lost = {};
    for (int64_t j = 0; j + LANES < d; j += LANES)
      largest = greater(largest, centred(j) * centred(j));
    const float squared = fold<float>(largest, [](auto a, auto b) { return greater(a, b); });
    size.step = std::sqrt(squared + kUnderflow) * (1.0f / 127);
    const float gain = 1 / size.step, shift = 0x1.8p23f;
    Ints sum = {};
    out[words_ - 1] = 0;
    for (int64_t j = 0; j < d; j += LANES) {
      const int64_t first = std::min(j, d - LANES);
      const Floats scaled = centred(first) * gain;
      const Ints whole = (Ints)(scaled + shift) - (Ints)(shift - Floats{});
      const Floats rest = scaled - __builtin_convertvector(whole, Floats);
      const auto bytes = __builtin_convertvector(whole, Vector<int8_t>);
      std::memcpy(reinterpret_cast<char*>(out) + first, &bytes, LANES);
      lost += rest * rest, sum += lane_numbers() >= int32_t(j - first) ? whole : Ints{};
    }
    auto add = [](auto a, auto b) { return a + b; };
    size.lost = kGenerous * size.step * std::sqrt(fold<float>(lost, add));
    size.bias = -128 * fold<int32_t>(sum, add);
  }

  static constexpr float kGenerous = 1.01f;  // outweighs the rounding of a length
  static constexpr float kLength = 32000;  // of a rounded vector, so that no product overflows
  const T* origin_;
  int64_t d_, words_;
  float keep_;
  std::unique_ptr<Words[]> panels_;
  std::vector<float> norms_, steps_, losses_, lengths_, squares_;
};
