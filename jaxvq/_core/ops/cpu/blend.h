// The best blend of codes for a row: the probabilities p that minimise
//
//   sum_y p_y (|c_y - x|^2 + s_y) + (n - 1) |sum_y p_y (c_y - x)|^2.
//
// With the squared distances A between the codes, the last term is sum_y p_y |c_y - x|^2 - p.A.p
// / 2. So once a row's distances are known, an active-set method works on the few codes that fire
// and never touches a feature again.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simd.h"

template <class T>
struct BlendProblem {
  int64_t rows, d, n_codes, tasks;
  double n, tolerance;
  const T *x, *codebook, *apart, *surcharge;
  const T* weight;               // null for no sums
  T* p;                          // (rows, n_codes), or null
  T *spread, *miss;              // (rows): the first term, and the second without its factor
  double *usage, *pairs, *pull;  // (tasks, n_codes, ...): weighted sums of p, p p^T and p x^T
};

template <class T>
class Blend {
  static constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
  static constexpr int64_t kTile = 64;

 public:
  explicit Blend(const BlendProblem<T>& problem)
      : q(problem), cost_(q.n_codes), slope_(q.n_codes) {}

  void run(int64_t task) {
    const int64_t m = q.n_codes, summed = q.weight ? m : 0;
    double *usage = q.usage + task * summed, *pairs = q.pairs + task * summed * m,
           *pull = q.pull + task * summed * q.d;
    std::fill_n(usage, summed, 0), std::fill_n(pairs, summed * m, 0),
        std::fill_n(pull, summed * q.d, 0);
    for (int64_t first = task * kTile; first < q.rows; first += q.tasks * kTile) {
      for (int64_t r = first; r < std::min(first + kTile, q.rows); ++r) {
        q.spread[r] = q.miss[r] = 0;
        if (q.weight && q.weight[r] == 0) continue;
        solve(r);
        if (q.p) std::fill_n(q.p + r * m, m, 0);
        for (auto [y, p] : firing_) {
          if (q.p) q.p[r * m + y] = p;
          if (!q.weight) continue;
          const double share = q.weight[r] * p;
          usage[y] += share;
          for (auto [other, its] : firing_) pairs[y * m + other] += share * its;
          for (int64_t j = 0, d = q.d; j < d; ++j) pull[y * d + j] += share * q.x[r * d + j];
        }
      }
    }
  }

 private:
  struct Firing {
    int64_t code;
    double p;
  };

  double apart(int64_t a, int64_t b) const { return q.apart[a * q.n_codes + b]; }

  double slope(int64_t y) const {
    double total = q.n * cost_[y] + q.surcharge[y];
    for (auto [other, p] : firing_) total -= (q.n - 1) * p * apart(other, y);
    return total;
  }

  // The code whose probability it pays most to raise.
  int64_t steepest() {
    const int64_t m = q.n_codes;
    double* __restrict slopes = slope_.data();
    for (int64_t y = 0; y < m; ++y) slopes[y] = q.n * cost_[y] + q.surcharge[y];
    for (auto [other, p] : firing_) {
      const T* row = q.apart + other * m;
      const double factor = (q.n - 1) * p;
      for (int64_t y = 0; y < m; ++y) slopes[y] -= factor * row[y];
    }
    int64_t best = 0;
    double least = INFINITY;
    for (int64_t y = 0; y < m; ++y)
      if (__builtin_expect(slopes[y] < least, 0)) least = slopes[best = y];
    return best;
  }

  void solve(int64_t r) {
    for (int64_t y = 0; y < q.n_codes; ++y)
      cost_[y] = squared_distance<T>(q.x + r * q.d, q.codebook + y * q.d, q.d);
    firing_.clear();
    firing_.push_back({steepest(), 1});
    double spread, miss, last = INFINITY;
    for (;;) {
      const int64_t rival = steepest();
      double level = 0, plain = 0;
      spread = 0;
      for (auto [y, p] : firing_)
        level += p * slope_[y], plain += p * cost_[y], spread += p * (cost_[y] + q.surcharge[y]);
      const double value = (level + spread + (q.n - 1) * plain) / 2;
      miss = q.n > 1 ? (value - spread) / (q.n - 1) : 0;
      // Every round lowers the value, until rounding is all that is left.
      if (!(value < last &&
            level - slope_[rival] > q.tolerance * value + 4 * kEpsilon * q.n * spread))
        break;
      last = value;
      if (std::none_of(firing_.begin(), firing_.end(), [&](Firing f) { return f.code == rival; }))
        firing_.push_back({rival, 0});
      while (newton_step()) {
      }
    }
    q.spread[r] = spread, q.miss[r] = miss < 0 ? 0 : miss;
  }

  // Walks towards the minimum over the firing codes. True if one fell to zero on the way.
  bool newton_step() {
    std::iter_swap(firing_.begin(), std::max_element(firing_.begin(), firing_.end(),
                                                     [](Firing a, Firing b) { return a.p < b.p; }));
    const int64_t size = firing_.size(), base = firing_[0].code;
    factor_.resize(size * size), step_.assign(size, 0);
    // Cholesky's method, with each code's probability traded against that of the first.
    for (int64_t i = 1; i < size; ++i) {
      const int64_t a = firing_[i].code;
      double* row = &factor_[i * size];
      step_[i] = slope(base) - slope(a);
      for (int64_t j = 1; j <= i; ++j) {
        const int64_t b = firing_[j].code;
        const double entry = (q.n - 1) * (apart(a, base) + apart(b, base) - apart(a, b));
        double rest = entry;
        for (int64_t k = 1; k < j; ++k) rest -= row[k] * factor_[j * size + k];
        // For a code that depends on the others, the floor sends the step along the null space.
        row[j] = j < i ? rest / factor_[j * size + j]
                       : std::sqrt(std::max(
                             rest, kEpsilon * (size * entry + std::abs(step_[i])) + 1e-300));
      }
      for (int64_t j = 1; j < i; ++j) step_[i] -= row[j] * step_[j];
      step_[i] /= row[i];
    }
    for (int64_t i = size - 1; i > 0; --i) {
      for (int64_t j = i + 1; j < size; ++j) step_[i] -= factor_[j * size + i] * step_[j];
      step_[0] -= step_[i] /= factor_[i * size + i];
    }
    double length = 1, total = 0;
    int64_t wall = -1;
    for (int64_t i = 0; i < size; ++i)
      if (firing_[i].p + length * step_[i] < 0) length = firing_[i].p / -step_[wall = i];
    for (int64_t i = 0; i < size; ++i)
      total += firing_[i].p = i == wall ? 0 : std::max(firing_[i].p + length * step_[i], 0.0);
    for (Firing& firing : firing_) firing.p /= total;
    if (wall >= 0) firing_.erase(firing_.begin() + wall);
    return wall >= 0;
  }

  const BlendProblem<T> q;
  std::vector<T> cost_;
  std::vector<double> slope_, factor_, step_;
  std::vector<Firing> firing_;
};
