// The records of least score: see lookups.py, and `scan` in xla/coding.py.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simd.h"

struct ScanProblem {
  static constexpr int64_t kGroup = 64;   // the most queries that share a pass
  static constexpr int64_t kStored = 64;  // the rows in a stored block

  struct Step {
    int32_t n_bits, first_level, slots[8];
  };

  int64_t rows, bytes, words, n_fields, n_steps, queries, entries, k, group, shares;
  bool multiplies;
  const uint8_t* fields;   // (blocks, bytes, kStored)
  const uint32_t* planes;  // (blocks, words, kStored)
  const uint8_t* mask;     // (rows), or null
  const int32_t *widths, *starts;
  const Step* steps;
  const uint8_t* levels;
  const int32_t* weights;                       // (queries, n_steps), four bytes each
  const float *unit, *offset, *table, *base;  // the table is (queries, entries)
  int64_t* index;                               // (queries, shares, k), in no order
  float* score;                                 // likewise; infinite where no row is left

  int64_t tasks() const { return (queries + group - 1) / group * shares; }
};

// The k least of a stream. Choosing among 2 k now and then is quicker than a heap.
class Least {
 public:
  using Found = std::pair<float, int64_t>;
  float bound;

  void start(size_t k) { k_ = k, bound = std::numeric_limits<float>::infinity(), found_.clear(); }
  void offer(float score, int64_t row) {
    found_.push_back({score, row});
    if (found_.size() >= 2 * k_) choose();
  }
  const std::vector<Found>& choose() {
    found_.resize(std::max(found_.size(), k_), {bound, 0});
    std::nth_element(found_.begin(), found_.begin() + k_ - 1, found_.end());
    found_.resize(k_), bound = found_.back().first;
    return found_;
  }

 private:
  size_t k_;
  std::vector<Found> found_;
};

// A task is one group of queries on one share of the rows. A lone query has a row in each lane.
// Otherwise a block of rows is unpacked once, and the lanes hold queries.
template <bool Quads>
class Scan {
  static constexpr int kVectors = 4, kBlock = kVectors * LANES, kStored = ScanProblem::kStored;
  static constexpr int kGroup = ScanProblem::kGroup, kWide = LANES == 16 ? 4 : 2;
  static constexpr int kLine = 64, kAhead = 2;  // a cache line, and the blocks to fetch ahead
  using Words = Vector<uint32_t>;
  struct Step {
    int32_t n_bits, first_level, places[8], shifts[8];
  };

 public:
  explicit Scan(const ScanProblem& problem)
      : p(problem), entries_(p.n_fields * kVectors), first_event_(p.n_steps > 0) {
    first_word_ = p.words;
    for (const auto* given = p.steps; given < p.steps + p.n_steps; ++given) {
      first_word_ = std::min<int64_t>(first_word_, given->slots[0] / 8);
      Step& step = steps_.emplace_back(Step{given->n_bits, given->first_level, {}, {}});
      for (int b = 0; b < 8; ++b)
        step.places[b] = given->slots[b] / 8 * kStored, step.shifts[b] = given->slots[b] % 8 - b % 4;
    }
  }

  void run(int64_t task) {
    const int64_t share = task % p.shares, blocks = (p.rows + kBlock - 1) / kBlock;
    first_query_ = task / p.shares * p.group;
    n_queries_ = std::min(p.group, p.queries - first_query_);
    for (int64_t q = 0; q < n_queries_; ++q) least_[q].start(p.k);
    if (n_queries_ > 1) turn_queries();
    for (int64_t b = blocks * share / p.shares; b < blocks * (share + 1) / p.shares; ++b) {
      if (!enter(b * kBlock)) continue;
      read_fields();
      n_queries_ > 1 ? score_for_many() : score_for_one();
    }
    for (int64_t q = 0; q < n_queries_; ++q) {
      int64_t place = ((first_query_ + q) * p.shares + share) * p.k;
      for (auto [score, row] : least_[q].choose()) p.score[place] = score, p.index[place++] = row;
    }
  }

 private:
  // Whether the block has a row to consider.
  bool enter(int64_t first) {
    first_ = first, n_rows_ = std::min<int64_t>(kBlock, p.rows - first);
    const auto is_allowed = [](uint8_t flag) { return flag != 0; };
    if (p.mask && std::none_of(p.mask + first, p.mask + first + n_rows_, is_allowed)) return false;
    const int64_t block = first / kStored, within = first % kStored;
    fields_ = p.fields + block * p.bytes * kStored + within;
    planes_ = p.planes + block * p.words * kStored + within;
    return true;
  }

  template <int Count>
  Words bytes_from(uint32_t first, int v) const {
    Words joined = {};
    each<Count>([&](int i) {
      joined |= (Words)widened(fields_ + (first + i) * kStored + v * LANES) << 8 * i;
    });
    return joined;
  }

  void read_fields() {
    for (int64_t i = 0; i < p.bytes; ++i) prefetch(fields_, (kAhead * p.bytes + i) * kStored);
    each([&](int v) { own_[v] = (Floats)(bytes_from<3>(0, v) << 8); });
    Words* entries = entries_.data();
    for (uint32_t f = 0, bit = 24, n_fields = p.n_fields; f < n_fields; bit += p.widths[f++]) {
      const uint32_t width = p.widths[f], start = p.starts[f], end = bit % 8 + width;
      each([&](int v) {
        const Words joined = end <= 8    ? bytes_from<1>(bit / 8, v)
                             : end <= 16 ? bytes_from<2>(bit / 8, v)
                                         : bytes_from<3>(bit / 8, v);
        entries[f * kVectors + v] = (joined >> bit % 8 & ((1u << width) - 1)) + start;
      });
    }
  }

  // Calls use(step, bytes), with each row's four levels in its lane.
  template <class Use>
  [[gnu::always_inline]] void read_levels(Use use) const {
    const uint32_t* planes = planes_;
    // The processor does not foresee a stream that skips planes, so each step asks for two lines.
    const int64_t size = (p.words - first_word_) * kBlock * 4, n_steps = p.n_steps;
    const int64_t share = first_ % kStored / kBlock * (size - kBlock * 4);
    const int64_t ahead = (kAhead * p.words + first_word_) * kStored * 4 + share;
    for (int64_t s = 0, asked = 0; s < n_steps; ++s) {
      for (int i = 0; i < 2 + (size > 2 * kLine * n_steps) && asked < size; ++i, asked += kLine)
        prefetch(planes, ahead + asked);
      const Step& step = steps_[s];
      auto bit = [&](int b, int v) {
        return moved_bit(load<Ints>(planes + step.places[b] + v * LANES), step.shifts[b], b % 4);
      };
      const uint8_t* levels = p.levels + step.first_level;
      Ints low[kVectors], bytes[kVectors];
      auto gather = [&](auto count) {
        each([&](int v) {
          low[v] = bit(0, v);
          if (count > 1) low[v] |= bit(1, v);
          if (count > 2) low[v] |= bit(2, v);
          if (count > 3) low[v] |= bit(3, v);
          bytes[v] = among_16(levels, low[v]);
        });
      };
      const int n_bits = step.n_bits;
      n_bits == 1   ? gather(std::integral_constant<int, 1>{})
      : n_bits == 2 ? gather(std::integral_constant<int, 2>{})
      : n_bits == 3 ? gather(std::integral_constant<int, 3>{})
                    : gather(std::integral_constant<int, 4>{});
      if (n_bits > 4) {
        Ints high[kVectors] = {};
        for (int b = 4; b < n_bits; ++b) each([&](int v) { high[v] |= bit(b, v); });
        for (int part = 1; part < 1 << (n_bits - 4); ++part)
          each([&](int v) {
            const Bytes other = (Bytes)among_16(levels + 16 * part, low[v]);
            bytes[v] = (Ints)((Bytes)high[v] == uint8_t(part) ? other : (Bytes)bytes[v]);
          });
      }
      use(s, bytes);
    }
  }

  void score_for_one() {
    const int64_t q = first_query_;
    const int32_t* weights = p.weights + q * p.n_steps;
    Ints products[kVectors] = {};
    read_levels([&](int64_t s, const Ints* bytes) {
      each([&](int v) { products[v] = add_products(products[v], bytes[v], Ints{} + weights[s]); });
    });
    const float* table = p.table + q * p.entries;
    each([&](int v) {
      Floats sum = Floats{} + p.base[q];
      for (int64_t f = first_event_; f < p.n_fields; ++f)
        sum += gathered(table, (Ints)entries_[f * kVectors + v]);
      if (first_event_)
        sum += gathered(table, (Ints)entries_[v]) *
               (__builtin_convertvector(products[v], Floats) * p.unit[q] + p.offset[q]);
      const Floats score = p.multiplies ? sum * own_[v] : sum + own_[v];
      for (uint32_t lanes = below(score, Floats{} + least_[0].bound); lanes; lanes &= lanes - 1)
        offer(0, v * LANES + __builtin_ctz(lanes), score[__builtin_ctz(lanes)]);
    });
  }

  // So that the group's queries lie side by side. Spare lanes get a bound that no score meets.
  void turn_queries() {
    line_ = (n_queries_ + LANES - 1) / LANES;
    auto turn = [&](auto* from, int64_t count, auto& to) {
      to.assign(count * line_, std::decay_t<decltype(to[0])>{});
      for (int64_t i = 0; i < count; ++i)
        for (int64_t q = 0; q < n_queries_; ++q)
          to[i * line_ + q / LANES][q % LANES] = from[(first_query_ + q) * count + i];
    };
    turn(p.weights, p.n_steps, weights_), turn(p.table, p.entries, table_);
    turn(p.unit, 1, unit_), turn(p.offset, 1, offset_), turn(p.base, 1, base_);
    for (int q = 0; q < kGroup; ++q)
      bounds_[q] = (q < n_queries_ ? 1 : -1) * std::numeric_limits<float>::infinity();
    bytes_.resize(p.n_steps * kVectors);
  }

  void score_for_many() {
    Ints* unpacked = bytes_.data();
    read_levels([&](int64_t s, const Ints* bytes) {
      each([&](int v) { unpacked[s * kVectors + v] = bytes[v]; });
    });
    int64_t v = 0;
    for (; v + kWide <= line_; v += kWide)
      for (int row = 0; row < n_rows_; row += 4) tile<4, kWide>(row, v);
    for (; v < line_; ++v)
      for (int row = 0; row < n_rows_; row += 8) tile<8, 1>(row, v);
  }

  template <int Rows, int Wide>
  void tile(int first_row, int64_t first) {
    const int64_t line = line_;
    const auto* bytes = reinterpret_cast<const int32_t*>(bytes_.data()) + first_row;
    const Ints* weights = weights_.data();
    Ints products[Rows][Wide] = {};
    for (int64_t s = 0, n = p.n_steps; s < n; ++s)
      each<Rows>([&](int r) {
        const Ints four = Ints{} + bytes[s * kBlock + r];
        each<Wide>([&](int v) {
          products[r][v] = add_products(products[r][v], four, weights[s * line + first + v]);
        });
      });
    const Floats* table = table_.data() + first;
    each<Rows>([&](int r) {
      const int row = first_row + r;
      const auto* entries = reinterpret_cast<const uint32_t*>(entries_.data()) + row;
      Floats sums[Wide];
      each<Wide>([&](int v) { sums[v] = base_[first + v]; });
      for (int64_t f = first_event_; f < p.n_fields; ++f)
        each<Wide>([&](int v) { sums[v] += table[entries[f * kBlock] * line + v]; });
      const float own = own_[row / LANES][row % LANES];
      each<Wide>([&](int v) {
        if (first_event_)
          sums[v] += table[entries[0] * line + v] *
                     (__builtin_convertvector(products[r][v], Floats) * unit_[first + v] +
                      offset_[first + v]);
        const Floats score = p.multiplies ? sums[v] * own : sums[v] + own;
        const int64_t q = (first + v) * LANES;
        if (const uint32_t lanes = below(score, load<Floats>(bounds_ + q)))
          offer_lanes(q, row, score, lanes);
      });
    });
  }

  [[gnu::noinline]] void offer_lanes(int64_t q, int row, Floats score, uint32_t lanes) {
    for (; lanes; lanes &= lanes - 1)
      offer(q + __builtin_ctz(lanes), row, score[__builtin_ctz(lanes)]);
  }

  [[gnu::noinline]] void offer(int64_t q, int row, float score) {
    if (row >= n_rows_ || (p.mask && !p.mask[first_ + row])) return;
    least_[q].offer(score, first_ + row), bounds_[q] = least_[q].bound;
  }

  static Ints add_products(Ints sums, Ints levels, Ints weights) {
    return Quads ? add_quad_products(sums, levels, weights)
                 : sums + small_quad_products(levels, weights);
  }

  template <int Count = kVectors, class Body>
  [[gnu::always_inline]] static void each(Body body) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) body(i);
  }

  // GCC drops a call of this unless it is inlined.
  [[gnu::always_inline]] static void prefetch(const void* place, uintptr_t ahead) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + ahead));
  }

  const ScanProblem p;
  std::vector<Words> entries_;  // (fields, the block's rows): the entries that they name
  const int64_t first_event_;
  int64_t first_word_, first_query_ = 0, n_queries_ = 0, line_ = 0;
  int64_t first_ = 0, n_rows_ = 0;
  const uint8_t* fields_ = nullptr;
  const uint32_t* planes_ = nullptr;
  std::vector<Step> steps_;
  std::vector<Ints> bytes_, weights_;
  std::vector<Floats> table_, unit_, offset_, base_;
  Floats own_[kVectors];
  float bounds_[kGroup];
  Least least_[kGroup];
};
