// The squared distance from every row to every point, by direct subtraction.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

template <class T>
struct DistanceProblem {
  int64_t rows, d, n_points, tasks;
  bool by_point, rooted;  // whether the table is (points, rows), and whether it holds square roots
  const T *x, *points;
  T* table;
};

template <class T>
class DistanceTable {
  static constexpr int64_t kLanes = LANES * sizeof(float) / sizeof(T), kRows = 8, kTile = 64;
  using V = Vector<T, kLanes>;

 public:
  explicit DistanceTable(const DistanceProblem<T>& problem)
      : q(problem),
        by_pairs_(4 * q.n_points <= kLanes && q.d >= 2 * kLanes),
        panels_(by_pairs_ ? 0 : (q.n_points + kLanes - 1) / kLanes * q.d) {
    for (int64_t y = 0; y < q.n_points && !by_pairs_; ++y)
      for (int64_t j = 0; j < q.d; ++j) panels_[y / kLanes * q.d + j][y % kLanes] = point(y)[j];
  }

  void run(int64_t task) {
    const int64_t stop = q.rows * (task + 1) / q.tasks;
    for (int64_t first = q.rows * task / q.tasks; first < stop; first += kTile) {
      const int64_t end = std::min(first + kTile, stop);
      if (by_pairs_)
        measure_pairs(first, end);
      else
        for (int64_t y = 0; y < q.n_points; y += kLanes)
          for (int64_t r = first; r < end; r += kRows)
            measure_block(r, std::min(kRows, end - r), y);
    }
  }

 private:
  const T* point(int64_t y) const { return q.points + y * q.d; }
  T& entry(int64_t r, int64_t y) const {
    return q.table[q.by_point ? y * q.rows + r : r * q.n_points + y];
  }

  // For so few points that most lanes would be idle.
  void measure_pairs(int64_t first, int64_t end) const {
    for (int64_t r = first; r < end; ++r)
      for (int64_t y = 0; y < q.n_points; ++y) {
        const T squared = squared_distance<T>(q.x + r * q.d, point(y), q.d);
        entry(r, y) = q.rooted ? std::sqrt(squared) : squared;
      }
  }

  // A few rows, with one point in each lane.
  void measure_block(int64_t first, int64_t rows, int64_t y) const {
    const V* panel = &panels_[y / kLanes * q.d];
    const T* row[kRows];
    V sums[kRows] = {};
    for (int64_t i = 0; i < kRows; ++i) row[i] = q.x + (first + std::min(i, rows - 1)) * q.d;
    for (int64_t j = 0, d = q.d; j < d; ++j) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const V offset = panel[j] - row[i][j];
        sums[i] += offset * offset;
      }
    }
    T block[kRows][kLanes];
    for (int i = 0; i < kRows; ++i) store(block[i], sums[i]);
    if (q.rooted)
      for (auto& line : block)
        for (T& value : line) value = std::sqrt(value);
    const int64_t lanes = std::min(kLanes, q.n_points - y);
    if (!q.by_point)
      for (int64_t i = 0; i < rows; ++i)
        if (lanes == kLanes)
          store(&entry(first + i, y), load<V>(block[i]));
        else
          std::copy_n(block[i], lanes, &entry(first + i, y));
    else
      for (int64_t lane = 0; lane < lanes; ++lane) {
        T* line = &entry(first, y + lane);
        if (rows == kRows)
          for (int i = 0; i < kRows; ++i) line[i] = block[i][lane];
        else
          for (int64_t i = 0; i < rows; ++i) line[i] = block[i][lane];
      }
  }

  const DistanceProblem<T> q;
  const bool by_pairs_;
  std::vector<V> panels_;
};
