// The best path through a trellis, with one row in each lane: see `best_path` in xla/coding.py.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simd.h"

struct PathProblem {
  int64_t rows, steps, states;
  const float* x;
  const int64_t* places;            // (rows): the rows of x to take
  const float *gains, *levels;      // (rows), and each step's levels in turn
  const int32_t *counts, *subsets;  // (steps) and (2 states)
  uint16_t* chosen;                 // (rows, steps)
  float* error;                     // (rows)
};

class Viterbi {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

 public:
  explicit Viterbi(const PathProblem& problem)
      : p(problem), costs_(2 * p.states), x_(p.steps), nearest_(4 * p.steps),
        turns_(p.steps * p.states), kinds_(p.states / 2) {
    for (int64_t from = 0; from < p.states / 2; ++from) kinds_[from] = p.subsets[2 * from];
  }

  void run(int64_t task) {
    const int64_t first = task * LANES, lanes = std::min<int64_t>(LANES, p.rows - first);
    for (int64_t lane = 0; lane < LANES; ++lane) {
      const float* row = p.x + p.places[first + std::min(lane, lanes - 1)] * p.steps;
      for (int64_t t = 0; t < p.steps; ++t) x_[t][lane] = row[t];
    }
    Floats gains = Floats{} + 1, error = {};
    std::memcpy(&gains, p.gains + first, lanes * sizeof(float));
    Floats *cost = costs_.data(), *next = cost + p.states;
    std::fill_n(cost, p.states, Floats{} + kInfinity);
    cost[0] = Floats{};
    const float* levels = p.levels;
    for (int64_t t = 0; t < p.steps; levels += p.counts[t++], std::swap(cost, next)) {
      Floats misses[4];
      error += measure(x_[t] / gains, levels, p.counts[t], misses, &nearest_[4 * t]);
      advance(cost, misses, next, &turns_[t * p.states]);
    }
    Floats least = cost[0];
    Ints last = {};
    for (int32_t s = 1; s < p.states; ++s)
      last = cost[s] < least ? Ints{} + s : last, least = lesser(cost[s], least);
    error = (error + least) * gains * gains;
    std::memcpy(p.error + first, &error, lanes * sizeof(float));
    go_back(last, lanes, p.chosen + first * p.steps);
  }

 private:
  // Each subset's nearest level, and by how much it misses more than the nearest of all. Returns
  // the miss of that. With far rows, subtracting two squares would lose the difference.
  static Floats measure(Floats x, const float* levels, int32_t count, Floats* misses,
                        Ints* nearest) {
    const auto [low, high] = std::minmax_element(levels, levels + count);
    const Floats inside = lesser(greater(x, Floats{} + *low), Floats{} + *high), out = x - inside;
    for (int subset = 0; subset < 4; ++subset) {
      Floats least = Floats{} + kInfinity;
      Ints best = Ints{} + subset;
      for (int32_t j = subset; j < count; j += 4) {
        const Floats gap = inside - levels[j], miss = gap * (gap + 2 * out);
        best = miss < least ? Ints{} + j : best, least = lesser(miss, least);
      }
      misses[subset] = least, nearest[subset] = best;
    }
    const Floats floor = lesser(lesser(misses[0], misses[1]), lesser(misses[2], misses[3]));
    for (int subset = 0; subset < 4; ++subset) misses[subset] -= floor;
    return floor + out * out;
  }

  // The two branches from a state, and the two into one, differ in a subset's high bit.
  void advance(const Floats* __restrict cost, const Floats* __restrict misses,
               Floats* __restrict next, uint16_t* __restrict turns) const {
    const int64_t half = p.states / 2;
    const int32_t* kinds = kinds_.data();
#pragma GCC unroll 4
    for (int64_t from = 0; from < half; ++from) {
      const Floats low = cost[from], high = cost[from + half];
      const Floats same = misses[kinds[from]], other = misses[kinds[from] ^ 2];
      const Floats a = low + same, b = high + other, c = low + other, d = high + same;
      turns[2 * from] = below(b, a), next[2 * from] = lesser(b, a);
      turns[2 * from + 1] = below(d, c), next[2 * from + 1] = lesser(d, c);
    }
  }

  void go_back(Ints last, int64_t lanes, uint16_t* chosen) const {
    const int64_t steps = p.steps, states = p.states;
    const int32_t* subsets = p.subsets;
    uint32_t state[LANES];
    std::memcpy(state, &last, sizeof last);
    for (int64_t t = steps; t--;) {
      const uint16_t* turns = &turns_[t * states];
      const auto* nearest = reinterpret_cast<const int32_t*>(&nearest_[4 * t]);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const uint32_t branch = state[lane] + (turns[state[lane]] >> lane & 1) * states;
        chosen[lane * steps + t] = nearest[subsets[branch] * LANES + lane];
        state[lane] = branch / 2;
      }
    }
  }

  const PathProblem p;
  std::vector<Floats> costs_, x_;
  std::vector<Ints> nearest_;
  std::vector<uint16_t> turns_;  // a bit for each lane: whether the higher state led here
  std::vector<int32_t> kinds_;
};
