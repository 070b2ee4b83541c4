// The leading logits of each row, from x W^T + b, without ever storing a table of rows by codes.
//
// A level is set for each row: `reach` below its largest logit or, if `pooled`, where the heights
// of all the logits above it add up to `reach`. The rows of a tile lie in the lanes of two vectors,
// so that finding the level takes no branch and no shuffle.
//
// With many features the products are first taken in 16 bits, at twice the rate. That only picks
// candidates, with a margin for all that rounding could do, and their logits are then taken again.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

template <class T>
struct LeadingProblem {
  int64_t rows, d, n_codes, width, tasks;
  T reach;
  bool pooled;
  const T *x, *weight, *bias;
  int32_t* code;  // (rows, width): those above the level, then -1; all -1 if they do not fit
  T* height;      // (rows, width): how far above it, then 0
};

template <class T, bool Short = false>
class Leading {
  static constexpr int kLanes = LANES * sizeof(float) / sizeof(T);
  static constexpr int kCodesAtOnce = LANES == 16 ? 12 : Short ? 5 : 6;  // to stay in registers
  static constexpr int64_t kClasses = 32;
  static constexpr T kLength = 32000;  // of a rounded vector, so that no product overflows
  using V = Vector<T, kLanes>;
  using Word = std::conditional_t<Short, int32_t, T>;
  using Words = Vector<Word, kLanes>;

 public:
  static constexpr int kRows = 2 * kLanes;

  explicit Leading(const LeadingProblem<T>& problem)
      : q(problem),
        words_(Short ? (q.d + 1) / 2 : q.d),
        columns_(2 * words_),
        logits_(q.n_codes + kCodesAtOnce),
        found_(q.n_codes + kClasses),
        found_codes_(q.n_codes * kRows),
        marks_(q.n_codes + 2) {
    if constexpr (Short) {
      rounded_.resize((q.n_codes + 1) * words_);
      for (int64_t y = 0; y < q.n_codes; ++y) {
        const T length = length_of(q.weight + y * q.d);
        if (length > longest_ || length != length) longest_ = length;
      }
      for (int64_t y = 0; y < q.n_codes; ++y)
        round(q.weight + y * q.d, longest_, &rounded_[y * words_]);
    }
  }

  void run(int64_t task) {
    const int64_t tiles = (q.rows + kRows - 1) / kRows;
    for (int64_t tile = tiles * task / q.tasks; tile < tiles * (task + 1) / q.tasks; ++tile) {
      const int64_t first = tile * kRows, rows = std::min<int64_t>(kRows, q.rows - first);
      multiply(first, rows);
      int32_t count[kRows] = {};
      gather_candidates(count);
      const int64_t most = *std::max_element(count, count + kRows);
      subtract_largest(count, most);
      const Line level = level_of(found_.data(), most);
      for (int r = 0; r < rows; ++r) write(first + r, r, count[r], level.at(r));
    }
  }

 private:
  // One value for each row of the tile.
  struct Line {
    V half[2];
    T& at(int row) { return reinterpret_cast<T*>(half)[row]; }
    T at(int row) const { return reinterpret_cast<const T*>(half)[row]; }
  };

  T length_of(const T* x) const { return std::sqrt(dot<kLanes>(x, x, q.d) + T(1e-30)); }

  // Feature j shares a word with j + d / 2. The last vector may overlap the one before.
  void round(const T* x, T length, Word* out) const {
    const T gain = kLength / length, shift = 0x1.8p23f;  // adding this rounds into the low bits
    auto rounded = [&](int64_t j) { return (Ints)(load<V>(x + j) * gain + shift); };
    auto pack = [&](int64_t j) { store(out + j, pair_up(rounded(j), rounded(j + q.d / 2))); };
    for (int64_t j = 0; j + kLanes < words_; j += kLanes) pack(j);
    pack(words_ - kLanes);
    if (q.d % 2) out[0] &= 0xffff;  // the middle feature came twice
  }

  void multiply(int64_t first, int64_t rows) {
    const int64_t words = words_, last = q.n_codes - 1;
    Words* columns = columns_.data();
    const Word* weights;
    Line step;
    for (int r = 0; r < kRows; ++r) {
      const Word* row;
      x_[r] = q.x + (first + std::min<int64_t>(r, rows - 1)) * q.d;
      if constexpr (Short) {
        const T length = length_of(x_[r]);
        round(x_[r], length, &rounded_[q.n_codes * words]);
        row = &rounded_[q.n_codes * words], weights = rounded_.data();
        step.at(r) = length * longest_ / (kLength * kLength);
        // Rounding moves each vector by up to sqrt(d) / 2 steps; the rest covers float32's own.
        const T root = std::sqrt(T(q.d));
        error_.at(r) = length * longest_ * (T(1.01) * root / kLength + (q.d + 16) * T(0x1p-23));
      } else {
        row = x_[r], weights = q.weight;
      }
      for (int64_t j = 0; j < words; ++j) reinterpret_cast<Word*>(columns)[j * kRows + r] = row[j];
    }
    for (int64_t start = 0; start <= last; start += kCodesAtOnce) {
      const Word* weight[kCodesAtOnce];
      Words sums[kCodesAtOnce][2];
#pragma GCC unroll 12
      for (int i = 0; i < kCodesAtOnce; ++i)
        weight[i] = weights + std::min(start + i, last) * words, sums[i][0] = sums[i][1] = Words{};
      for (int64_t j = 0; j < words; ++j) {
        const Words low = columns[2 * j], high = columns[2 * j + 1];
#pragma GCC unroll 12
        for (int i = 0; i < kCodesAtOnce; ++i) {
          const Words w = weight[i][j] - Words{};
          if constexpr (Short)
            sums[i][0] += pair_products(low, w), sums[i][1] += pair_products(high, w);
          else
            sums[i][0] += low * w, sums[i][1] += high * w;
        }
      }
#pragma GCC unroll 12
      for (int i = 0; i < kCodesAtOnce; ++i) {
        const T bias = q.bias[std::min(start + i, last)];
#pragma GCC unroll 2
        for (int h = 0; h < 2; ++h) {
          const V sum = __builtin_convertvector(sums[i][h], V);
          logits_[start + i].half[h] = Short ? sum * step.half[h] + bias : sum + bias;
        }
      }
    }
  }

  // Lists each row's logits above a floor that its level cannot be under.
  void gather_candidates(int32_t* count) {
    const int64_t m = q.n_codes, classes = std::min(m, kClasses);
    const Line* logits = logits_.data();
    Line* found = found_.data();
    std::copy_n(logits, classes, found);
    for (int64_t y = classes; y < m; ++y)
      for (int h = 0; h < 2; ++h)
        found[y % kClasses].half[h] = greater(logits[y].half[h], found[y % kClasses].half[h]);
    // The best logits of the classes alone give nearly the true level.
    const Line top = subtract_largest(nullptr, classes);
    Line floor = level_of(found, classes);
    for (int h = 0; h < 2; ++h) {
      const V size = greater(top.half[h], -top.half[h]) + q.reach;
      floor.half[h] += top.half[h];
      if (Short) floor.half[h] -= 2 * error_.half[h] + T(0x1p-20) * size;
    }

    // A mark is a code and the rows that it is a candidate for. NaN is a candidate, to be seen.
    const V low = floor.half[0], high = floor.half[1];
    uint64_t *marks = marks_.data(), *end = marks;
    for (int64_t y = 0; y < m; ++y) {
      const uint32_t under = below(logits[y].half[0], low) | below(logits[y].half[1], high)
                                                                 << kLanes;
      const uint32_t rows = under ^ uint32_t((uint64_t{1} << kRows) - 1);
      *end = uint64_t(y) << 32 | rows;
      end += rows != 0;
    }
    int32_t* codes = found_codes_.data();
    for (uint64_t mark = *marks; marks < end;) {
      const int r = __builtin_ctzll(mark), y = mark >> 32;
      const int64_t slot = count[r]++;
      codes[slot * kRows + r] = y;
      found[slot].at(r) =
          Short ? dot<kLanes>(x_[r], q.weight + y * q.d, q.d) + q.bias[y] : logits[y].at(r);
      mark &= mark - 1;
      const uint64_t is_spent = uint32_t(mark) == 0;  // as a branch, this would be a coin toss
      mark ^= (mark ^ marks[1]) & -is_spent, marks += is_spent;
    }
  }

  // Of the first `count` values found for each row, or `most` for all. Any after those are cleared.
  Line subtract_largest(const int32_t* count, int64_t most) {
    const V lowest = T(-INFINITY) - V{};
    Line *found = found_.data(), lengths, top{{lowest, lowest}};
    for (int r = 0; r < kRows; ++r) lengths.at(r) = count ? count[r] : most;
    for (int64_t i = 0; i < most; ++i)
      for (int h = 0; h < 2; ++h) {
        found[i].half[h] = lengths.half[h] > T(i) ? found[i].half[h] : lowest;
        top.half[h] = greater(found[i].half[h], top.half[h]);
      }
    for (int64_t i = 0; i < most; ++i)
      for (int h = 0; h < 2; ++h) found[i].half[h] -= top.half[h];
    return top;
  }

  // For values whose largest is 0. A pooled level rises by Newton's method.
  Line level_of(const Line* values, int64_t size) const {
    Line level{{-q.reach - V{}, -q.reach - V{}}};
    for (uint32_t rose = q.pooled; rose;) {
      V total[2] = {}, above[2] = {};
      for (int64_t i = 0; i < size; ++i)
        for (int h = 0; h < 2; ++h) {
          const V value = values[i].half[h];
          total[h] += value > level.half[h] ? value : V{};
          above[h] += value > level.half[h] ? 1 - V{} : V{};
        }
      rose = 0;
      for (int h = 0; h < 2; ++h) {
        const V next = (total[h] - q.reach) / above[h];
        rose |= below(level.half[h], next), level.half[h] = greater(next, level.half[h]);
      }
    }
    return level;
  }

  void write(int64_t row, int r, int64_t count, T level) const {
    const int64_t width = q.width;
    int32_t* code = q.code + row * width;
    T* height = q.height + row * width;
    std::fill_n(code, width, -1), std::fill_n(height, width, 0);
    for (int64_t i = 0, kept = 0; i < count; ++i) {
      const T above = found_[i].at(r) - level;
      if (above <= 0) continue;
      if (kept == width) {
        std::fill_n(code, width, -1), std::fill_n(height, width, 0);
        return;
      }
      code[kept] = found_codes_[i * kRows + r], height[kept++] = above;
    }
  }

  const LeadingProblem<T> q;
  const int64_t words_;
  std::vector<Words> columns_;
  std::vector<Word> rounded_;  // the weights, and then one row
  std::vector<Line> logits_, found_;
  std::vector<int32_t> found_codes_;
  std::vector<uint64_t> marks_;
  const T* x_[kRows];
  T longest_ = 0;
  Line error_ = {};
};
