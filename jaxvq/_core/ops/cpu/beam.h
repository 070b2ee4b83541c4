// A beam search for the multiset of terms whose sum is nearest to a row.
//
// Adding term t to a sum s changes the squared miss by |t|^2 - 2 x.t + 2 s.t. So a row meets the
// terms once, and each later step only adds a line of their table of products.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simd.h"

template <class T>
struct BeamProblem {
  static constexpr int64_t kPanel = 64, kTile = 48;  // terms in a panel, and rows in a task

  int64_t rows, d, padded, n_events, width;
  const T *x, *panels;  // (rows, d), and -2 t as (padded / kPanel, d, kPanel)
  const T *lengths;     // (padded): |t|^2, and infinity for the padding
  const T* products;    // (terms, padded): 2 t.t
  int32_t* events;      // (rows, n_events)
};

template <class T>
class BeamSearch {
  static constexpr int kLanes = sizeof(Floats) / sizeof(T);
  using V = Vector<T, kLanes>;
  static constexpr int64_t kPanel = BeamProblem<T>::kPanel, kTile = BeamProblem<T>::kTile;
  static constexpr int kRows = 6, kVectors = LANES == 16 ? 4 : 2;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  struct Choice {
    T error;
    uint32_t mark;  // a sum of hashes, which is the same for any order of the events
    int32_t parent, event;
  };

 public:
  explicit BeamSearch(const BeamProblem<T>& problem)
      : p(problem),
        line_(p.padded / kLanes),
        first_(kTile * line_),
        changes_(2 * p.width * line_),
        choices_((p.n_events + 1) * p.width) {}

  void run(int64_t task) {
    const int64_t first = task * kTile, rows = std::min(kTile, p.rows - first);
    for (int64_t y = 0; y < p.padded; y += kVectors * kLanes)
      for (int64_t r = 0; r < rows; r += kRows) multiply(first, r, y);
    for (int64_t r = 0; r < rows; ++r)
      choose(&first_[r * line_], p.events + (first + r) * p.n_events);
  }

 private:
  void multiply(int64_t first, int64_t r, int64_t y) {
    const T *panel = p.panels + y / kPanel * kPanel * p.d + y % kPanel, *row[kRows];
    for (int i = 0; i < kRows; ++i) row[i] = p.x + std::min(first + r + i, p.rows - 1) * p.d;
    V sums[kRows][kVectors] = {};
    for (int64_t j = 0, d = p.d; j < d; ++j, panel += kPanel)
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[i][v] += row[i][j] * load<V>(panel + v * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        first_[(r + i) * line_ + y / kLanes + v] =
            sums[i][v] + load<V>(p.lengths + y + v * kLanes);
  }

  void choose(const V* first, int32_t* events) {
    V *before = changes_.data(), *now = before + p.width * line_;
    choices_[0] = {};
    int64_t parents = 1;
    for (int64_t e = 0; e < p.n_events; ++e, std::swap(before, now)) {
      const Choice* from = &choices_[e * p.width];
      kept_ = &choices_[(e + 1) * p.width];
      count_ = 0, room_ = e + 1 < p.n_events ? p.width : 1, bound_ = kInfinity;
      for (int32_t b = 0; b < parents; ++b) {
        V* changes = now + b * line_;
        const V least = e ? step<true>(before + from[b].parent * line_, from[b].event, changes)
                               : step<false>(first, 0, changes);
        offer(changes, least, from[b], b);
      }
      if (!count_) kept_[count_++] = {};  // only if the row is not finite
      parents = count_;
    }
    for (int64_t e = p.n_events, b = 0; e; b = choices_[e-- * p.width + b].parent)
      events[e - 1] = choices_[e * p.width + b].event;
  }

  // What each term would change once `event` has fired too, and the least of that in each lane.
  template <bool Fired>
  V step(const V* before, int64_t event, V* changes) const {
    const T* products = p.products + event * p.padded;
    V least[4];
    std::fill_n(least, 4, V{} + kInfinity);
    for (int64_t v = 0, line = line_; v < line; v += 4)
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        V change = before[v + i];
        if (Fired) change += load<V>(products + (v + i) * kLanes);
        changes[v + i] = change, least[i] = lesser(change, least[i]);
      }
    return lesser(lesser(least[0], least[1]), lesser(least[2], least[3]));
  }

  void offer(const V* changes, V least, const Choice& parent, int32_t place) {
    const V lowest = least + parent.error;
    if (!count_ && room_ <= kLanes) {
      // Each lane holds a different choice, so those past the best few cannot be kept.
      T limit = kInfinity;
      for (int lane = 0; lane < kLanes; ++lane)
        if (kLanes - __builtin_popcount(below(V{} + lowest[lane], lowest)) >= room_)
          limit = std::min(limit, lowest[lane]);
      bound_ = std::nextafter(limit, kInfinity);
    }
    if (!below(lowest, V{} + bound_)) return;
    // Listed without branches, which would be mispredicted.
    for (int64_t first = 0; first < line_; first += 64) {
      const V bound = V{} + bound_;
      uint64_t hits = 0;
      for (int64_t v = std::min(first + 64, line_); v-- > first;)
        hits = 2 * hits + (below(changes[v] + parent.error, bound) != 0);
      for (; hits; hits &= hits - 1) {
        const int64_t v = first + __builtin_ctzll(hits);
        const V errors = changes[v] + parent.error;
        for (uint32_t lanes = below(errors, V{} + bound_); lanes; lanes &= lanes - 1) {
          const int32_t lane = __builtin_ctz(lanes), event = v * kLanes + lane;
          keep({errors[lane], parent.mark + hashed(event), place, event});
        }
      }
    }
  }

  void keep(const Choice& choice) {
    bool is_wanted = choice.error < bound_;
    for (int64_t i = 0; i < count_; ++i) is_wanted &= kept_[i].mark != choice.mark;
    if (!is_wanted) return;
    int64_t i = count_ < room_ ? count_++ : count_ - 1;
    for (; i && choice.error < kept_[i - 1].error; --i) kept_[i] = kept_[i - 1];
    kept_[i] = choice;
    if (count_ == room_) bound_ = kept_[count_ - 1].error;
  }

  static uint32_t hashed(uint32_t event) {
    uint32_t h = (event + 1) * 0x9e3779b1u;
    h = (h ^ h >> 15) * 0x85ebca6bu;
    return h ^ h >> 13;
  }

  const BeamProblem<T> p;
  const int64_t line_;  // the vectors that hold one number for each term
  std::vector<V> first_, changes_;
  std::vector<Choice> choices_;  // `width` for each step, best first
  Choice* kept_ = nullptr;
  int64_t count_ = 0, room_ = 0;
  T bound_ = 0;
};
