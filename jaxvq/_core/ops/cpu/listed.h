// Products with a table of rows by codes that is held as a short list for each row. XLA does them
// only by gathering or scattering a whole vector for every slot, the empty ones too.
//
// The first three are the derivatives of  sum_rs share[r, s] (x[r] . table[code[r, s]]).
#pragma once

#include <algorithm>

#include "simd.h"

enum class Output { kShare, kRows, kTable, kPairs };

template <class T>
struct ListedProduct {
  Output wanted;
  int64_t rows, width, n_codes, d, tasks;
  const int32_t* code;  // (rows, width); a list ends at the first that is no code
  const T *a, *b;       // the two of share, x and table that are given; for pairs, two shares
  T* out;               // a sum over the rows has one copy for each task

  void run(int64_t task) const {
    const int64_t first = rows * task / tasks, stop = rows * (task + 1) / tasks;
    if (wanted == Output::kPairs) return pairs(first, stop, out + task * n_codes * n_codes);
    with_lanes<LANES * sizeof(float) / sizeof(T)>(first, stop, task);
  }

 private:
  // The widest vector that the features fill.
  template <int N>
  void with_lanes(int64_t first, int64_t stop, int64_t task) const {
    if constexpr (N > 1)
      if (d < N) return with_lanes<N / 2>(first, stop, task);
    if (wanted == Output::kShare) return products<N>(first, stop);
    if (wanted == Output::kTable) std::fill_n(out + task * n_codes * d, n_codes * d, 0);
    int64_t j = 0;
    for (; j + 8 * N <= d; j += 8 * N) strip<N, 8>(first, stop, task, j);
    if (j + 4 * N <= d) strip<N, 4>(first, stop, task, j), j += 4 * N;
    if (j + 2 * N <= d) strip<N, 2>(first, stop, task, j), j += 2 * N;
    if (j + N <= d) strip<N, 1>(first, stop, task, j), j += N;
    if (j < d) strip<N, 1>(first, stop, task, d - N, j + N - d);
  }

  bool is_listed(const int32_t* list, int64_t slot) const {
    return slot < width && uint32_t(list[slot]) < n_codes;
  }

  template <int N>
  void products(int64_t first, int64_t stop) const {
    const ListedProduct q = *this;  // so that no store can seem to change it
    std::fill(out + first * width, out + stop * width, 0);
    for (int64_t r = first; r < stop; ++r) {
      const int32_t* list = q.code + r * q.width;
      for (int64_t s = 0; q.is_listed(list, s); ++s)
        q.out[r * q.width + s] = dot<N>(q.a + r * q.d, q.b + list[s] * q.d, q.d);
    }
  }

  // Count vectors of features from j on, which stay in registers. The first `done` are done.
  template <int N, int Count>
  void strip(int64_t first, int64_t stop, int64_t task, int64_t j, int64_t done = 0) const {
    using V = Vector<T, N>;
    const ListedProduct q = *this;  // so that no store can seem to change it
    const auto is_new = lane_numbers<T, N>() >= T(done);
    for (int64_t r = first; r < stop; ++r) {
      const int32_t* list = q.code + r * q.width;
      const T* share = q.a + r * q.width;
      V held[Count] = {};
      if (q.wanted == Output::kRows) {
        for (int64_t s = 0; q.is_listed(list, s); ++s) {
          const T* line = q.b + list[s] * q.d + j;
#pragma GCC unroll 8
          for (int i = 0; i < Count; ++i) held[i] += share[s] * load<V>(line + i * N);
        }
#pragma GCC unroll 8
        for (int i = 0; i < Count; ++i) store(q.out + r * q.d + j + i * N, held[i]);
      } else {
#pragma GCC unroll 8
        for (int i = 0; i < Count; ++i) held[i] = load<V>(q.b + r * q.d + j + i * N);
        held[0] = is_new ? held[0] : V{};
        for (int64_t s = 0; q.is_listed(list, s); ++s) {
          T* line = q.out + (task * q.n_codes + list[s]) * q.d + j;
          const T factor = share[s];
#pragma GCC unroll 8
          for (int i = 0; i < Count; ++i)
            store(line + i * N, load<V>(line + i * N) + factor * held[i]);
        }
      }
    }
  }

  void pairs(int64_t first, int64_t stop, T* sums) const {
    std::fill_n(sums, n_codes * n_codes, 0);
    for (int64_t r = first; r < stop; ++r) {
      const int32_t* list = code + r * width;
      for (int64_t s = 0; is_listed(list, s); ++s)
        for (int64_t t = 0; is_listed(list, t); ++t)
          sums[list[s] * n_codes + list[t]] += a[r * width + s] * b[r * width + t];
    }
  }
};
