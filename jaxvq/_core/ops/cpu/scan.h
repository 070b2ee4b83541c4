// The records whose fields name the table entries of least sum: see `scan` in xla/coding.py.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simd.h"

struct ScanProblem {
  int64_t rows, bytes, n_fields, n_scaled, queries, entries, k, shares;
  bool multiplies;
  const uint8_t* records;  // (rows, bytes)
  const int32_t *widths, *starts;
  const float *table, *base;  // (queries, entries) and (queries)
  int64_t* index;             // (queries, shares, k), in no order
  float* score;               // likewise; infinite where a share has fewer than k rows
};

// V holds one query's number, or those of LANES queries. A task is their pass over one share.
template <class V>
class Scan {
  static constexpr int kQueries = sizeof(V) / sizeof(float), kRows = 8;
  // Neighbouring fields are read as one, up to the width at which the table outgrows the cache.
  static constexpr int kFusedBits = kQueries == 1 ? 8 : 6;
  struct Field {
    uint32_t byte, shift, mask, start;
  };
  using Found = std::pair<float, int64_t>;

 public:
  explicit Scan(const ScanProblem& problem) : p(problem) {}
  static int64_t tasks(const ScanProblem& p) {
    return (p.queries + kQueries - 1) / kQueries * p.shares;
  }

  void run(int64_t task) {
    const int64_t share = task % p.shares, stop = p.rows * (share + 1) / p.shares;
    first_query_ = task / p.shares * kQueries;
    prepare();
    for (auto& heap : heaps_) heap.assign(p.k, {kInfinity, 0});
    worst_ = V{} + kInfinity;
    int64_t row = p.rows * share / p.shares;
    for (; row + kRows <= stop; row += kRows) visit<kRows>(row);
    for (; row < stop; ++row) visit<1>(row);
    for (int64_t lane = 0; lane < kQueries && first_query_ + lane < p.queries; ++lane)
      for (int64_t i = 0; i < p.k; ++i) {
        const int64_t place = ((first_query_ + lane) * p.shares + share) * p.k + i;
        p.score[place] = heaps_[lane][i].first, p.index[place] = heaps_[lane][i].second;
      }
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  V across_queries(const float* first, int64_t stride) const {
    float values[kQueries];
    for (int64_t lane = 0; lane < kQueries; ++lane)
      values[lane] = first[std::min(first_query_ + lane, p.queries - 1) * stride];
    return load<V>(values);
  }

  void prepare() {
    fields_.clear(), table_.clear();
    base_ = across_queries(p.base, 1);
    uint32_t bit = 0;
    for (int64_t f = 0; f < p.n_fields; bit += p.widths[f++]) {
      const uint32_t size = 1u << p.widths[f];
      auto entry = [&](uint32_t e) { return across_queries(p.table + p.starts[f] + e, p.entries); };
      if (f && f < p.n_scaled && (fields_.back().mask + 1) * size <= 1u << kFusedBits) {
        Field& last = fields_.back();
        const uint32_t known = last.mask + 1;
        table_.resize(last.start + known * size);
        V* sums = &table_[last.start];
        for (uint32_t e = size; e--;) {
          const V added = entry(e);
          for (uint32_t i = 0; i < known; ++i) sums[e * known + i] = sums[i] + added;
        }
        last.mask = known * size - 1;
      } else if (f > p.n_scaled && p.starts[f] == p.starts[f - 1] &&
                 p.widths[f] == p.widths[f - 1]) {
        fields_.push_back({bit / 8, bit % 8, size - 1, fields_.back().start});
      } else {
        fields_.push_back({bit / 8, bit % 8, size - 1, uint32_t(table_.size())});
        table_.resize(table_.size() + size);
        V* own = &table_[fields_.back().start];
        for (uint32_t e = 0; e < size; ++e) own[e] = entry(e);
      }
      if (f < p.n_scaled) n_scaled_ = fields_.size();
    }
  }

  // Reading four bytes is safe, since a record ends with four that belong to no field.
  template <int Rows, class Use>
  [[gnu::always_inline]] void look_up(const uint8_t* records, Field field, Use use) const {
    const V* entries = &table_[field.start];
    const uint8_t* place = records + field.byte;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i)
      use(i, entries[load<uint32_t>(place + i * p.bytes) >> field.shift & field.mask]);
  }

  template <int Rows>
  void visit(int64_t first) {
    const uint8_t* records = p.records + first * p.bytes;
    V sums[Rows] = {};
    auto add = [&](int i, V entry) { sums[i] += entry; };
    size_t f = 0;
    for (; f < n_scaled_; ++f) look_up<Rows>(records, fields_[f], add);
    if (f) look_up<Rows>(records, fields_[f++], [&](int i, V gain) { sums[i] *= gain; });
    for (; f < fields_.size(); ++f) look_up<Rows>(records, fields_[f], add);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const float own = load<float>(records + (i + 1) * p.bytes - sizeof(float));
      const V score = p.multiplies ? (sums[i] + base_) * own : sums[i] + base_ + own;
      if (const uint32_t lanes = is_better(score)) keep(first + i, score, lanes);
    }
  }

  uint32_t is_better(V score) const {
    if constexpr (kQueries == 1)
      return score < worst_;
    else
      return below(score, worst_);
  }

  [[gnu::noinline]] void keep(int64_t row, V score, uint32_t lanes) {
    float scores[kQueries], worst[kQueries];
    std::memcpy(scores, &score, sizeof score), std::memcpy(worst, &worst_, sizeof score);
    for (; lanes; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      auto& heap = heaps_[lane];
      std::pop_heap(heap.begin(), heap.end());
      heap.back() = {scores[lane], row};
      std::push_heap(heap.begin(), heap.end());
      worst[lane] = heap.front().first;
    }
    worst_ = load<V>(worst);
  }

  const ScanProblem p;
  int64_t first_query_ = 0;
  size_t n_scaled_ = 0;
  std::vector<Field> fields_;
  std::vector<V> table_;
  std::vector<Found> heaps_[kQueries];
  V base_, worst_;
};
