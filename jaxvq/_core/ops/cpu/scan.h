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

#if defined(X86) && LANES == 16
#define PERMUTES 1  // one instruction looks up 16 values among 32
#else
#define PERMUTES 0
#endif

// V holds one query's number, or those of LANES queries. A task is their pass over one share.
template <class V>
class Scan {
  static constexpr int kQueries = sizeof(V) / sizeof(float), kRows = 8;
  static constexpr bool kPermutes = PERMUTES && kQueries == 1;
  // Neighbouring fields are read as one, while their table fits in registers or in the cache.
  static constexpr int kFusedBits = kPermutes ? 5 : kQueries == 1 ? 8 : 6;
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
#if PERMUTES
    if constexpr (kPermutes)
      for (; n_scaled_ && row + kBlocks * LANES <= stop; row += kBlocks * LANES) visit_blocks(row);
#endif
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
    table_.resize(table_.size() + (kPermutes ? 2 * LANES : 0));  // read, but never chosen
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

#if PERMUTES
  static constexpr int kBlocks = 4;

  // The same for one query, with a row in each lane.
  void visit_blocks(int64_t first) {
    words_.resize((p.bytes / sizeof(Ints) + 2) * LANES * kBlocks);
    for (int block = 0; block < kBlocks; ++block)
      for (int64_t byte = 0; byte < p.bytes; byte += sizeof(Ints))
        transpose(p.records + (first + block * LANES) * p.bytes + byte, p.bytes - byte,
                  &words_[byte / 4 * kBlocks + block]);
    Floats sums[kBlocks] = {};
    auto add = [&](int i, Floats entry) { sums[i] += entry; };
    size_t f = 0;
    for (; f < n_scaled_; ++f) look_up_blocks(fields_[f], add);
    look_up_blocks(fields_[f++], [&](int i, Floats gain) { sums[i] *= gain; });
    for (; f < fields_.size(); ++f) look_up_blocks(fields_[f], add);
#pragma GCC unroll 4
    for (int i = 0; i < kBlocks; ++i) {
      const Floats own = (Floats)bits_from(8 * (p.bytes - sizeof(float)), i);
      const Floats score = p.multiplies ? (sums[i] + base_) * own : sums[i] + base_ + own;
      for (uint32_t lanes = below(score, Floats{} + worst_); lanes; lanes &= lanes - 1)
        if (const int lane = __builtin_ctz(lanes); is_better(score[lane]))
          keep(first + i * LANES + lane, score[lane], 1);
    }
  }

  // Up to 16 words of 16 records. Each round interleaves the lines that lie 8 apart.
  void transpose(const uint8_t* records, int64_t bytes, Ints* words) const {
    const uint64_t present = bytes < 64 ? (uint64_t{1} << bytes) - 1 : ~uint64_t{0};
    const Ints low = lane_numbers() / 2 + lane_numbers() % 2 * LANES, high = low + LANES / 2;
    __m512i lines[2][LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; ++i)
      lines[0][i] = _mm512_maskz_loadu_epi8(present, records + i * p.bytes);
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round)
#pragma GCC unroll 16
      for (int i = 0; i < LANES; ++i)
        lines[~round & 1][i] =
            _mm512_permutex2var_epi32(lines[round & 1][i / 2], (__m512i)(i % 2 ? high : low),
                                      lines[round & 1][i / 2 + LANES / 2]);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; ++i) words[i * kBlocks] = (Ints)lines[0][i];
  }

  // The 32 bits of each record that start at `bit`. These shifts give 0 for a count of 32.
  [[gnu::always_inline]] Ints bits_from(uint32_t bit, int block) const {
    const Ints *word = &words_[bit / 32 * kBlocks + block], shift = Ints{} + int32_t(bit % 32);
    return (Ints)(_mm512_srlv_epi32((__m512i)word[0], (__m512i)shift) |
                  _mm512_sllv_epi32((__m512i)word[kBlocks], (__m512i)(32 - shift)));
  }

  template <class Use>
  [[gnu::always_inline]] void look_up_blocks(Field field, Use use) const {
    const float* entries = &table_[field.start];
    auto values = [&](int i) {
      return (__m512i)(bits_from(8 * field.byte + field.shift, i) & int32_t(field.mask));
    };
    auto among_32 = [&](int i, int first) {
      return _mm512_permutex2var_ps(load<Floats>(entries + first), values(i),
                                    load<Floats>(entries + first + LANES));
    };
    if (field.mask < 32) {
#pragma GCC unroll 4
      for (int i = 0; i < kBlocks; ++i) use(i, among_32(i, 0));
    } else if (field.mask < 64) {
#pragma GCC unroll 4
      for (int i = 0; i < kBlocks; ++i)
        use(i, (Ints)values(i) < 32 ? among_32(i, 0) : among_32(i, 32));
    } else {
#pragma GCC unroll 4
      for (int i = 0; i < kBlocks; ++i) use(i, _mm512_i32gather_ps(values(i), entries, 4));
    }
  }

  std::vector<Ints> words_;  // (words of a record, blocks)
#endif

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
