// The best blend of codes for a row: the probabilities p that minimise
//
//   sum_y p_y (|c_y - x|^2 + s_y) + (n - 1) |sum_y p_y (c_y - x)|^2.
//
// With the squared distances A between the codes, the last term is sum_y p_y |c_y - x|^2 - p.A.p
// / 2. So once a row's distances are known, an active-set method works on the few codes that fire
// and never touches a feature again.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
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
  static constexpr int kRows = 4;  // measured together, so that a long code is read once for all
  static constexpr int64_t kTile = 64, kShortlist = 32, kLanes = LANES * sizeof(float) / sizeof(T);

 public:
  explicit Blend(const BlendProblem<T>& problem)
      : q(problem),
        columns_(q.d <= 8 * kLanes ? q.d * q.n_codes : 0),
        costs_(kRows * q.n_codes),
        slope_((q.n_codes + kShortlist - 1) / kShortlist * kShortlist, INFINITY),
        step_(q.width),
        between_(new double[q.width * q.width]),
        factor_(new double[q.width * q.width]) {
    for (int64_t y = 0; y < q.n_codes && !columns_.empty(); ++y)
      for (int64_t j = 0; j < q.d; ++j) columns_[j * q.n_codes + y] = q.codebook[y * q.d + j];
  }

  void run(int64_t task) {
    for (int64_t first = task * kTile; first < q.rows; first += q.tasks * kTile) {
      for (int64_t r = first; r < std::min(first + kTile, q.rows); ++r) {
        if (r % kRows == 0) measure(r);
        cost_ = &costs_[r % kRows * q.n_codes];
        solve();
        int32_t* code = q.code + r * q.width;
        T* share = q.p + r * q.width;
        std::fill_n(code, q.width, -1), std::fill_n(share, q.width, 0);
        for (const Firing& f : firing_)
          if (f.p > 0) *code++ = f.code, *share++ = f.p;
      }
    }
  }

 private:
  struct Firing {
    int64_t code;
    double p, slope;
    std::array<T, kShortlist> to_shortlist;  // squared distances
  };

  double apart(int64_t a, int64_t b) const { return q.apart[a * q.n_codes + b]; }

  double alone(int64_t y) const { return q.n * cost_[y] + q.surcharge[y]; }

  // The squared distances from a few rows to every code. Past the end, the last row repeats.
  void measure(int64_t first) {
    using V = Vector<T, kLanes>;
    const int64_t m = q.n_codes, d = q.d;
    const T* x[kRows];
    for (int r = 0; r < kRows; ++r) x[r] = q.x + std::min(first + r, q.rows - 1) * d;
    int64_t y = 0;
    for (; y + kLanes <= m && !columns_.empty(); y += kLanes) {  // few features: a code to a lane
      V sums[kRows] = {};
      for (int64_t j = 0; j < d; ++j)
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) {
          const V offset = load<V>(&columns_[j * m + y]) - x[r][j];
          sums[r] += offset * offset;
        }
      for (int r = 0; r < kRows; ++r) store(&costs_[r * m + y], sums[r]);
    }
    const int64_t whole = columns_.empty() ? d / kLanes * kLanes : 0;
    for (; y < m; ++y) {
      const T* code = q.codebook + y * d;
      V sums[kRows] = {};
      for (int64_t j = 0; j < whole; j += kLanes)
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) {
          const V offset = load<V>(code + j) - load<V>(x[r] + j);
          sums[r] += offset * offset;
        }
      for (int r = 0; r < kRows; ++r)
        costs_[r * m + y] = fold<T>(sums[r], [](auto u, auto v) { return u + v; }) +
                            squared_distance<T>(x[r] + whole, code + whole, d - whole);
    }
  }

  // Prices every code, and shortlists the steepest of each class.
  void survey() {
    using V = Vector<double, LANES / 2>;
    const int64_t m = q.n_codes;
    double* __restrict slopes = slope_.data();
    for (int64_t y = 0; y < m; ++y) slopes[y] = alone(y);
    for (size_t first = 0; first < firing_.size(); first += 4) {  // four to a pass over the slopes
      const T* rows[4];
      double factors[4];
      for (size_t i = 0; i < 4; ++i) {
        const Firing& f = firing_[std::min(first + i, firing_.size() - 1)];
        rows[i] = q.apart + f.code * m;
        factors[i] = first + i < firing_.size() ? (q.n - 1) * f.p : 0;
      }
      for (int64_t y = 0; y < m; ++y)
        slopes[y] -= (factors[0] * rows[0][y] + factors[1] * rows[1][y]) +
                     (factors[2] * rows[2][y] + factors[3] * rows[3][y]);
    }
    for (int64_t first = 0; first < kShortlist; first += LANES / 2) {
      V least = load<V>(slopes + first), start = {};
      for (int64_t y = kShortlist; y < m; y += kShortlist) {
        const V next = load<V>(slopes + y + first);
        start = next < least ? double(y) - V{} : start, least = lesser(next, least);
      }
      for (int i = 0; i < LANES / 2; ++i)
        shortlist_[first + i] = std::min<int64_t>(start[i] + first + i, m - 1);
    }
    for (int64_t i = 0; i < kShortlist; ++i) shortlist_alone_[i] = alone(shortlist_[i]);
    for (Firing& f : firing_) look_up_shortlist(f);
  }

  void look_up_shortlist(Firing& f) const {
    for (int64_t i = 0; i < kShortlist; ++i) f.to_shortlist[i] = apart(f.code, shortlist_[i]);
  }

  // The shortlisted code whose probability it pays most to raise, and its slope.
  std::pair<double, int64_t> steepest() const {
    auto slopes = shortlist_alone_;
    for (const Firing& f : firing_)
      for (int64_t i = 0; i < kShortlist; ++i) slopes[i] -= (q.n - 1) * f.p * f.to_shortlist[i];
    const int64_t best = std::min_element(slopes.begin(), slopes.end()) - slopes.begin();
    return {slopes[best], shortlist_[best]};
  }

  void admit(int64_t y, double p) {
    firing_.push_back({y, p});
    look_up_shortlist(firing_.back());
    tabulate(firing_.size() - 1);
  }

  // Notes the distances between the firing codes, from this one on.
  void tabulate(int64_t first) {
    for (int64_t i = first; i < int64_t(firing_.size()); ++i)
      for (int64_t j = 0; j <= i; ++j)
        between(i, j) = between(j, i) = apart(firing_[i].code, firing_[j].code);
    factored_ = std::min(factored_, first);
    price();
  }

  void price() {
    const int64_t size = firing_.size();
    double* __restrict pull = step_.data();
    std::fill_n(pull, size, 0);
    for (int64_t j = 0; j < size; ++j)
      for (int64_t i = 0; i < size; ++i) pull[i] += firing_[j].p * between(j, i);
    for (int64_t i = 0; i < size; ++i)
      firing_[i].slope = alone(firing_[i].code) - (q.n - 1) * pull[i];
  }

  void solve() {
    firing_.clear();
    survey();
    admit(steepest().second, 1);
    bool surveyed = false;
    for (double last = INFINITY;;) {
      double level = 0, plain = 0, spread = 0;
      for (const Firing& f : firing_) {
        level += f.p * f.slope, plain += f.p * cost_[f.code];
        spread += f.p * (cost_[f.code] + q.surcharge[f.code]);
      }
      const double value = (level + spread + (q.n - 1) * plain) / 2;
      const double enough = level - (q.tolerance * value + 4 * kEpsilon * q.n * spread);
      // Every round lowers the value, until rounding is all that the shortlist has left.
      const bool stalled = !(value < last);
      if (stalled && surveyed) return;
      if (!stalled) last = value;
      auto best = steepest();
      surveyed = stalled || !(best.first < enough);
      if (surveyed && q.n_codes > kShortlist) survey(), best = steepest();
      if (!(best.first < enough)) return;
      const auto is_rival = [&](const Firing& f) { return f.code == best.second; };
      if (std::none_of(firing_.begin(), firing_.end(), is_rival) &&
          int64_t(firing_.size()) < q.width)
        admit(best.second, 0);
      while (newton_step()) {
      }
    }
  }

  // Cholesky's method, with each code's probability traded against that of the first. The rows
  // of codes that have kept their places are still good.
  void factorise() {
    const int64_t size = firing_.size();
    for (int64_t i = std::max<int64_t>(factored_, 1); i < size; ++i) {
      double* row = &factor(i, 0);
      for (int64_t j = 1; j <= i; ++j) {
        const double entry = (q.n - 1) * (between(i, 0) + between(j, 0) - between(i, j));
        double rest = entry;
        for (int64_t k = 1; k < j; ++k) rest -= row[k] * factor(j, k);
        // For a code that depends on the others, the floor sends the step along the null space.
        const double pull = std::abs(firing_[0].slope - firing_[i].slope);
        row[j] = j < i ? rest * factor(j, j)
                       : 1 / std::sqrt(std::max(rest, kEpsilon * (size * entry + pull) + 1e-300));
      }
    }
    factored_ = size;
  }

  // Walks towards the minimum over the firing codes. True if one fell to zero on the way.
  bool newton_step() {
    const int64_t size = firing_.size();
    factorise();
    step_[0] = 0;
    for (int64_t i = 1; i < size; ++i) {
      double rest = firing_[0].slope - firing_[i].slope;
      for (int64_t j = 1; j < i; ++j) rest -= factor(i, j) * step_[j];
      step_[i] = rest * factor(i, i);
    }
    for (int64_t i = size - 1; i > 0; --i) {
      const double step = step_[i] *= factor(i, i);
      for (int64_t j = 1; j < i; ++j) step_[j] -= factor(i, j) * step;
      step_[0] -= step;
    }
    double length = 1, total = 0;
    int64_t wall = -1;
    for (int64_t i = 0; i < size; ++i)
      if (firing_[i].p + length * step_[i] < 0) length = firing_[i].p / -step_[wall = i];
    for (int64_t i = 0; i < size; ++i)
      total += firing_[i].p = i == wall ? 0 : std::max(firing_[i].p + length * step_[i], 0.0);
    for (Firing& firing : firing_) firing.p /= total;
    if (wall >= 0) firing_.erase(firing_.begin() + wall);
    tabulate(wall >= 0 ? wall : size);
    return wall >= 0;
  }

  double& between(int64_t i, int64_t j) { return between_[i * q.width + j]; }
  double& factor(int64_t i, int64_t j) { return factor_[i * q.width + j]; }  // 1 / its diagonal

  const BlendProblem<T> q;
  std::vector<T> columns_, costs_;
  const T* cost_;  // those of the row in hand
  std::vector<double> slope_, step_;
  std::unique_ptr<double[]> between_, factor_;  // left unwritten, since few of the slots are used
  std::vector<Firing> firing_;
  int64_t factored_ = 0, shortlist_[kShortlist];
  std::array<double, kShortlist> shortlist_alone_;
};
