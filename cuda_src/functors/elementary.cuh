// Powers, logarithms, trigonometry and the error function.
#pragma once

#include "functors/arithmetic.cuh"

namespace cuops {

#define CUOPS_OF_MATH(Name, function)                                                    \
  struct Name {                                                                          \
    template <class... T>                                                                \
    CUOPS_INLINE auto operator()(T... x) const { return math::function(x...); }          \
  };
// The types are those that the vector library serves.
#define CUOPS_OF_LIBRARY(Name, function, ...)                                                             \
  struct Name;                                                                                            \
  template <class T>                                                                                      \
  constexpr bool calls_simd_library<Name, T> = math::simd::exists && is_one_of<T, __VA_ARGS__>;           \
  struct Name {                                                                                           \
    CUOPS_IN_SIMD(function)                                                                               \
    template <class T, class... Rest>                                                                     \
    CUOPS_INLINE T operator()(T x, Rest... rest) const {                                                  \
      if constexpr (calls_simd_library<Name, T>) return one_in_simd<Name, T, T, Rest...>({x}, {rest}...); \
      else return math::function(x, rest...);                                                             \
    }                                                                                                     \
  };

CUOPS_OF_LIBRARY(Acos, acos, float, double)
CUOPS_OF_LIBRARY(Acosh, acosh, float, double)
CUOPS_OF_LIBRARY(Asin, asin, float, double)
CUOPS_OF_LIBRARY(Asinh, asinh, float, double)
CUOPS_OF_LIBRARY(Atan, atan, float, double)
CUOPS_OF_LIBRARY(Atan2, atan2, float, double)
CUOPS_OF_LIBRARY(Atanh, atanh, float, double)
CUOPS_OF_LIBRARY(Cbrt, cbrt, float, double)
CUOPS_OF_LIBRARY(Cos, cos, float, double)
CUOPS_OF_LIBRARY(Cosh, cosh, float, double)
CUOPS_OF_LIBRARY(Erf, erf, float, double)
CUOPS_OF_LIBRARY(Erfc, erfc, float, double)
CUOPS_OF_LIBRARY(Log10, log10, float, double)
CUOPS_OF_LIBRARY(Log1p, log1p, float, double)
CUOPS_OF_LIBRARY(Log2, log2, float, double)
CUOPS_OF_LIBRARY(Sin, sin, float, double)
CUOPS_OF_LIBRARY(Sinh, sinh, float, double)
CUOPS_OF_LIBRARY(Tan, tan, float, double)

// A CPU has these inline for floats.
CUOPS_OF_LIBRARY(Exp2, exp2, double)
CUOPS_OF_LIBRARY(Expm1, expm1, double)
CUOPS_OF_LIBRARY(Tanh, tanh, double)

CUOPS_OF_MATH(Hypot, hypot)
CUOPS_OF_MATH(Log, log)
CUOPS_OF_MATH(Rsqrt, rsqrt)
CUOPS_OF_MATH(Sqrt, sqrt)

#undef CUOPS_OF_MATH
#undef CUOPS_OF_LIBRARY

struct Exp;
template <class T> constexpr bool calls_simd_library<Exp, T> = math::simd::exists && is_complex<T>;

struct Exp {
  template <class T, int N>
  static CUOPS_INLINE void in_simd(T (&out)[N], const T (&x)[N]) {
    decltype(T::re) angles[N], factors[N], cosines[N], sines[N];
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) factors[k] = math::exp(math::exponent_of_factor(x[k])), angles[k] = x[k].im;
    Cos::in_simd(cosines, angles), Sin::in_simd(sines, angles);
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) out[k] = math::exp_from(x[k], factors[k], cosines[k], sines[k]);
  }

  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (calls_simd_library<Exp, T>) return one_in_simd<Exp, T, T>({x});
    else return math::exp(x);
  }
};

struct Square {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return Multiply{}(x, x); }
};

struct Reciprocal {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_float<T>) return 1 / x;
    else return x == 1 || (is_signed<T> && x == T(-1)) ? x : T(0);
  }
};

struct LogAddExp;
template <class T> constexpr bool calls_simd_library<LogAddExp, T> = calls_simd_library<Log1p, T>;

struct LogAddExp {
  template <class T, int N>
  static CUOPS_INLINE void in_simd(T (&out)[N], const T (&a)[N], const T (&b)[N]) {
    T ratios[N], excesses[N];
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) ratios[k] = ratio(a[k], b[k]);
    Log1p::in_simd(excesses, ratios);
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) out[k] = (a[k] > b[k] ? a[k] : b[k]) + excesses[k];
  }

  template <class T> CUOPS_INLINE T operator()(T a, T b) const { return (a > b ? a : b) + Log1p{}(ratio(a, b)); }

 private:
  // Equal infinities have no difference.
  template <class T> static CUOPS_INLINE T ratio(T a, T b) { return math::exp(a == b ? T(0) : -math::fabs(a - b)); }
};

}  // namespace cuops
