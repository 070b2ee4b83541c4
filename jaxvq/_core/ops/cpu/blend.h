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
  int64_t rows, d, n_codes, width, tasks;
  double n, tolerance;
  const T *x, *codebook, *apart, *surcharge;
  int32_t* code;  // (rows, width): those that fire, then -1
  T* p;           // (rows, width)
};

template <class T>
class Blend {
  static constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
  static constexpr int64_t kTile = 64, kShortlist = 32, kLanes = LANES * sizeof(float) / sizeof(T);

 public:
  explicit Blend(const BlendProblem<T>& problem)
      : q(problem),
        columns_(q.d <= 8 * kLanes ? q.d * q.n_codes : 0),
        cost_(q.n_codes),
        slope_((q.n_codes + kShortlist - 1) / kShortlist * kShortlist, INFINITY) {
    for (int64_t y = 0; y < q.n_codes && !columns_.empty(); ++y)
      for (int64_t j = 0; j < q.d; ++j) columns_[j * q.n_codes + y] = q.codebook[y * q.d + j];
  }

  void run(int64_t task) {
    for (int64_t first = task * kTile; first < q.rows; first += q.tasks * kTile) {
      for (int64_t r = first; r < std::min(first + kTile, q.rows); ++r) {
        solve(r);
        int32_t* code = q.code + r * q.width;
        T* share = q.p + r * q.width;
        std::fill_n(code, q.width, -1), std::fill_n(share, q.width, 0);
        for (auto [y, p] : firing_)
          if (p > 0) *code++ = y, *share++ = p;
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

  void measure(const T* x) {
    const int64_t m = q.n_codes;
    int64_t y = 0;
    for (; y + 4 * kLanes <= m && !columns_.empty();
         y += 4 * kLanes) {  // with few features, a code to a lane
      Vector<T, kLanes> sums[4] = {};
      for (int64_t j = 0; j < q.d; ++j)
        for (int i = 0; i < 4; ++i) {
          const auto offset = load<Vector<T, kLanes>>(&columns_[j * m + y + i * kLanes]) - x[j];
          sums[i] += offset * offset;
        }
      for (int i = 0; i < 4; ++i) store(&cost_[y + i * kLanes], sums[i]);
    }
    for (; y < m; ++y) cost_[y] = squared_distance<T>(x, q.codebook + y * q.d, q.d);
  }

  // Prices every code, and shortlists the steepest of each class.
  void survey() {
    using V = Vector<double, LANES / 2>;
    const int64_t m = q.n_codes;
    double* __restrict slopes = slope_.data();
    for (int64_t y = 0; y < m; ++y) slopes[y] = q.n * cost_[y] + q.surcharge[y];
    for (auto [other, p] : firing_) {
      const T* row = q.apart + other * m;
      const double factor = (q.n - 1) * p;
      for (int64_t y = 0; y < m; ++y) slopes[y] -= factor * row[y];
    }
    for (int64_t first = 0; first < kShortlist; first += LANES / 2) {
      V least = load<V>(slopes + first), start = {};
      for (int64_t y = kShortlist; y < m; y += kShortlist) {
        const V next = load<V>(slopes + y + first);
        start = next < least ? double(y) - V{} : start, least = lesser(next, least);
      }
      for (int i = 0; i < LANES / 2; ++i) shortlist_[first + i] = start[i] + first + i;
    }
  }

  // The shortlisted code whose probability it pays most to raise, and its slope.
  std::pair<double, int64_t> steepest(bool is_surveyed) const {
    std::pair<double, int64_t> best{INFINITY, 0};
    for (int64_t i = 0; i < std::min(kShortlist, q.n_codes); ++i) {
      const int64_t y = shortlist_[i];
      best = std::min(best, {is_surveyed ? slope_[y] : slope(y), y});
    }
    return best;
  }

  void solve(int64_t r) {
    measure(q.x + r * q.d);
    firing_.clear();
    survey();
    firing_.push_back({steepest(true).second, 1});
    for (double last = INFINITY;;) {
      double level = 0, plain = 0, spread = 0;
      for (auto [y, p] : firing_)
        level += p * slope(y), plain += p * cost_[y], spread += p * (cost_[y] + q.surcharge[y]);
      const double value = (level + spread + (q.n - 1) * plain) / 2;
      const double enough = level - (q.tolerance * value + 4 * kEpsilon * q.n * spread);
      // Every round lowers the value, until rounding is all that is left.
      if (!(value < last)) return;
      last = value;
      auto best = steepest(false);
      if (!(best.first < enough) && q.n_codes > kShortlist) survey(), best = steepest(true);
      if (!(best.first < enough)) return;
      const int64_t rival = best.second;
      if (std::none_of(firing_.begin(), firing_.end(), [&](Firing f) { return f.code == rival; }) &&
          int64_t(firing_.size()) < q.width)
        firing_.push_back({rival, 0});
      while (newton_step()) {
      }
    }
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
  std::vector<T> columns_, cost_;
  std::vector<double> slope_, factor_, step_;
  std::vector<Firing> firing_;
  int64_t shortlist_[kShortlist];
};
