// The leading logits of each row, from x W^T + b, without ever storing a table of rows by codes.
//
// A level is set for each row: `reach` below its largest logit or, if `pooled`, where the heights
// of all the logits above it add up to `reach`. The rows of a tile lie in the lanes of two vectors,
// so that finding the level takes no branch and no shuffle.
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

template <class T>
class Leading {
  static constexpr int kLanes = LANES * sizeof(float) / sizeof(T);
  static constexpr int kCodesAtOnce = LANES == 16 ? 12 : 6;  // their sums must stay in registers
  static constexpr int64_t kClasses = 32;
  using V = Vector<T, kLanes>;

 public:
  static constexpr int kRows = 2 * kLanes;

  explicit Leading(const LeadingProblem<T>& problem)
      : q(problem),
        columns_(q.d),
        logits_(q.n_codes + kCodesAtOnce),
        found_(q.n_codes + kClasses),
        found_codes_(q.n_codes * kRows),
        marks_(q.n_codes + 2) {}

  void run(int64_t task) {
    const int64_t tiles = (q.rows + kRows - 1) / kRows;
    for (int64_t tile = tiles * task / q.tasks; tile < tiles * (task + 1) / q.tasks; ++tile) {
      const int64_t first = tile * kRows, rows = std::min<int64_t>(kRows, q.rows - first);
      multiply(first, rows);
      int32_t count[kRows] = {};
      const int64_t most = gather_candidates(count);
      const Line level = q.pooled ? pool(found_.data(), most) : Line{{floor_[0], floor_[1]}};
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

  void multiply(int64_t first, int64_t rows) {
    const int64_t d = q.d, last = q.n_codes - 1;
    Line* columns = columns_.data();
    for (int r = 0; r < kRows; ++r) {
      const T* x = q.x + (first + std::min<int64_t>(r, rows - 1)) * d;
      for (int64_t j = 0; j < d; ++j) columns[j].at(r) = x[j];
    }
    for (int64_t start = 0; start <= last; start += kCodesAtOnce) {
      const T* weight[kCodesAtOnce];
      V sums[kCodesAtOnce][2];
#pragma GCC unroll 12
      for (int i = 0; i < kCodesAtOnce; ++i) {
        const int64_t code = std::min(start + i, last);
        weight[i] = q.weight + code * d, sums[i][0] = sums[i][1] = q.bias[code] - V{};
      }
#pragma GCC unroll 4
      for (int64_t j = 0; j < d; ++j) {
        const V low = columns[j].half[0], high = columns[j].half[1];
#pragma GCC unroll 12
        for (int i = 0; i < kCodesAtOnce; ++i) {
          const V w = weight[i][j] - V{};
          sums[i][0] += low * w, sums[i][1] += high * w;
        }
      }
#pragma GCC unroll 12
      for (int i = 0; i < kCodesAtOnce; ++i)
        logits_[start + i].half[0] = sums[i][0], logits_[start + i].half[1] = sums[i][1];
    }
  }

  // Lists each row's logits above a floor that its level cannot be under, less its largest logit.
  // Returns the longest list.
  int64_t gather_candidates(int32_t* count) {
    const int64_t m = q.n_codes, classes = std::min(m, kClasses);
    const Line* logits = logits_.data();
    Line* found = found_.data();
    const V lowest = T(-INFINITY) - V{};
    Line top{{lowest, lowest}};
    for (int64_t i = 0; i < classes; ++i) {
      V low = lowest, high = lowest;
      for (int64_t y = i; y < m; y += kClasses)
        low = greater(logits[y].half[0], low), high = greater(logits[y].half[1], high);
      found[i] = {{low, high}};
      top = {{greater(low, top.half[0]), greater(high, top.half[1])}};
    }
    floor_[0] = floor_[1] = -q.reach - V{};
    if (q.pooled) {  // the best logits of the classes alone give nearly the true level
      for (int64_t i = 0; i < classes; ++i)
        for (int h = 0; h < 2; ++h) found[i].half[h] -= top.half[h];
      const Line level = pool(found, classes);
      floor_[0] = level.half[0], floor_[1] = level.half[1];
    }

    // A mark is a code and the rows that it is a candidate for. NaN is a candidate, to be seen.
    const V low = top.half[0] + floor_[0], high = top.half[1] + floor_[1];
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
      codes[slot * kRows + r] = y, found[slot].at(r) = logits[y].at(r) - top.at(r);
      mark &= mark - 1;
      const uint64_t is_spent = uint32_t(mark) == 0;  // as a branch, this would be a coin toss
      mark ^= (mark ^ marks[1]) & -is_spent, marks += is_spent;
    }
    const int64_t most = *std::max_element(count, count + kRows);
    Line lengths;
    for (int r = 0; r < kRows; ++r) lengths.at(r) = count[r];
    for (int64_t i = 0; i < most; ++i)
      for (int h = 0; h < 2; ++h)
        found[i].half[h] = lengths.half[h] > T(i) ? found[i].half[h] : lowest;
    return most;
  }

  // Raises the floor until the heights of these values above it add up to `reach`.
  Line pool(const Line* values, int64_t size) const {
    Line level{{floor_[0], floor_[1]}};
    for (uint32_t rose = 1; rose;) {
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
  std::vector<Line> columns_, logits_, found_;
  std::vector<int32_t> found_codes_;
  std::vector<uint64_t> marks_;
  V floor_[2];
};
