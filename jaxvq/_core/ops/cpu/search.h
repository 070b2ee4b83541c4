// One thread's share of an exact search, a tile of rows at a time.
//
// Each row keeps its best codes so far, measured by direct subtraction, and for each group a lower
// bound on the distance to the group's other codes. A group is screened only if that bound
// is within the row's reach. Bounds outlive a call, less the distance that the codes have moved
// (Ding and others, "Yinyang K-Means").
#pragma once

#include "groups.h"

template <class T>
struct Problem {
  int64_t rows, live, d, n_codes, k, slots, tasks;
  bool gaps;
  const T *x, *codebook;
  const int32_t *excluded, *order;  // (rows, slots); (n_codes) or null
  const T *weight, *previous;       // null for no sums; null if nothing is remembered
  int32_t* index;                   // (rows, k); holds the last winners if `previous` is given
  T* distance;                      // (rows, k)
  float* bounds;                    // (rows, padded groups), or null to keep none
  T *mass, *offset, *error;         // (tasks, n_codes, ...)
  T* present;                       // like `offset`, if there are gaps: the weight behind each sum

  // Whether trying every code is quicker than any bookkeeping. `best_two` takes at most 1,024.
  bool is_small() const {
    return k == 1 && !slots && !bounds && !gaps && (n_codes == 1 || n_codes * (d + 5) <= 4500);
  }
};

// Whether bounds from bytes are tight enough to pay, judged on a few rows and codes.
template <class T>
bool bytes_pay(const Problem<T>& p) {
  constexpr int kRows = 8, kCodes = 4 * kGroup;
  if (p.gaps || p.d < 128 || p.n_codes < 2 * kCodes || p.live < 8 * kRows) return false;
  std::vector<int32_t> members(kCodes);
  std::vector<T> origin(p.d);
  for (int i = 0; i < kCodes; ++i) {
    members[i] = i * p.n_codes / kCodes;
    for (int64_t j = 0; j < p.d; ++j) origin[j] += p.codebook[members[i] * p.d + j] / kCodes;
  }
  const Screen<T, 4> screen(p.codebook, members, origin.data(), p.d);
  std::vector<int32_t> words(kRows * screen.words());
  TileRow list[2 * kRows] = {};
  Size sizes[kRows];
  float best[kRows];
  for (int r = 0; r < kRows; ++r) {
    const T* x = p.x + r * p.live / kRows * p.d;
    list[r] = r, sizes[r] = screen.size_of(x, p.d), best[r] = INFINITY;
    if (!(sizes[r].usable() && screen.usable)) return false;
    screen.encode(x, p.d, sizes[r], &words[r * screen.words()]);
    for (int32_t c : members)
      best[r] = lesser(best[r], float(squared_distance<T>(x, p.codebook + c * p.d, p.d)));
  }
  int in_doubt = 0;
  for (int group = 0; group < kCodes / kGroup; ++group)
    screen.bound(group, list, kRows, words.data(), sizes, [&](int r, const Floats* to) {
      for (int part = 0; part < kParts; ++part)
        in_doubt += __builtin_popcount(below(to[part], best[r] - Floats{}));
    });
  return in_doubt <= 5 * kRows / 2;  // each row's winner is among them
}

template <class T, int Packed>
class Search {
  static constexpr int kTile = 256, kListStride = kTile + 64;
  static constexpr float kShrink = 1 - 4 * kRounding;  // keeps a bound below its true value

 public:
  Search(const Problem<T>& problem, const Groups<T, Packed>& groups)
      : p(problem),
        g(groups),
        tile_(tile_rows(p, g.count)),
        slack_(2 * (p.d + 8) * kRounding),
        words_(tile_ * g.codes.words()),
        scratch_(p.bounds ? 0 : tile_ * g.padded),
        lists_(g.padded * kListStride),
        counts_(g.padded),
        gaps_(p.gaps ? tile_ * p.d : 0),
        filled_(p.gaps ? p.d : 0),
        balls_pay_(p.order && g.count >= 8) {}

  void run(int64_t task) {
    std::vector<double> mass(p.weight ? p.n_codes : 0), error(mass);
    T* offset = p.offset + task * mass.size() * p.d;
    std::fill_n(offset, mass.size() * p.d, 0);
    T* present = p.present ? p.present + task * mass.size() * p.d : nullptr;
    if (present) std::fill_n(present, mass.size() * p.d, 0);
    for (first_ = task * tile_; first_ < p.live; first_ += p.tasks * tile_) {
      const int rows = std::min(tile_, p.live - first_);
      search_tile(rows);
      if (p.weight) with_d([&](auto d) { add_up(rows, d, mass.data(), offset, error.data()); });
      if (present) count_present(rows, present);
    }
    std::copy(mass.begin(), mass.end(), p.mass + task * mass.size());
    std::copy(error.begin(), error.end(), p.error + task * mass.size());
  }

 private:
  // As many rows as stay in the cache; more for many groups, which each serve only a few of them.
  // A few queries are still shared out.
  static int64_t tile_rows(const Problem<T>& p, int64_t groups) {
    int64_t wanted = std::clamp<int64_t>(std::max(32'000 / p.d, 8 * groups), 32, kTile);
    if (!p.weight) wanted = std::min(wanted, round_up(p.live / p.tasks + 1, 32));
    return std::clamp<int64_t>((1 << 22) / groups, 1, wanted / 32 * 32);
  }

  template <class Body>
  void with_d(Body body) const {
    if constexpr (Packed > 1)
      body(p.d);
    else
      with_features(p.d, body);
  }

  const T* row(int r) const { return p.x + (first_ + r) * p.d; }
  const T* code(int64_t c) const { return p.codebook + c * p.d; }
  float* bounds(int r) { return bounds_ + r * g.padded; }

  void search_tile(int rows) {
    index_ = p.index + first_ * p.k, distance_ = p.distance + first_ * p.k;
    bounds_ = p.bounds ? p.bounds + first_ * g.padded : scratch_.data();
    int64_t needed = 0;
    with_d([&](auto d) { needed = open_rows(rows, d), encode_open_rows(d); });
    const int64_t ball_cost = n_open_ * g.padded / kGroup;
    const bool by_balls = balls_pay_ && needed > 6 * ball_cost;
    if (by_balls)
      bound_by_balls();
    else if (!p.previous)
      screen_all();
    const int64_t left = enlist();
    if (by_balls) balls_pay_ = needed - left > 2 * ball_cost + needed / 8;
    screen_lists(p.bounds);
  }

  // Starts every row, and lists those left open. Returns the number of groups that they need.
  template <class Features>
  [[gnu::noinline]] int64_t open_rows(int rows, Features d) {
    int64_t needed = 0, open = 0;
    auto start = [&](int r, int64_t groups) {
      open_[open] = r, open += groups > 0, needed += groups;
    };
    const T *x = row(0), *codebook = p.codebook;
    auto measure = [&](int r) __attribute__((always_inline)) {
      const T *a = x + r * d, *b = codebook + index_[r] * d;
      return distance_[r] =
                 p.gaps ? squared_distance<T, true>(a, b, d) : squared_distance<T>(a, b, d);
    };
    if (p.previous && g.codes.usable) {
      for (int r = 0; r < rows; ++r) measure(r);
      for (int r = 0; r < rows; ++r) start(r, distance_[r] < kOverflow ? recall(r) : forget(r));
    } else if (p.is_small() && p.n_codes == 1) {
      for (int r = 0; r < rows; ++r) index_[r] = 0, measure(r);
    } else if (p.is_small() && g.codes.usable) {
      int32_t guess[kTile];
      if constexpr (Packed == 1) g.codes.best_two(x, rows, d, words_.data(), guess, least_);
      for (int r = 0; r < rows; ++r) {
        index_[r] = g.members[std::min<int64_t>(guess[r], p.n_codes - 1)];
        const bool beats_others = above(measure(r)) < lesser(kOverflow, least_[r]);
        if (!beats_others || guess[r] >= p.n_codes) start(r, forget(r));
      }
    } else {
      for (int r = 0; r < rows; ++r) start(r, forget(r));
    }
    n_open_ = open;
    return needed;
  }

  // Starts a row with no codes and no bounds. Returns the number of groups that it needs.
  int64_t forget(int r) {
    for (int64_t i = r * p.k; i < (r + 1) * p.k; ++i) index_[i] = -1, distance_[i] = INFINITY;
    float* bound = bounds(r);
    for (int64_t j = 0, count = g.count, end = g.padded; j < end; j += LANES)
      store(bound + j, lane_numbers() < int32_t(count - j) ? Floats{} : INFINITY - Floats{});
    reach_[r] = INFINITY, known_[r] = -1;
    return g.count;
  }

  // Starts a row from its last winner, already measured, and its bounds. Returns the same.
  int64_t recall(int r) {
    reach_[r] = above(distance_[r]), known_[r] = g.place_of[index_[r]];
    const Floats radius = radius_of(r);
    const float* drift = g.drift.data();
    float* bound = bounds(r);
    int64_t needed = 0;
    for (int64_t j = 0, end = g.count; j < end; j += LANES) {
      const Floats aged = load<Floats>(bound + j) * kShrink - load<Floats>(drift + j);
      store(bound + j, aged);
      needed += __builtin_popcount(below(aged, radius));
    }
    return needed;
  }

  template <class Features>
  [[gnu::noinline]] void encode_open_rows(Features d) {
    int kept = 0;
    for (int i = 0; i < n_open_; ++i) {
      const int r = open_[i];
      sizes_[r] = p.gaps ? encode_with_gaps(r) : g.codes.size_of(row(r), d);
      if (sizes_[r].usable() && g.codes.usable)
        open_[kept++] = r;
      else
        measure_all(r);
    }
    n_open_ = kept;
    for (int i = 0; i < kept && !p.gaps; ++i)
      g.codes.encode(row(open_[i]), d, sizes_[open_[i]], &words_[open_[i] * g.codes.words()]);
  }

  [[gnu::noinline]] Size encode_with_gaps(int r) {
    const T* x = row(r);
    std::copy_n(x, p.d, filled_.data());
    int32_t *first = &gaps_[r * p.d], *end = first;
    int64_t j = 0;
    for (; j + LANES <= p.d; j += LANES) {
      const Floats values = __builtin_convertvector(load<Vector<T>>(x + j), Floats);
      const Floats is_gap = values == values ? Floats{} : -1 - Floats{};
      for (uint32_t bits = below(is_gap, Floats{}); bits; bits &= bits - 1)
        *end++ = j + __builtin_ctz(bits);
    }
    for (; j < p.d; ++j)
      if (x[j] != x[j]) *end++ = j;
    for (const int32_t* gap = first; gap != end; ++gap) filled_[*gap] = g.origin[*gap];
    Size size = g.codes.size_of(filled_.data(), p.d);
    if (size.usable()) g.codes.encode(filled_.data(), p.d, size, &words_[r * g.codes.words()]);
    size.gaps = first, size.gaps_end = end;
    return size;
  }

  // No code is nearer than the ball round its group. A new row then tries the nearest ball.
  void bound_by_balls() {
    float nearest[kTile];
    int32_t hint[kTile] = {};
    std::fill_n(nearest, kTile, INFINITY);
    for (int64_t j = 0; j < g.padded; j += kGroup) {
      g.balls.bound(
          j / kGroup, open_, n_open_, words_.data(), sizes_, [&](int r, const Floats* to) {
            for (int part = 0; part < kParts; ++part) {
              float* bound = bounds(r) + j + part * LANES;
              store(bound,
                    greater(load<Floats>(bound),
                            root(to[part]) * kShrink - load<Floats>(&g.radius[j + part * LANES])));
            }
            const float least = least_of(to);
            hint[r] = least < nearest[r] ? j + lane_of(to, least) : hint[r];
            nearest[r] = lesser(least, nearest[r]);
          });
    }
    if (p.previous) return;
    for (int i = 0; i < n_open_; ++i)
      lists_[hint[open_[i]] * kListStride + counts_[hint[open_[i]]]++] = open_[i];
    screen_lists(true);
  }

  // With nothing to go by, screens every group and measures only the best, for a short reach.
  void screen_all() {
    int32_t best[kTile] = {};
    std::fill_n(least_, kTile, INFINITY);
    for (int32_t group = 0; group < g.count; ++group) {
      g.codes.bound(group, open_, n_open_, words_.data(), sizes_, [&](int r, const Floats* to) {
        const float least = bounds(r)[group] = least_of(to);
        const int better = -int(least < least_[r]);  // as a mask, since a branch would often miss
        for (int part = 0; part < kParts; ++part) screened_[(r + 1) & better][part] = to[part];
        best[r] ^= (best[r] ^ group) & better, least_[r] = lesser(least, least_[r]);
      });
    }
    // The k best codes most often lie apart, in the k best groups, so those are tried first.
    const bool is_limited = 1 < p.k && 2 * p.k <= g.count;
    for (int i = 0; i < n_open_; ++i) {
      const int r = open_[i];
      float* bound = bounds(r);
      if (is_limited) reach_[r] = above(greater(kth_least(bound), 0.0f));
      for (int64_t j = 0, end = g.count; j < end; j += LANES)
        store(bound + j, root(load<Floats>(bound + j)) * kShrink);
    }
    for (int i = 0; i < n_open_; ++i) {
      const int r = open_[i];
      measure_group(r, best[r], screened_[r + 1]);
      bounds(r)[best[r]] = length_below(least_[r]);
    }
    if (!is_limited) return;
    enlist(), screen_lists(true);
    for (int i = 0; i < n_open_; ++i) reach_[open_[i]] = above(distance_[(open_[i] + 1) * p.k - 1]);
  }

  // Of a row's bounds, with equal ones counted once.
  float kth_least(const float* bound) const {
    float passed = -INFINITY;
    for (int64_t rank = 0; rank < p.k; ++rank) {
      Floats least = INFINITY - Floats{};
      for (int64_t j = 0; j < g.count; j += LANES) {
        const Floats next = load<Floats>(bound + j);
        least = next > passed ? lesser(next, least) : least;
      }
      passed = fold<float>(least, [](auto a, auto b) { return lesser(a, b); });
    }
    return passed;
  }

  // Lists each open row under the groups within its reach. Returns the number of entries.
  [[gnu::noinline]] int64_t enlist() {
    int64_t entries = 0;
    TileRow* const lists = lists_.data();
    int32_t* const counts = counts_.data();
    if (g.count <= LANES) {  // with few groups, a branch for each entry would often miss
      uint16_t needs[kTile];
      for (int i = 0; i < n_open_; ++i)
        needs[i] = below(load<Floats>(bounds(open_[i])), radius_of(open_[i]));
      for (int64_t group = 0; group < g.count; ++group) {
        int count = 0;
        for (int i = 0, open = n_open_; i < open; ++i)
          lists[group * kListStride + count] = open_[i], count += needs[i] >> group & 1;
        entries += counts[group] = count;
      }
      return entries;
    }
    for (int i = 0, open = n_open_; i < open; ++i) {
      const int r = open_[i];
      const Floats radius = radius_of(r);
      const float* bound = bounds(r);
      for (int64_t first = 0, end = g.count; first < end; first += 64) {
        uint64_t bits = 0;
        for (int64_t j = 0; j < std::min<int64_t>(64, end - first); j += LANES)
          bits |= uint64_t{below(load<Floats>(bound + first + j), radius)} << j;
        for (; bits; bits &= bits - 1, ++entries) {
          const int64_t group = first + __builtin_ctzll(bits);
          lists[group * kListStride + counts[group]++] = r;
        }
      }
    }
    return entries;
  }

  [[gnu::noinline]] void screen_lists(bool keep_bounds) {
    // Memory is idle while the products run, so the next tile is fetched meanwhile.
    const int64_t next = std::min(first_ + p.tasks * tile_, p.live), lines = p.d / 24 + 1;
    const char *ahead = reinterpret_cast<const char*>(p.x + next * p.d),
               *end = reinterpret_cast<const char*>(p.x + std::min(next + tile_, p.live) * p.d);
    for (int64_t group = 0; group < g.count; ++group) {
      int32_t hits[kTile], n_hits = 0;
      g.codes.bound(group, &lists_[group * kListStride], counts_[group], words_.data(), sizes_,
                    [&](int r, Floats* to) {
                      for (int line = 0; line < lines && ahead < end; ++line, ahead += 64)
                        __builtin_prefetch(ahead, 0, 2);
                      strike(to, known_[r] - group * kGroup);
                      for (int part = 0; part < kParts; ++part) screened_[n_hits][part] = to[part];
                      const float least = least_[r] = least_of(to);
                      hits[n_hits] = r, n_hits += least < reach_[r];
                    });
      for (int i = 0; i < n_hits; ++i) measure_group(hits[i], group, screened_[i]);
      if (keep_bounds)
        for (int i = 0; i < counts_[group]; ++i) {
          const int r = lists_[group * kListStride + i];
          bounds(r)[group] = length_below(least_[r]);
        }
      counts_[group] = 0;
    }
  }

  // Measures the group's codes that could be within reach, most promising first.
  void measure_group(int r, int64_t group, const Floats* screened) {
    Floats to[kParts];
    for (int part = 0; part < kParts; ++part) to[part] = screened[part];
    float least = least_[r];
    float& bound = bounds(r)[group] = INFINITY;  // codes that lose their place will lower it
    do {
      const int lane = lane_of(to, least);
      strike(to, lane);
      offer(r, g.members[group * kGroup + lane]);
    } while ((least = least_of(to)) < reach_[r]);
    least_[r] = lesser(least, bound * bound * kShrink);
  }

  // For rows that the screen cannot take: those with bad or huge values.
  void measure_all(int r) {
    forget(r);
    for (int32_t c = 0; c < p.n_codes; ++c) offer(r, c);
    for (int64_t i = r * p.k; i < (r + 1) * p.k; ++i) index_[i] = std::max(index_[i], 0);
  }

  void offer(int r, int32_t c) { p.gaps ? place_code<true>(r, c) : place_code<false>(r, c); }

  // Puts code c in its place among the row's best, if it has one.
  template <bool Gaps>
  void place_code(int r, int32_t c) {
    const int64_t k = p.k;
    int32_t* index = index_ + r * k;
    T* distance = distance_ + r * k;
    int listed = 0;  // counted, since a loop that can stop early takes one at a time
    for (int64_t i = 0; i < k; ++i) listed += index[i] == c;
    if (listed) return;
    for (int64_t i = 0; i < p.slots; ++i)
      if (p.excluded[(first_ + r) * p.slots + i] == c) return;
    const T own = squared_distance<T, Gaps>(row(r), code(c), p.d);
    auto beats = [&](int64_t i) {
      if (index[i] < 0 || above(own) < distance[i]) return true;
      if (above(distance[i]) < own) return false;
      const double a = squared_distance<double, Gaps>(row(r), code(c), p.d),
                   b = squared_distance<double, Gaps>(row(r), code(index[i]), p.d);
      return a < b || (a == b && c < index[i]);
    };
    auto drop = [&](int32_t loser, T measured) {
      if (loser < 0 || !p.bounds) return;
      float& bound = bounds(r)[g.place_of[loser] / kGroup];
      bound = lesser(bound, length_below(float(measured) * (1 - slack_) - kUnderflow));
    };
    int64_t place = k - 1;
    if (!beats(place)) return drop(c, own);
    drop(index[place], distance[place]), known_[r] = -1;
    const T surely_beaten = above(own);
    for (; place > 0 && surely_beaten < distance[place - 1]; --place)
      index[place] = index[place - 1], distance[place] = distance[place - 1];
    for (; place > 0 && beats(place - 1); --place)
      index[place] = index[place - 1], distance[place] = distance[place - 1];
    index[place] = c, distance[place] = own;
    reach_[r] = lesser(reach_[r], float(above(distance[k - 1])));
  }

  template <class Features>
  [[gnu::noinline]] void add_up(int rows, Features d, double* mass, T* offset, double* error) {
    constexpr int n = LANES * sizeof(float) / sizeof(T);
    using V = Vector<T, n>;
    const T *x = row(0), *codebook = p.codebook, *weights = p.weight + first_;
    for (int r = 0; r < rows; ++r, x += d) {
      const int64_t c = index_[r];
      const T weight = weights[r], *winner = codebook + c * d;
      T* sum = offset + c * d;
      mass[c] += weight, error[c] += double(weight) * distance_[r];
      auto added = [&](int64_t j, auto zero) {
        using U = decltype(zero);
        const U apart = load<U>(x + j) - load<U>(winner + j);
        return load<U>(sum + j) + weight * (apart == apart ? apart : zero);
      };
      if (d < n) {
        for (int64_t j = 0; j < d; ++j) sum[j] = added(j, T{});
      } else {
        const V last = added(d - n, V{});  // read first, since it may overlap the one before
        for (int64_t j = 0; j + n < d; j += n) store(sum + j, added(j, V{}));
        store(sum + d - n, last);
      }
    }
  }

  void count_present(int rows, T* present) const {
    for (int r = 0; r < rows; ++r) {
      const T* __restrict x = row(r), weight = p.weight[first_ + r];
      T* __restrict sum = present + index_[r] * p.d;
      for (int64_t j = 0; j < p.d; ++j) sum[j] += x[j] == x[j] ? weight : 0;
    }
  }

  // Strictly more than the true value of a measured squared distance, and of any that ties with it.
  T above(T measured) const { return measured * (1 + slack_) + kUnderflow; }

  Floats radius_of(int r) const { return std::sqrt(reach_[r]) * (2 - kShrink) - Floats{}; }
  static float length_below(float squared) { return std::sqrt(greater(squared, 0.0f)) * kShrink; }

  static void strike(Floats* to, int32_t lane) {
    for (int part = 0; part < kParts; ++part)
      to[part] = lane_numbers() + part * LANES == lane ? INFINITY - Floats{} : to[part];
  }

  static float least_of(const Floats* to) {
    Floats least = to[0];
    for (int part = 1; part < kParts; ++part) least = lesser(least, to[part]);
    return fold<float>(least, [](auto a, auto b) { return lesser(a, b); });
  }

  static int lane_of(const Floats* to, float least) {
    uint32_t larger = 0;
    for (int part = 0; part < kParts; ++part)
      larger |= below(least - Floats{}, to[part]) << part * LANES;
    return __builtin_ctz(~larger);
  }

  const Problem<T> p;
  const Groups<T, Packed>& g;
  const int64_t tile_;
  const float slack_;
  std::vector<typename Screen<T, Packed>::Word> words_;
  std::vector<float> scratch_;
  std::vector<TileRow> lists_;
  std::vector<int32_t> counts_, gaps_;
  std::vector<T> filled_;
  bool balls_pay_;

  // The tile in hand. Its open rows are those that some group could still improve.
  int64_t first_ = 0;
  int32_t* index_ = nullptr;
  T* distance_ = nullptr;
  float* bounds_ = nullptr;
  int n_open_ = 0;
  TileRow open_[kListStride] = {};
  float reach_[kTile], least_[kTile];
  int32_t known_[kTile];  // the place of the last winner while it still leads, or -1
  Size sizes_[kTile];
  Floats screened_[kTile + 1][kParts];
};
