// Codes in groups of 16 near neighbours, so that one bound can rule out a whole group.
#pragma once

#include <numeric>

#include "screen.h"

inline int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

// The direction in which a sample of the listed codes spreads most, by the power method.
template <class T>
std::vector<float> widest_direction(const T* codes, int64_t d, const int32_t* list, int64_t count) {
  const int64_t few = std::min<int64_t>(count, 32);
  const T* anchor = codes + list[0] * d;
  std::vector<float> sample(few * d), mean(d), direction(d), next(d);
  for (int64_t i = 0; i < few; ++i) {
    const T* code = codes + list[i * count / few] * d;
    for (int64_t j = 0; j < d; ++j) mean[j] += sample[i * d + j] = code[j] - anchor[j];
  }
  const float share = 1.0f / few;
  for (int64_t i = 0; i < few; ++i)
    for (int64_t j = 0; j < d; ++j) direction[j] += i % 3 * (sample[i * d + j] -= share * mean[j]);
  const float size = std::sqrt(product(sample.data(), sample.data(), few * d) + kUnderflow);
  for (int round = 0;; ++round) {
    const float length = std::sqrt(product(direction.data(), direction.data(), d) + kUnderflow);
    for (float& value : direction) value *= 1 / length;
    if (round == 3) return direction;
    std::fill(next.begin(), next.end(), 0);
    for (const float* u = sample.data(); u < sample.data() + few * d; u += d) {
      const float along = product(u, direction.data(), d) / size;
      for (int64_t j = 0; j < d; ++j) next[j] += along * u[j];
    }
    direction.swap(next);
  }
}

// Reorders the list by halving it across its widest direction, again and again.
template <class T>
void arrange(const T* codes, int64_t d, int32_t* list, int64_t count) {
  if (count <= kGroup) return;
  std::vector<float> direction = widest_direction(codes, d, list, count), apart(d);
  std::vector<std::pair<float, int32_t>> along(count);
  for (int64_t i = 0; i < count; ++i) {
    const T *code = codes + list[i] * d, *anchor = codes + list[0] * d;
    for (int64_t j = 0; j < d; ++j) apart[j] = code[j] - anchor[j];
    const float place = product(direction.data(), apart.data(), d);
    along[i] = {std::isnan(place) ? 0 : place, list[i]};
  }
  const int64_t half = round_up(count / 2, kGroup);
  std::nth_element(along.begin(), along.begin() + half, along.end());
  for (int64_t i = 0; i < count; ++i) list[i] = along[i].second;
  arrange(codes, d, list, half);
  arrange(codes, d, list + half, count - half);
}

// What every thread reads: the groups, the ball round each, and how far each has moved.
template <class T, int Packed>
struct Groups {
  int64_t count, padded;
  std::vector<int32_t> members, place_of, numbers;
  std::vector<T> origin, centres;
  std::vector<float> radius, drift;
  Screen<T, Packed> codes, balls;

  // `order` and `previous`, the codebook that the remembered bounds hold for, may be null.
  template <class Spread = InTurn>
  Groups(const T* codebook, int64_t n, int64_t d, const int32_t* order, const T* previous,
         bool gaps, Spread spread = {})
      : count(round_up(n, kGroup) / kGroup),
        padded(round_up(count, kGroup)),
        members(listing(n, order)),
        place_of(n),
        numbers(listing(order ? count : 0, nullptr)),
        origin(middle(codebook, n, d)),
        centres(order ? means(codebook, n, d) : origin),
        radius(padded),
        drift(padded),
        codes(codebook, members, origin.data(), d, gaps, spread),
        balls(centres.data(), numbers, origin.data(), d, gaps) {
    auto widen = [d](float& limit, const T* a, const T* b) {
      float length = std::sqrt(float(squared_distance<T>(a, b, d)) + kUnderflow);
      limit = std::max(limit, length * (1 + (d + 8) * kRounding));
    };
    for (int64_t place = 0; place < n; ++place) {
      const int64_t code = members[place], group = place / kGroup;
      place_of[code] = place;
      if (order) widen(radius[group], codebook + code * d, &centres[group * d]);
      if (previous) widen(drift[group], codebook + code * d, previous + code * d);
    }
  }

 private:
  static std::vector<int32_t> listing(int64_t n, const int32_t* order) {
    std::vector<int32_t> list(round_up(n, kGroup), -1);
    for (int64_t i = 0; i < n; ++i) list[i] = order ? order[i] : i;
    return list;
  }

  // Any origin gives true bounds, and one amid the codes gives tight ones.
  static std::vector<T> middle(const T* codebook, int64_t n, int64_t d) {
    const int64_t few = std::min<int64_t>(n, 64);
    std::vector<T> mean(codebook, codebook + d);
    for (int64_t i = 1; i < few; ++i) {
      const T share = T(1) / (i + 1), *code = codebook + i * n / few * d;
      for (int64_t j = 0; j < d; ++j) mean[j] += share * (code[j] - mean[j]);
    }
    return mean;
  }

  // The mean of each group.
  std::vector<T> means(const T* codebook, int64_t n, int64_t d) const {
    constexpr int64_t size = kGroup;
    std::vector<T> sums(count * d);
    for (int64_t place = 0; place < n; ++place) {
      const T share = T(1) / std::min(size, n - place / size * size),
              *code = codebook + members[place] * d;
      T* sum = &sums[place / size * d];
      for (int64_t j = 0; j < d; ++j) sum[j] += share * (code[j] - codebook[j]);
    }
    for (T* sum = sums.data(); sum < sums.data() + sums.size(); sum += d)
      for (int64_t j = 0; j < d; ++j) sum[j] += codebook[j];
    return sums;
  }
};
