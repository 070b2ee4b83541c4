// Sparse rows times a dense table, which XLA can do only by a gather for every entry.
#pragma once

#include <algorithm>
#include <cstdint>

template <class T>
struct SparseProduct {
  static constexpr int64_t kTile = 256;  // rows in a task

  int64_t rows, width;
  const T* values;
  const int32_t *columns, *starts, *stops;
  const double* table;  // (features, width)
  double* products;     // (rows, width)

  void run(int64_t task) const {
    for (int64_t r = task * kTile; r < std::min((task + 1) * kTile, rows); ++r) {
      double* __restrict sum = products + r * width;
      std::fill_n(sum, width, 0);
      int64_t e = starts[r];
      // Four entries at once keep several of the table's lines on their way from memory.
      for (; e + 4 <= stops[r]; e += 4) {
        const double *a = line(e), *b = line(e + 1), *c = line(e + 2), *d = line(e + 3);
        const double u = values[e], v = values[e + 1], w = values[e + 2], x = values[e + 3];
        for (int64_t j = 0; j < width; ++j)
          sum[j] = sum[j] + u * a[j] + v * b[j] + w * c[j] + x * d[j];
      }
      for (; e < stops[r]; ++e) {
        const double *a = line(e), u = values[e];
        for (int64_t j = 0; j < width; ++j) sum[j] += u * a[j];
      }
    }
  }

  const double* line(int64_t entry) const { return table + columns[entry] * width; }
};
