// The codec's kernels against brute force, so that they can run under the sanitisers. Every array
// has its exact size, and all the numbers are small and whole, so that sums are exact.
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>

#include "beam.h"
#include "scan.h"
#include "terms.h"
#include "viterbi.h"

std::mt19937 generator(0);

template <class T>
std::vector<T> draw(int64_t count, int low, int high) {
  std::vector<T> values(count);
  for (T& value : values) value = T(low + int(generator() % (high - low + 1)));
  return values;
}

// Queries whose best row the scan misses.
template <bool Quads>
int wrong_scans(int64_t rows, int64_t queries, int64_t n_steps, bool is_masked) {
  const int64_t bytes = 6, words = n_steps ? 2 : 0, entries = 1030, k = 3, shares = 2;
  const std::vector<int32_t> widths{5, 10, 9}, starts{0, 6, entries - 512};
  const auto table = draw<float>(queries * entries, -9, 9), one = draw<float>(queries, 1, 1);
  const auto levels = draw<uint8_t>(256, 0, 127), mask = draw<uint8_t>(rows, 0, 1);
  const auto weights = draw<int8_t>(queries * n_steps * 4, -127, 127);
  const int64_t stored = ScanProblem::kStored, blocks = (rows + stored - 1) / stored;
  auto at = [&](int64_t lines, int64_t line, int64_t r) {
    return (r / stored * lines + line) * stored + r % stored;
  };
  auto fields = draw<uint8_t>(blocks * bytes * stored, 0, 255);
  for (int64_t b = 0; b < blocks; ++b) std::fill_n(&fields[b * bytes * stored], 3 * stored, 0);
  std::vector<uint32_t> planes(blocks * words * stored);
  for (uint32_t& word : planes) word = generator();
  std::vector<ScanProblem::Step> steps;
  for (int s = 0; s < n_steps; ++s)
    steps.push_back({s + 1, s < 4 ? 240 : 256 - (2 << s), {1, 3, 4, 7, 8, 10, 14, 15}});
  std::vector<int64_t> index(queries * shares * k);
  std::vector<float> score(index.size());
  const ScanProblem p{rows, bytes, words, 3, n_steps, queries, entries, k, ScanProblem::kGroup,
                      shares, false, fields.data(), planes.data(),
                      is_masked ? mask.data() : nullptr, widths.data(), starts.data(), steps.data(),
                      levels.data(), reinterpret_cast<const int32_t*>(weights.data()), one.data(),
                      one.data(), table.data(), one.data(), index.data(), score.data()};
  Scan<Quads> scan(p);
  for (int64_t task = 0; task < p.tasks(); ++task) scan.run(task);
  int wrong = 0;
  for (int64_t q = 0; q < queries; ++q) {
    float least = INFINITY;
    for (int64_t r = 0; r < rows; ++r) {
      if (is_masked && !mask[r]) continue;
      int products = 1;
      for (int s = 0; s < n_steps; ++s)
        for (int i = 0; i < 4; ++i) {
          int level = steps[s].first_level;
          for (int b = 0, *slots = steps[s].slots; b <= s; ++b)
            level += (planes[at(words, slots[b] / 8, r)] >> (slots[b] % 8 + 8 * i) & 1) << b;
          products += levels[level] * weights[(q * n_steps + s) * 4 + i];
        }
      int v = 0;
      for (int i = 0; i < 3; ++i) v |= fields[at(bytes, 3 + i, r)] << 8 * i;
      const float* own = &table[q * entries];
      least = std::min(least, 1 + own[v & 31] * products + own[starts[1] + (v >> 5 & 1023)] +
                                  own[starts[2] + (v >> 15)]);
    }
    const float* found = &score[q * shares * k];
    wrong += least != *std::min_element(found, found + shares * k);
  }
  return wrong;
}

// Rows for which a beam that holds every term misses the best pair, or whose sum is wrong.
template <class T>
int wrong_pairs(int64_t rows, int64_t d, int64_t n) {
  const int64_t panel = BeamProblem<T>::kPanel, padded = (n + panel - 1) / panel * panel;
  const auto x = draw<T>(rows * d, -9, 9);
  const auto terms = draw<double>(n * d, -4, 4), origin = draw<double>(d, 0, 0);
  std::vector<T> panels(padded * d), lengths(padded, INFINITY), products(n * padded);
  for (int64_t y = 0; y < n; ++y) {
    const double* term = &terms[y * d];
    for (int64_t j = 0; j < d; ++j) panels[(y / panel * d + j) * panel + y % panel] = -2 * term[j];
    for (int64_t z = 0; z < n; ++z)
      products[y * padded + z] = 2 * std::inner_product(term, term + d, &terms[z * d], 0.0);
    lengths[y] = products[y * padded + y] / 2;
  }
  std::vector<int32_t> events(rows * 2), by_event(2 * rows);
  BeamSearch<T> beam({rows, d, padded, 2, n, x.data(), panels.data(), lengths.data(),
                      products.data(), events.data()});
  for (int64_t task = 0; task * BeamProblem<T>::kTile < rows; ++task) beam.run(task);
  for (int64_t i = 0; i < 2 * rows; ++i) by_event[i % 2 * rows + i / 2] = events[i];
  std::vector<T> sums(rows * d);
  const double scale = 1;
  TermSums<T>{{rows, 2, d, by_event.data(), terms.data(), nullptr, &scale, origin.data(),
               sums.data()}}.run(0);
  int wrong = 0;
  for (int64_t r = 0; r < rows; ++r) {
    auto error = [&](auto sum) {
      double total = 0;
      for (int64_t j = 0; j < d; ++j) total += (x[r * d + j] - sum(j)) * (x[r * d + j] - sum(j));
      return total;
    };
    double least = INFINITY;
    for (int64_t y = 0; y < n; ++y)
      for (int64_t z = 0; z <= y; ++z)
        least = std::min(least, error([&](int j) { return terms[y * d + j] + terms[z * d + j]; }));
    wrong += least != error([&](int64_t j) { return sums[r * d + j]; });
  }
  return wrong;
}

// Rows whose path does not have the error that is reported for it.
int wrong_paths(int64_t rows, int64_t steps) {
  const int64_t states = 8;
  std::vector<int32_t> counts(steps), subsets(2 * states);
  for (int32_t& count : counts) count = 4 << generator() % 3;
  for (int b = 0; b < 2 * states; ++b)
    subsets[b] = (b >> 1 & 1) | __builtin_parity(b & 0b1101) << 1;
  const auto x = draw<float>(rows * steps, -9, 9), gains = draw<float>(rows, 1, 1);
  const auto levels = draw<float>(std::accumulate(counts.begin(), counts.end(), 0), -6, 6);
  std::vector<int64_t> places(rows);
  std::iota(places.rbegin(), places.rend(), 0);
  std::vector<uint16_t> chosen(rows * steps);
  std::vector<float> error(rows);
  Viterbi viterbi({rows, steps, states, x.data(), places.data(), gains.data(), levels.data(),
                   counts.data(), subsets.data(), chosen.data(), error.data()});
  for (int64_t task = 0; task * LANES < rows; ++task) viterbi.run(task);
  int wrong = 0;
  for (int64_t r = 0; r < rows; ++r) {
    float total = 0;
    for (int64_t t = 0, first = 0; t < steps; first += counts[t++]) {
      const float miss = x[places[r] * steps + t] - levels[first + chosen[r * steps + t]];
      total += miss * miss;
    }
    wrong += total != error[r];
  }
  return wrong;
}

int main() {
#ifndef JAXVQ_BYTES
  const auto has_quad_products = [] { return true; };
#endif
  int wrong = 0;
  for (int64_t rows : {1, 31, 64, 201})
    for (int64_t queries : {1, 2, 17, 65})
      for (int64_t n_steps : {0, 1, 8})
        for (bool is_masked : {false, true})
          wrong += (has_quad_products() && is_masked ? wrong_scans<true> : wrong_scans<false>)(
              rows, queries, n_steps, is_masked);
  for (int64_t rows : {1, 7, 50})
    for (int64_t d : {1, 19, 70})
      for (int64_t n : {1, 17, 65})
        wrong += wrong_pairs<float>(rows, d, n) + wrong_pairs<double>(rows, d, n);
  for (int64_t rows : {1, 17, 33})
    for (int64_t steps : {1, 2, 23}) wrong += wrong_paths(rows, steps);
  std::printf("%d wrong\n", wrong);
  return wrong > 0;
}
