// Sums of a table's rows in float64: see `add_terms` in xla/coding.py.
#pragma once

#include <algorithm>

#include "simd.h"

struct TermsProblem {
  int64_t rows, n_events, d;
  const int32_t* events;  // (n_events, rows)
  const double *terms, *start, *scale, *origin;
  void* sums;
};

template <class T>
struct TermSums {
  static constexpr int64_t kTile = 512;  // rows in a task
  static constexpr int kLanes = LANES / 2;
  TermsProblem p;

  void run(int64_t task) const {
    const int64_t first = task * kTile, stop = std::min(first + kTile, p.rows);
    // A few columns at a time, so that their part of the table stays in the cache.
    int64_t j = 0;
    for (; j + 8 * kLanes <= p.d; j += 8 * kLanes) add<8, kLanes>(first, stop, j);
    for (; j + 2 * kLanes <= p.d; j += 2 * kLanes) add<2, kLanes>(first, stop, j);
    for (; j < p.d; ++j) add<1, 1>(first, stop, j);
  }

  template <int Count, int N>
  void add(int64_t first, int64_t stop, int64_t j) const {
    using V = Vector<double, N>;
    const TermsProblem p = this->p;  // a copy that no store can change
    for (int64_t r = first; r < stop; ++r) {
      V sums[Count] = {};
      auto add_line = [&](const double* line) {
#pragma GCC unroll 8
        for (int i = 0; i < Count; ++i) sums[i] += load<V>(line + j + i * N);
      };
      if (p.start) add_line(p.start + r * p.d);
      for (int64_t e = 0; e < p.n_events; ++e) add_line(p.terms + p.events[e * p.rows + r] * p.d);
#pragma GCC unroll 8
      for (int i = 0; i < Count; ++i) {
        V scaled = sums[i] * *p.scale;
        asm("" : "+m"(scaled));  // a fused multiply-add would round unlike other processors
        const V left = scaled + load<V>(p.origin + j + i * N);
        store(static_cast<T*>(p.sums) + r * p.d + j + i * N,
              __builtin_convertvector(left, Vector<T, N>));
      }
    }
  }
};
