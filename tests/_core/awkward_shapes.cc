// The kernel against brute force, without XLA, so that it can run under the sanitisers.
#include <cstdio>
#include <random>

#include "blend.h"
#include "search.h"

template <class T, bool Short>
int wrong_winners(int64_t rows, int64_t d, int64_t n, int64_t k, std::mt19937& random) {
  auto draw = [&](int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = int(random() % 7) * T(0.25) + 1000;
    return values;
  };
  std::vector<T> x = draw(rows * d), codes = draw(n * d), previous, weight(rows, 1);
  std::vector<T> distance(rows * k), mass(2 * n), offset(2 * n * d), error(2 * n);
  std::vector<int32_t> order(n), index(rows * k);
  std::vector<float> bounds(rows * round_up(n, kGroup * kGroup) / kGroup);
  std::iota(order.begin(), order.end(), 0);
  arrange(codes.data(), d, order.data(), n);
  if (rows > 2) x[d] = NAN, x[2 * d] = 1e30;
  const bool remember = k == 1 && (Short || n > 17);
  int wrong = 0;
  for (int pass = 0; pass < 3; ++pass) {
    Problem<T> p{rows,
                 rows,
                 d,
                 n,
                 k,
                 0,
                 2,
                 true,
                 x.data(),
                 codes.data(),
                 nullptr,
                 remember || pass ? order.data() : nullptr,
                 k == 1 ? weight.data() : nullptr,
                 remember && pass ? previous.data() : nullptr,
                 index.data(),
                 distance.data(),
                 remember ? bounds.data() : nullptr,
                 mass.data(),
                 offset.data(),
                 error.data()};
    Groups<T, Short> groups(p.codebook, n, d, p.order, p.previous);
    for (int task = 0; task < 2; ++task) Search<T, Short>(p, groups).run(task);
    for (int64_t r = 0; r < rows; ++r) {
      std::vector<std::pair<double, int32_t>> all(n);
      for (int32_t c = 0; c < n; ++c) {
        all[c].second = c;
        for (int64_t j = 0; j < d; ++j)
          if (double u = double(x[r * d + j]) - codes[c * d + j]; u == u) all[c].first += u * u;
      }
      std::partial_sort(all.begin(), all.begin() + k, all.end());
      for (int64_t i = 0; i < k; ++i) wrong += index[r * k + i] != all[i].second;
    }
    previous = codes;
    for (int moves = 0; moves < 5; ++moves) codes[random() % codes.size()] += T(0.25);
  }
  return wrong;
}

// Rows whose blend is no distribution, or has a duality gap.
int wrong_blends(int64_t rows, int64_t d, int64_t m, double n, std::mt19937& random) {
  std::vector<double> x(rows * d), codes(m * d), apart(m * m), none(m), weight(rows, 1);
  std::vector<double> p(rows * m), spread(rows), miss(rows), usage(m), pairs(m * m), pull(m * d);
  for (double& value : x) value = random() % 9 / 2.0;
  for (double& value : codes) value = random() % 5;
  for (int64_t i = 0; i < m * m; ++i)
    apart[i] = squared_distance<double>(&codes[i / m * d], &codes[i % m * d], d);
  Blend<double>({rows, d, m, 1, n, 0, x.data(), codes.data(), apart.data(), none.data(),
                 weight.data(), p.data(), spread.data(), miss.data(), usage.data(), pairs.data(),
                 pull.data()})
      .run(0);
  int wrong = 0;
  for (int64_t r = 0; r < rows; ++r) {
    std::vector<double> z(d);
    for (int64_t j = 0; j < d; ++j) z[j] = n * x[r * d + j];
    for (int64_t i = 0; i < m * d; ++i) z[i % d] -= (n - 1) * p[r * m + i / d] * codes[i];
    double mass = 0, level = 0, least = INFINITY;
    for (int64_t y = 0; y < m; ++y) {
      const double g = squared_distance<double>(z.data(), &codes[y * d], d);
      mass += std::abs(p[r * m + y]), level += p[r * m + y] * g, least = std::min(least, g);
    }
    wrong += !(std::abs(mass - 1) < 1e-12 && level - least < 1e-8);
  }
  return wrong;
}

int main() {
  std::mt19937 random(0);
  int wrong = 0;
  for (int64_t rows : {1, 7, 257})
    for (int64_t d : {1, 2, 3, 17, 33, 66})
      for (int64_t n : {1, 15, 17, 129, 1031})
        for (int64_t k : {int64_t{1}, std::min<int64_t>(n, 17)})
          if (rows * d * n < 5'000'000)
            wrong += (d < kShortFrom ? wrong_winners<float, false>
                                     : wrong_winners<float, true>)(rows, d, n, k, random) +
                     wrong_winners<double, false>(rows, d, n, k, random);
  for (int64_t d : {1, 2, 3, 19})
    for (int64_t m : {1, 2, 9, 70})
      for (double n : {1, 2, 50}) wrong += wrong_blends(67, d, m, n, random);
  std::printf("%d wrong\n", wrong);
  return wrong > 0;
}
