// Angles, the parts of a float, whole-number arithmetic, and special functions.
#pragma once

#include "functors/elementary.cuh"

namespace cuops {

template <class T> constexpr T half_turn = T(3.14159265358979323846);

struct ToRadians {
  template <class T> CUOPS_INLINE T operator()(T x) const { return x * (half_turn<T> / 180); }
};

struct ToDegrees {
  template <class T> CUOPS_INLINE T operator()(T x) const { return x * (180 / half_turn<T>); }
};

struct Heaviside {
  template <class T> CUOPS_INLINE T operator()(T x, T at_zero) const { return x != x ? x : x == 0 ? at_zero : T(x > 0); }
};

struct LogAddExp2 {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    const T gap = a == b ? T(0) : math::fabs(a - b);
    return (a > b ? a : b) + (gap == 0 ? T(1) : math::log1p(math::exp2(-gap)) * T(1.44269504088896340736));
  }
};

struct WholePart {
  template <class T> CUOPS_INLINE T operator()(T x) const { return math::trunc(x); }
};

struct Fraction {
  template <class T> CUOPS_INLINE T operator()(T x) const { return math::copysign(is_infinite(x) ? T(0) : x - math::trunc(x), x); }
};

struct ScaleByPowerOfTwo {
  template <class T, class Integer>
  CUOPS_INLINE T operator()(T x, Integer exponent) const {
    // Past this, every finite number overflows or vanishes.
    constexpr Integer most = 4096;
    return math::ldexp(x, int(exponent < -most ? -most : exponent > most ? most : exponent));
  }
};

struct Mantissa {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    int exponent;
    return math::frexp(x, &exponent);
  }
};

struct Exponent {
  template <class T>
  CUOPS_INLINE i32 operator()(T x) const {
    int exponent;
    math::frexp(x, &exponent);
    return is_finite(x) ? exponent : 0;
  }
};

template <class T>
CUOPS_INLINE Wrapping<T> size_of(T x) { return x < 0 ? 0 - Wrapping<T>(x) : Wrapping<T>(x); }

struct Gcd {
  template <class T>
  CUOPS_INLINE T operator()(T x, T y) const { return T(of_sizes(size_of(x), size_of(y))); }

  template <class Word>
  static CUOPS_INLINE Word of_sizes(Word a, Word b) {
    while (b != 0) {
      const Word rest = a % b;
      a = b;
      b = rest;
    }
    return a;
  }
};

struct Lcm {
  template <class T>
  CUOPS_INLINE T operator()(T x, T y) const {
    const auto common = Gcd::of_sizes(size_of(x), size_of(y));
    return common == 0 ? T(0) : T(size_of(x) / common * size_of(y));
  }
};

struct BitCount {
  template <class T>
  CUOPS_INLINE u8 operator()(T x) const { return u8(math::bits_set(size_of(x))); }
};

// The whole turns are taken off exactly first, so that it is 0 at whole numbers and accurate near them.
struct Sinc {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    const T whole = math::rint(x), sine = math::sin(half_turn<T> * (x - whole));
    const bool is_odd = whole * T(0.5) != math::trunc(whole * T(0.5));
    return math::fabs(x) < T(0x1p-30) ? T(1) : sine == 0 ? T(0) : (is_odd ? -sine : sine) / half_turn<T> / x;
  }
};

// In double, by its power series, or far from 0 by its asymptotic one. All the terms of both are positive.
struct BesselI0 {
  template <class T>
  CUOPS_INLINE T operator()(T given) const {
    const double x = math::fabs(double(given));
    const bool is_near = x < 20;
    double sum = 1, term = 1;
    for (int k = 1; term > sum * (sizeof(T) == 4 ? 0x1p-30 : 0x1p-55); ++k) {
      term *= is_near ? x / (2 * k) * (x / (2 * k)) : (2 * k - 1) * (2 * k - 1) / (8 * k * x);
      sum += term;
    }
    if (is_near || !is_finite(x)) return T(is_near ? sum : x);
    // In two factors, as exp(x) overflows before the result does.
    const double root = math::exp(x / 2);
    return T(x > 1500 ? root : root * (sum / math::sqrt(2 * half_turn<double> * x)) * root);
  }
};

}  // namespace cuops
