// The best path through a trellis, with one row in each lane: see `best_path` in xla/coding.py.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simd.h"

struct PathProblem {
  int64_t rows, steps, states;
  const float *x, *levels;          // (steps, rows), and each step's levels in turn
  const int32_t *counts, *subsets;  // (steps) and (2 states)
  int32_t* chosen;                  // (steps, rows)
};

class Viterbi {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

 public:
  explicit Viterbi(const PathProblem& problem)
      : p(problem), costs_(2 * p.states), nearest_(4 * p.steps), turns_(p.steps * p.states) {}

  void run(int64_t task) {
    const int64_t first = task * LANES, lanes = std::min<int64_t>(LANES, p.rows - first);
    const int64_t states = p.states, half = states / 2;
    const int32_t* subsets = p.subsets;
    Floats *cost = costs_.data(), *next = cost + states;
    std::fill_n(cost, states, Floats{} + kInfinity);
    cost[0] = Floats{};
    const float* levels = p.levels;
    for (int64_t t = 0; t < p.steps; levels += p.counts[t++], std::swap(cost, next)) {
      Floats x{}, misses[4];
      std::memcpy(&x, p.x + t * p.rows + first, lanes * sizeof(float));
      for (int subset = 0; subset < 4; ++subset) {
        Floats least = Floats{} + kInfinity;
        Ints nearest = Ints{} + subset;
        for (int32_t j = subset; j < p.counts[t]; j += 4) {
          const Floats miss = (x - levels[j]) * (x - levels[j]);
          nearest = miss < least ? Ints{} + j : nearest, least = lesser(miss, least);
        }
        misses[subset] = least, nearest_[4 * t + subset] = nearest;
      }
      // Only differences matter, and small sums keep them.
      const Floats floor = lesser(lesser(misses[0], misses[1]), lesser(misses[2], misses[3]));
      for (Floats& miss : misses) miss -= floor;
      uint16_t* turns = &turns_[t * states];
      for (int64_t from = 0; from < half; ++from) {
        const Floats low = cost[from], high = cost[from + half];
#pragma GCC unroll 2
        for (int bit = 0; bit < 2; ++bit) {
          const int64_t to = 2 * from + bit;
          const Floats a = low + misses[subsets[to]], b = high + misses[subsets[to + states]];
          turns[to] = below(b, a), next[to] = lesser(b, a);
        }
      }
    }
    int32_t state[LANES] = {};
    for (int64_t lane = 0; lane < lanes; ++lane)
      for (int64_t s = 1; s < states; ++s)
        if (cost[s][lane] < cost[state[lane]][lane]) state[lane] = s;
    for (int64_t t = p.steps; t--;)
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const bool turned = turns_[t * states + state[lane]] >> lane & 1;
        const int64_t branch = state[lane] + turned * states;
        p.chosen[t * p.rows + first + lane] = nearest_[4 * t + subsets[branch]][lane];
        state[lane] = branch / 2;
      }
  }

 private:
  const PathProblem p;
  std::vector<Floats> costs_;
  std::vector<Ints> nearest_;
  std::vector<uint16_t> turns_;  // a bit for each lane: whether the higher state led here
};
