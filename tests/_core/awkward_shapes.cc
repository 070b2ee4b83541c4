// The kernel against brute force, without XLA, so that it can run under the sanitisers.
#include <cstdio>
#include <random>

#include "blend.h"
#include "distances.h"
#include "halves.h"
#include "leading.h"
#include "listed.h"
#include "search.h"

template <class T, int Packed>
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
  const bool gaps = Packed < 4 && random() % 2;
  if (rows > 2) x[2 * d] = 1e30;
  for (T& value : x) value = gaps && random() % 9 == 0 ? NAN : value;
  if (rows > 2) x[d] = NAN;  // without `gaps` it is a bad row, which may get any code
  std::vector<T> present(offset);
  const bool remember = k == 1 && (Packed > 1 || n > 17);
  int wrong = 0;
  for (int pass = 0; pass < 3; ++pass) {
    Problem<T> p{rows,
                 rows,
                 d,
                 n,
                 k,
                 0,
                 2,
                 gaps,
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
                 error.data(),
                 gaps && k == 1 ? present.data() : nullptr};
    Groups<T, Packed> groups(p.codebook, n, d, p.order, p.previous, p.gaps);
    for (int task = 0; task < 2; ++task) Search<T, Packed>(p, groups).run(task);
    for (int64_t r = 0; r < rows; ++r) {
      std::vector<std::pair<double, int32_t>> all(n);
      for (int32_t c = 0; c < n; ++c) {
        all[c].second = c;
        for (int64_t j = 0; j < d; ++j)
          if (double u = double(x[r * d + j]) - codes[c * d + j]; u == u) all[c].first += u * u;
      }
      std::partial_sort(all.begin(), all.begin() + k, all.end());
      for (int64_t i = 0; i < k; ++i)
        wrong += (gaps || r != 1 || rows < 3) && index[r * k + i] != all[i].second;
    }
    std::vector<T> table(rows * n);
    const DistanceProblem<T> q{rows,         d,           n, 2, pass == 1, false, x.data(),
                               codes.data(), table.data()};
    for (int task = 0; task < 2; ++task) DistanceTable<T>(q).run(task);
    for (int64_t r = 3; r < rows && !gaps; ++r)
      wrong +=
          table[q.by_point ? index[r * k] * rows + r : r * n + index[r * k]] != distance[r * k];
    previous = codes;
    for (int moves = 0; moves < 5; ++moves) codes[random() % codes.size()] += T(0.25);
  }
  return wrong;
}

// Rows whose blend is no distribution, or has a duality gap.
int wrong_blends(int64_t rows, int64_t d, int64_t m, double n, std::mt19937& random) {
  const int64_t width = std::min(m, d + 2);
  std::vector<double> x(rows * d), codes(m * d), apart(m * m), none(m), p(rows * m);
  std::vector<double> share(rows * width);
  std::vector<int32_t> code(rows * width);
  for (double& value : x) value = random() % 9 / 2.0;
  for (double& value : codes) value = random() % 5;
  for (int64_t i = 0; i < m * m; ++i)
    apart[i] = squared_distance<double>(&codes[i / m * d], &codes[i % m * d], d);
  Blend<double>({rows, d, m, width, 1, n, 0, x.data(), codes.data(), apart.data(), none.data(),
                 code.data(), share.data()})
      .run(0);
  for (int64_t i = 0; i < rows * width; ++i)
    if (code[i] >= 0) p[i / width * m + code[i]] += share[i];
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

// Lists that miss a leading logit, and products with them that disagree. All sums are exact.
template <class T, bool Short = false>
int wrong_lists(int64_t rows, int64_t d, int64_t m, int64_t width, std::mt19937& random) {
  auto draw = [&](int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = int(random() % 7) - 3;
    return values;
  };
  std::vector<T> x = draw(rows * d), weight = draw(m * d), bias = draw(m), height(rows * width);
  std::vector<T> dots(rows * width), mixed(rows * d), sums(2 * m * d), pairs(2 * m * m);
  std::vector<int32_t> code(rows * width);
  for (int task = 0; task < 2; ++task) {
    Leading<T, Short>({rows, d, m, width, 2, 4, false, x.data(), weight.data(), bias.data(),
                       code.data(), height.data()})
        .run(task);
  }
  auto product = [&](Output wanted, std::vector<T>& a, std::vector<T>& b, std::vector<T>& out) {
    for (int task = 0; task < 2; ++task)
      ListedProduct<T>{wanted, rows, width, m, d, 2, code.data(), a.data(), b.data(), out.data()}
          .run(task);
  };
  product(Output::kShare, x, weight, dots), product(Output::kRows, height, weight, mixed);
  product(Output::kTable, height, x, sums), product(Output::kPairs, height, height, pairs);
  auto dot = [](const std::vector<T>& a, const T* b) {
    return std::inner_product(a.begin(), a.end(), b, 0.0);
  };
  const double form = dot(height, dots.data());
  int wrong =
      form != dot(x, mixed.data()) || form != dot(weight, &sums[0]) + dot(weight, &sums[m * d]);
  for (int64_t r = 0; r < rows; ++r) {
    std::vector<T> logits(m);
    for (int64_t y = 0; y < m; ++y)
      logits[y] = std::inner_product(&x[r * d], &x[r * d] + d, &weight[y * d], bias[y]);
    const T level = *std::max_element(logits.begin(), logits.end()) - 4;
    std::vector<int32_t> expected;
    for (int64_t y = 0; y < m; ++y)
      if (logits[y] > level) expected.push_back(y);
    if (int64_t(expected.size()) > width) expected.clear();
    expected.resize(width, -1);
    wrong += !std::equal(expected.begin(), expected.end(), &code[r * width]);
  }
  Leading<T, Short>({rows, d, m, width, 1, 4, true, x.data(), weight.data(), bias.data(),
                     code.data(), height.data()})
      .run(0);
  for (int64_t r = 0; r < rows; ++r) {
    const T* first = &height[r * width];
    wrong += code[r * width] >= 0 && std::abs(std::accumulate(first, first + width, -4.0)) > 1e-4;
  }
  return wrong;
}

int wrong_halves(int64_t rows, int64_t d, int64_t n, std::mt19937& random) {
  std::vector<float> x(rows * d), weight(rows, 1), codes(n * d), axes(n * d, 1);
  std::vector<float> mass(2 * n), offset(2 * n * d), error(n), expected(2 * n);
  std::vector<int32_t> code(rows);
  for (float& value : x) value = int(random() % 7) - 3;
  for (int64_t r = 0; r < rows; ++r)
    if ((code[r] = int(random() % (n + 1)) - 1) >= 0)
      ++expected[code[r] + n * (std::accumulate(&x[r * d], &x[r * d] + d, 0.0f) > 0)];
  const HalfSums<float> sums{rows, d, n, 7, x.data(), weight.data(), code.data(), codes.data(),
                             axes.data(), mass.data(), offset.data(), error.data()};
  for (int task = 0; task < 7; ++task) sums.run(task);
  return mass != expected;
}

int main() {
  std::mt19937 random(0);
  int wrong = 0;
  for (int64_t rows : {1, 7, 257})
    for (int64_t d : {1, 2, 3, 17, 33, 66})
      for (int64_t n : {1, 15, 17, 129, 1031})
        for (int64_t k : {int64_t{1}, std::min<int64_t>(n, 17)})
          if (rows * d * n < 5'000'000)
            wrong += (d < kShortFrom ? wrong_winners<float, 1>
                                     : wrong_winners<float, 2>)(rows, d, n, k, random) +
                     wrong_winners<double, 1>(rows, d, n, k, random);
#ifndef JAXVQ_BYTES
  const auto has_quad_products = [] { return true; };
#endif
  for (int64_t d : {17, 66, 131})
    for (int64_t k : {1, 4})
      if (has_quad_products()) wrong += wrong_winners<float, 4>(67, d, 129, k, random);
  for (int64_t d : {1, 19}) wrong += wrong_halves(67, d, 5, random);
  for (int64_t d : {1, 2, 3, 19})
    for (int64_t m : {1, 2, 9, 70})
      for (double n : {1, 2, 50}) wrong += wrong_blends(67, d, m, n, random);
  for (int64_t rows : {1, 67})
    for (int64_t d : {1, 3, 7, 19, 150})
      for (int64_t m : {1, 5, 33, 70})
        wrong += wrong_lists<float>(rows, d, m, std::min<int64_t>(m, 3), random) +
                 wrong_lists<double>(rows, d, m, m, random);
  for (int64_t d : {32, 33, 75}) wrong += wrong_lists<float, true>(67, d, 71, 9, random);
  std::printf("%d wrong\n", wrong);
  return wrong > 0;
}
