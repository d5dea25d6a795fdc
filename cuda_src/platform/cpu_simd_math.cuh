// glibc's vector maths library, which the host has loaded if it defines CUOPS_LIBMVEC.
//
// Its versions for each width round differently, so only the 256-bit ones are called, and a short line is padded.
// A compiler could find them by itself, but would not under a condition, and would mix in the scalar functions.
#pragma once

namespace cuops::math::simd {

#if defined(CUOPS_LIBMVEC) && defined(__AVX2__)
constexpr bool exists = true;
#else
constexpr bool exists = false;
#endif

template <class T> struct Register { typedef T type __attribute__((vector_size(32))); };
using Floats = Register<float>::type;
using Doubles = Register<double>::type;

#define CUOPS_SIMD_1(name)                                      \
  Floats name(Floats) noexcept __asm__("_ZGVdN8v_" #name "f");  \
  Doubles name(Doubles) noexcept __asm__("_ZGVdN4v_" #name);
#define CUOPS_SIMD_2(name)                                               \
  Floats name(Floats, Floats) noexcept __asm__("_ZGVdN8vv_" #name "f");  \
  Doubles name(Doubles, Doubles) noexcept __asm__("_ZGVdN4vv_" #name);

CUOPS_SIMD_1(acosh) CUOPS_SIMD_1(asinh) CUOPS_SIMD_1(atan) CUOPS_SIMD_1(atanh) CUOPS_SIMD_1(cosh) CUOPS_SIMD_1(erf)
CUOPS_SIMD_1(erfc) CUOPS_SIMD_1(exp2) CUOPS_SIMD_1(expm1) CUOPS_SIMD_1(log1p) CUOPS_SIMD_1(sinh) CUOPS_SIMD_1(tanh)
CUOPS_SIMD_2(atan2)

namespace library {
CUOPS_SIMD_1(acos) CUOPS_SIMD_1(asin) CUOPS_SIMD_1(cbrt) CUOPS_SIMD_1(cos)
CUOPS_SIMD_1(log10) CUOPS_SIMD_1(log2) CUOPS_SIMD_1(sin) CUOPS_SIMD_1(tan)
}

#undef CUOPS_SIMD_1
#undef CUOPS_SIMD_2

// The library takes NaN, and operands beyond its range, one by one, at ten times the cost. Real data has many, as in
// the arm of a `where` that is not chosen. So it gets a harmless number wherever the `answer` is known.
template <class V, class Test>
CUOPS_INLINE V unless(Test is_known, V answer, V (*function)(V), V x) {
  const V computed = function(is_known ? V{} + 0.5f : x);
  return is_known ? answer : computed;
}

// Applies a function of single elements, in a loop that becomes SIMD.
template <class Function, class V>
CUOPS_INLINE V by_lane(Function function, V x, V other) {
  struct Lanes { decltype(+x[0]) at[sizeof(V) / sizeof(x[0])]; };
  const Lanes given[] = {bit_cast<Lanes>(x), bit_cast<Lanes>(other)};
  Lanes results;
  CUOPS_LONG_SIMD_LOOP
  for (int k = 0; k < sizeof(V) / sizeof(x[0]); ++k) results.at[k] = function(given[0].at[k], given[1].at[k]);
  return bit_cast<V>(results);
}

template <class V> CUOPS_INLINE V nans(V) { return V{} + __builtin_nanf(""); }
template <class V> CUOPS_INLINE V acos(V x) { return unless(!(x * x <= 1), nans(x), library::acos, x); }
template <class V> CUOPS_INLINE V asin(V x) { return unless(!(x * x <= 1), nans(x), library::asin, x); }
template <class V> CUOPS_INLINE V tan(V x) { return unless(x != x, x, library::tan, x); }

// The library's may exceed 1 by an ulp, which would make acos(cos(x)) NaN.
template <class V> CUOPS_INLINE V within_one(V x) { return x > 1 ? V{} + 1 : x < -1 ? V{} - 1 : x; }
template <class V> CUOPS_INLINE V cos(V x) { return within_one(unless(x != x, x, library::cos, x)); }
template <class V> CUOPS_INLINE V sin(V x) { return within_one(unless(x != x, x, library::sin, x)); }

template <class V>
CUOPS_INLINE V logarithm(V (*function)(V), V x) {
  return unless(!(x > 0), x == 0 ? V{} - __builtin_inff() : nans(x), function, x);
}
template <class V> CUOPS_INLINE V log2(V x) { return logarithm(library::log2, x); }

// The library would miss whole results, such as log10(1000.0) and cbrt(27).
template <class V>
CUOPS_INLINE V log10(V x) {
  if constexpr (sizeof(x[0]) == 4) {
    return logarithm(library::log10, x);
  } else {
    const auto of_finite = [](double positive, double) __attribute__((always_inline)) {
      const detail::Pair natural = detail::wide_log(positive);
      // The constants are 1 / ln(10), and what a double lacks of it.
      return fma(natural.high, 0x1.bcb7b1526e50ep-2, fma(natural.low, 0x1.bcb7b1526e50ep-2, natural.high * 0x1.95355baaafad3p-57));
    };
    const V computed = by_lane(of_finite, x, x);
    return (x > 0) & (x < __builtin_inf()) ? computed : x == 0 ? V{} - __builtin_inf() : x > 0 ? x : nans(x);
  }
}

template <class V>
CUOPS_INLINE V cbrt(V x) {
  const auto by_newton = [](auto root, auto cube) __attribute__((always_inline)) {
    const auto square = root * root;
    return root - fma(fma(root, root, -square), root, fma(square, root, -cube)) / (3 * square);
  };
  const auto is_its_own_root = (x + x == x) | (x != x);
  const V computed = by_lane(by_newton, unless(is_its_own_root, x, library::cbrt, x), x);
  return is_its_own_root ? x : computed;
}

template <class T, int N>
CUOPS_INLINE typename Register<T>::type part_of(const T (&line)[N], int first) {
  constexpr int lanes = 32 / sizeof(T);
  typename Register<T>::type part;
  if constexpr (N % lanes == 0) copy_word<32>(&part, line + first);
  else for (int k = 0; k < lanes; ++k) part[k] = line[first + k < N ? first + k : N - 1];
  return part;
}

// `function` takes and returns registers.
template <class Function, class T, int N, class... In>
CUOPS_INLINE void apply(Function function, T (&out)[N], const In (&... in)[N]) {
  constexpr int lanes = 32 / sizeof(T);
  for (int first = 0; first < N; first += lanes) {
    const auto part = function(part_of(in, first)...);
    if constexpr (N % lanes == 0) copy_word<32>(out + first, &part);
    else for (int k = 0; k < lanes && first + k < N; ++k) out[first + k] = part[k];
  }
}

}  // namespace cuops::math::simd

// Gives a functor the library's function on arrays of elements, as `in_simd(out, in...)`.
#define CUOPS_IN_SIMD(function)                                                           \
  template <class... Lines>                                                               \
  static CUOPS_INLINE void in_simd(Lines&... lines) {                                     \
    math::simd::apply([](auto... parts) { return math::simd::function(parts...); }, lines...); \
  }
