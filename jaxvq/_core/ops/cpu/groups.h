// Codes in groups of 16 near neighbours, so that one bound can rule out a whole group.
#pragma once

#include <numeric>

#include "screen.h"

inline int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

// The direction in which a sample of the listed codes spreads most, by the power method.
template <class T>
std::vector<double> widest_direction(const T* codes, int64_t d, const int32_t* list,
                                     int64_t count) {
  const int64_t few = std::min<int64_t>(count, 32);
  std::vector<double> sample(few * d), mean(d), direction(d);
  for (int64_t i = 0; i < few; ++i)
    for (int64_t j = 0; j < d; ++j)
      mean[j] += sample[i * d + j] = codes[list[i * count / few] * d + j];
  for (int64_t i = 0; i < few; ++i)
    for (int64_t j = 0; j < d; ++j) direction[j] += i % 3 * (sample[i * d + j] -= mean[j] / few);
  for (int round = 0; round < 3; ++round) {
    double length = std::sqrt(
        std::inner_product(direction.begin(), direction.end(), direction.begin(), 1e-300));
    std::vector<double> next(d);
    for (const double* u = sample.data(); u < sample.data() + few * d; u += d) {
      double along = std::transform_reduce(u, u + d, direction.data(), 0.0) / length;
      for (int64_t j = 0; j < d; ++j) next[j] += along * u[j];
    }
    direction = next;
  }
  return direction;
}

// Reorders the list by halving it across its widest direction, again and again.
template <class T>
void arrange(const T* codes, int64_t d, int32_t* list, int64_t count) {
  if (count <= kGroup) return;
  std::vector<double> direction = widest_direction(codes, d, list, count);
  std::vector<std::pair<double, int32_t>> along(count);
  for (int64_t i = 0; i < count; ++i) {
    double place =
        std::transform_reduce(direction.begin(), direction.end(), codes + list[i] * d, 0.0);
    along[i] = {std::isnan(place) ? 0 : place, list[i]};
  }
  const int64_t half = round_up(count / 2, kGroup);
  std::nth_element(along.begin(), along.begin() + half, along.end());
  for (int64_t i = 0; i < count; ++i) list[i] = along[i].second;
  arrange(codes, d, list, half);
  arrange(codes, d, list + half, count - half);
}

// What every thread reads: the groups, the ball round each, and how far each has moved.
template <class T, bool Short>
struct Groups {
  int64_t count, padded;
  std::vector<int32_t> members, place_of, numbers;
  std::vector<T> origin, centres;
  std::vector<float> radius, drift;
  Screen<T, Short> codes, balls;

  // `order` and `previous`, the codebook that the remembered bounds hold for, may be null.
  Groups(const T* codebook, int64_t n, int64_t d, const int32_t* order, const T* previous,
         bool gaps)
      : count(round_up(n, kGroup) / kGroup),
        padded(round_up(count, kGroup)),
        members(listing(n, order)),
        place_of(n),
        numbers(listing(order ? count : 0, nullptr)),
        origin(means(codebook, n, d, n)),
        centres(order ? means(codebook, n, d, kGroup) : origin),
        radius(padded),
        drift(padded),
        codes(codebook, members, origin.data(), d, gaps),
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

  // The mean of each run of `size` members.
  std::vector<T> means(const T* codebook, int64_t n, int64_t d, int64_t size) const {
    std::vector<T> sums(round_up(n, size) / size * d);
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
