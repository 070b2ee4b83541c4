// The rows' offsets from their codes, summed on each side of a plane through the code.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

template <class T>
struct HalfSums {
  int64_t rows, d, n_codes, tasks;
  const T *x, *weight;
  const int32_t* code;  // -1 for a row to leave out
  const T *codebook, *axes;
  T *mass, *offset;  // (2, n_codes, ...): the lower sides, then the upper
  T* error;          // (n_codes)

  // A task has codes of its own, and takes them in turn, so that their sums stay in the cache.
  void run(int64_t task) const {
    const int64_t first = n_codes * task / tasks, stop = n_codes * (task + 1) / tasks;
    std::vector<int32_t> ends(stop - first + 1);
    for (int64_t r = 0; r < rows; ++r)
      if (first <= code[r] && code[r] < stop) ++ends[code[r] - first + 1];
    for (size_t i = 1; i < ends.size(); ++i) ends[i] += ends[i - 1];
    std::vector<int32_t> sorted(ends.back());
    for (int64_t r = 0; r < rows; ++r)
      if (first <= code[r] && code[r] < stop) sorted[ends[code[r] - first]++] = r;

    std::vector<T> apart(d);
    for (int64_t c = first, place = 0; c < stop; ++c) {
      T* sums[] = {offset + c * d, offset + (n_codes + c) * d};
      double masses[2] = {}, squares = 0;
      for (T* sum : sums) std::fill_n(sum, d, 0);
      for (; place < ends[c - first]; ++place) {
        const int64_t r = sorted[place];
        const T* ahead = x + sorted[std::min<size_t>(place + 2, sorted.size() - 1)] * d;
        for (int64_t j = 0; j < d; j += 64 / sizeof(T)) __builtin_prefetch(ahead + j);
        subtract(x + r * d, codebook + c * d, apart.data());
        const bool side = product(apart.data(), axes + c * d, d) > 0;
        T *__restrict sum = sums[side], w = weight[r];
        for (int64_t j = 0; j < d; ++j) sum[j] += w * apart[j];
        masses[side] += w, squares += double(w) * product(apart.data(), apart.data(), d);
      }
      mass[c] = masses[0], mass[n_codes + c] = masses[1], error[c] = squares;
    }
  }

 private:
  // With 0 for a missing value.
  void subtract(const T* row, const T* centre, T* __restrict apart) const {
    for (int64_t j = 0; j < d; ++j) {
      const T value = row[j] - centre[j];
      apart[j] = value == value ? value : 0;
    }
  }
};
