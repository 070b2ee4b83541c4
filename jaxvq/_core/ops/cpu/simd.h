// Vectors as wide as the target allows. The library is built once for each instruction set.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <type_traits>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(JAXVQ_PORTABLE_LANES)  // to test any width on any machine
#define LANES JAXVQ_PORTABLE_LANES
#elif defined(__AVX512BW__)
#define LANES 16
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 8
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#define LANES 4
#define X86(name) _mm_##name
#else
#define LANES 4
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T))));
};
template <class T, int N = LANES>
using Vector = typename VectorOf<T, N>::type;
using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Bytes = Vector<uint8_t, 4 * LANES>;

template <class V>
inline V load(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// Unlike memcpy, this lets the compiler keep values of other types in registers.
template <class T, class V>
inline void store(T* to, V v) {
  using Unaligned = typename VectorOf<T, sizeof v / sizeof(T)>::unaligned;
  *reinterpret_cast<Unaligned*>(to) = (Unaligned)v;
}

template <class V>
inline V lesser(V a, V b) {
  return a < b ? a : b;
}

template <class V>
inline V greater(V a, V b) {
  return a > b ? a : b;
}

template <class T = int32_t, int N = LANES>
inline Vector<T, N> lane_numbers() {
  Vector<T, N> numbers;
  for (int i = 0; i < N; ++i) numbers[i] = i;
  return numbers;
}

// Combines the lanes of `v` with `join`, by halves.
template <class T, class V, class Join>
inline T fold(V v, Join join) {
  constexpr int n = sizeof v / sizeof(T);
  if constexpr (n == 1) {
    return v[0];
  } else if constexpr (n == 2) {
    return join(T(v[0]), T(v[1]));
  } else if constexpr (sizeof v == 16) {
    v = join(v, V{v[2], v[3], v[0], v[1]});
    return join(v, V{v[1], v[0], v[3], v[2]})[0];
  } else {
    Vector<T, n / 2> halves[2];
    std::memcpy(halves, &v, sizeof v);
    return fold<T>(join(halves[0], halves[1]), join);
  }
}

// One bit for each lane in which a < b.
inline uint32_t below(Floats a, Floats b) {
#if defined(X86) && LANES == 16
  return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#elif defined(X86)
  return X86(movemask_ps)((Floats)(a < b));
#else
  uint32_t bits = 0;
  for (int i = 0; i < LANES; ++i) bits |= uint32_t{a[i] < b[i]} << i;
  return bits;
#endif
}

inline uint32_t below(Vector<double, LANES / 2> a, Vector<double, LANES / 2> b) {
#if defined(X86) && LANES == 16
  return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ);
#elif defined(X86)
  return X86(movemask_pd)((decltype(a))(a < b));
#else
  uint32_t bits = 0;
  for (int i = 0; i < LANES / 2; ++i) bits |= uint32_t{a[i] < b[i]} << i;
  return bits;
#endif
}

// The square root, with 0 for anything that is not positive.
inline Floats root(Floats v) {
  v = greater(v, Floats{});
#ifdef X86
  return X86(sqrt_ps)(v);
#else
  for (int i = 0; i < LANES; ++i) v[i] = std::sqrt(v[i]);
  return v;
#endif
}

// The low halves of a and b in one word.
inline Ints pair_up(Ints a, Ints b) { return (a & 0xffff) | (Ints)((Vector<uint32_t>)b << 16); }

// Each lane holds two 16-bit integers; this is the sum of their two products.
inline Ints pair_products(Ints a, Ints b) {
#ifdef X86
  using Raw = Vector<long long, LANES / 2>;
  return (Ints)X86(madd_epi16)((Raw)a, (Raw)b);
#else
  auto low = [](Ints v) { return ((v & 0xffff) ^ 0x8000) - 0x8000; };
  return low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

// Each lane holds four bytes, unsigned in a and signed in b; this adds their products to `sums`.
inline Ints add_quad_products(Ints sums, Ints a, Ints b) {
#if defined(X86) && LANES == 16
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));  // see `has_quad_products`
#else
  for (int bit = 0; bit < 32; bit += 8) sums += (a >> bit & 255) * (((b >> bit & 255) ^ 128) - 128);
#endif
  return sums;
}

// The same products on any processor, for bytes of `a` that are under 128.
inline Ints small_quad_products(Ints a, Ints b) {
#if defined(X86) && LANES > 4
  using Raw = Vector<long long, LANES / 2>;
  return pair_products((Ints)X86(maddubs_epi16)((Raw)a, (Raw)b), Ints{} + 0x10001);
#else
  using Shorts = Vector<int16_t, 2 * LANES>;
  const Shorts low = (Shorts)((Vector<uint16_t, 2 * LANES>)b << 8) >> 8;
  const Ints pairs = (Ints)(((Shorts)a & 255) * low + ((Shorts)a >> 8) * ((Shorts)b >> 8));
  return ((Ints)((Vector<uint32_t>)pairs << 16) >> 16) + (pairs >> 16);
#endif
}

// Bit `to + shift` of each byte, as its bit `to`.
[[gnu::always_inline]] inline Ints moved_bit(Ints bytes, int shift, int to) {
#if defined(X86) && LANES == 16
  return (Ints)_mm512_rorv_epi32((__m512i)bytes, _mm512_set1_epi32(shift)) & 0x01010101 << to;
#else
  return (Ints)((Vector<uint32_t>)bytes >> (to + shift) << to) & 0x01010101 << to;
#endif
}

// Each byte is under 16, and names one of the table's.
inline Ints among_16(const uint8_t* table, Ints bytes) {
#if defined(X86) && LANES == 16
  return (Ints)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), (__m512i)bytes);
#elif defined(X86) && LANES == 8
  return (Ints)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)),
                                   (__m256i)bytes);
#elif defined(__aarch64__) && LANES == 4
  return (Ints)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)bytes);
#else
  Bytes found;
  for (int i = 0; i < 4 * LANES; ++i) found[i] = table[((Bytes)bytes)[i]];
  return (Ints)found;
#endif
}

// A byte for each lane.
inline Ints widened(const uint8_t* bytes) {
#if defined(X86) && LANES == 16
  return (Ints)_mm512_cvtepu8_epi32(load<__m128i>(bytes));
#elif defined(X86) && LANES == 8
  return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
#else
  return __builtin_convertvector(load<Vector<uint8_t>>(bytes), Ints);
#endif
}

inline Floats gathered(const float* table, Ints places) {
#if defined(X86) && LANES == 16
  return _mm512_i32gather_ps((__m512i)places, table, 4);
#else
  Floats found;
  for (int i = 0; i < LANES; ++i) found[i] = table[places[i]];
  return found;
#endif
}

#if defined(X86) && LANES == 16
#define JAXVQ_BYTES
inline bool has_quad_products() { return __builtin_cpu_supports("avx512vnni"); }
#endif

// Calls body(d), with a constant for the few features of a place or a colour, so that loops unroll.
template <class Body>
[[gnu::always_inline]] inline void with_features(int64_t d, Body body) {
  if (d == 2) return body(std::integral_constant<int64_t, 2>{});
  if (d == 3) return body(std::integral_constant<int64_t, 3>{});
  body(d);
}

// a . b, for at least N features.
template <int N, class T>
[[gnu::always_inline]] inline T dot(const T* a, const T* b, int64_t d) {
  using V = Vector<T, N>;
  auto term = [&](int64_t j) { return load<V>(a + j) * load<V>(b + j); };
  V sums[4] = {};
  int64_t j = 0;
  for (; j + 4 * N <= d; j += 4 * N)
    for (int i = 0; i < 4; ++i) sums[i] += term(j + i * N);
  for (; j + N <= d; j += N) sums[0] += term(j);
  if (j < d) sums[1] += lane_numbers<T, N>() >= T(j + N - d) ? term(d - N) : V{};
  return fold<T>((sums[0] + sums[1]) + (sums[2] + sums[3]), [](auto u, auto v) { return u + v; });
}

// The same for any number.
template <class T>
inline T product(const T* a, const T* b, int64_t d) {
  constexpr int n = LANES * sizeof(float) / sizeof(T);
  return d < n ? std::inner_product(a, a + d, b, T{}) : dot<n>(a, b, d);
}

// |a - b|^2 in precision Sum. With Gaps, features that are NaN add nothing.
template <class Sum, bool Gaps = false, class T>
[[gnu::always_inline]] inline Sum squared_distance(const T* a, const T* b, int64_t d) {
  constexpr int n = LANES * sizeof(float) / sizeof(Sum);
  using V = Vector<Sum, n>;
  auto square = [](auto u) { return !Gaps ? u * u : u == u ? u * u : decltype(u){}; };
  auto block = [&](int64_t j) {
    return square(__builtin_convertvector(load<Vector<T, n>>(a + j), V) -
                  __builtin_convertvector(load<Vector<T, n>>(b + j), V));
  };
  int64_t j = 0;
  if (d < n) {
    Sum total = 0;
#pragma GCC unroll 16
    for (; j < n - 1; ++j) {
      if (j == d) break;
      total += square(Sum(a[j]) - Sum(b[j]));
    }
    return total;
  }
  V sums[4] = {};
  for (; j + 4 * n <= d; j += 4 * n)
    for (int i = 0; i < 4; ++i) sums[i] += block(j + i * n);
  for (; j + n <= d; j += n) sums[0] += block(j);
  if (j < d) sums[1] += lane_numbers<Sum, n>() >= Sum(j + n - d) ? block(d - n) : V{};
  return fold<Sum>((sums[0] + sums[1]) + (sums[2] + sums[3]), [](auto u, auto v) { return u + v; });
}
