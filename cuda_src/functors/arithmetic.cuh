// The arithmetic group. Integers wrap, and no operand traps.
#pragma once

#include "core/cast.cuh"
#include "functors/complex.cuh"

namespace cuops {

struct Add {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    if constexpr (is_bool<T>) return a | b;
    else if constexpr (is_integer<T>) return T(Wrapping<T>(a) + Wrapping<T>(b));
    else return a + b;
  }
};

struct Subtract {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    if constexpr (is_integer<T>) return T(Wrapping<T>(a) - Wrapping<T>(b));
    else return a - b;
  }
};

struct Multiply {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    if constexpr (is_bool<T>) return a & b;
    else if constexpr (is_integer<T>) return T(Wrapping<T>(a) * Wrapping<T>(b));
    else return a * b;
  }
};

struct AddScaled {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b, T alpha) const {
    if constexpr (is_float<T>) return math::fma(alpha, b, a);
    else return Add{}(a, Multiply{}(alpha, b));
  }
};

struct SubtractScaled {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b, T alpha) const {
    if constexpr (is_float<T>) return math::fma(-alpha, b, a);
    else return Subtract{}(a, Multiply{}(alpha, b));
  }
};

struct Divide {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return a / b; }
};

// No SIMD divides integers, so a CPU divides floats. One that holds a + b exactly never rounds a / b to a whole number
// that it is not. Integers under 2^51 go to and from doubles through the fraction of a larger one.
namespace whole {
constexpr double offset = 0x1.8p52;
template <class T> CUOPS_INLINE double to_double(T x) { return bit_cast<double>(u64(x) + bit_cast<u64>(offset)) - offset; }
template <class T> CUOPS_INLINE T from_double(double x) { return T(bit_cast<u64>(x + offset) - bit_cast<u64>(offset)); }
template <class T> CUOPS_INLINE bool is_small(T x) { return (u64(x) + (u64(is_signed<T>) << 50)) >> 51 == 0; }
}  // namespace whole

// Rounds toward zero.
struct TruncDivide {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    if constexpr (is_float<T>) {
      return math::trunc(a / b);
    } else if constexpr (lines_are_simd && sizeof(T) <= 4) {
      const T divisor = b | T(b == 0), kept = -T(b != 0);
      if constexpr (sizeof(T) == 4) return whole::from_double<T>(math::trunc(double(a) / divisor)) & kept;
      else return T(i32(float(a) / divisor)) & kept;
    } else {
      if (b == 0) return 0;
      // The lowest integer over -1 traps on x86.
      if (is_signed<T> && b == T(-1)) return Subtract{}(T(0), a);
      return T(a / b);
    }
  }
};

// The exact remainder of TruncDivide, with the sign of `a`.
struct TruncRemainder {
  // fmod works bit by bit. A modest quotient is at most one too large, and then one fma is exact.
  template <class T>
  static CUOPS_INLINE bool takes_shortcut(T a, T b) {
    if constexpr (is_float<T>) {
      const T divisor = math::fabs(b);
      // Below this divisor a GPU could flush the remainder that the correction depends on.
      constexpr T smallest_divisor = T(0x1p-100);
      return (math::fabs(a) / divisor < T(0x1p22)) & (divisor > smallest_divisor) & (divisor - divisor == 0);
    } else {
      return whole::is_small(a) & whole::is_small(b) & (b != 0);
    }
  }

  template <class T>
  static CUOPS_INLINE T shortcut(T a, T b) {
    if constexpr (is_float<T>) {
      const T dividend = math::fabs(a), divisor = math::fabs(b);
      const T rest = math::fma(-math::trunc(dividend / divisor), divisor, dividend);
      return math::copysign(rest < 0 ? rest + divisor : rest, a);
    } else {
      const double dividend = whole::to_double(a), divisor = whole::to_double(b);
      return whole::from_double<T>(dividend - math::trunc(dividend / divisor) * divisor);
    }
  }

  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    if constexpr (is_float<T>) {
      return takes_shortcut(a, b) ? shortcut(a, b) : math::fmod(a, b);
    } else {
      return Subtract{}(b == 0 ? T(0) : a, Multiply{}(TruncDivide{}(a, b), b));
    }
  }
};
template <class T> constexpr bool has_shortcut<TruncRemainder, T, T> = is_float<T> || is_one_of<T, i64, u64>;

// Whether flooring a quotient goes one below truncating it.
template <class T>
CUOPS_INLINE bool floors_lower(T trunc_remainder, T divisor) {
  if constexpr (is_unsigned<T>) return false;
  else return (trunc_remainder != 0) & ((trunc_remainder < 0) != (divisor < 0));
}

struct Remainder {
  template <class T> static CUOPS_INLINE bool takes_shortcut(T a, T b) { return TruncRemainder::takes_shortcut(a, b); }
  template <class T> static CUOPS_INLINE T shortcut(T a, T b) { return floored(TruncRemainder::shortcut(a, b), b); }
  template <class T> CUOPS_INLINE T operator()(T a, T b) const { return floored(TruncRemainder{}(a, b), b); }

 private:
  template <class T>
  static CUOPS_INLINE T floored(T rest, T b) {
    const T shifted = Add{}(rest, floors_lower(rest, b) ? b : T(0));
    if constexpr (is_float<T>) return math::copysign(shifted, b);
    else return shifted;
  }
};
template <class T> constexpr bool has_shortcut<Remainder, T, T> = has_shortcut<TruncRemainder, T, T>;

// Floats go by way of the exact remainder, as in NumPy: floor(a / b) would make 1 // 0.1 equal 10.
struct FloorDivide {
  template <class T> static CUOPS_INLINE bool takes_shortcut(T a, T b) { return TruncRemainder::takes_shortcut(a, b); }
  template <class T>
  static CUOPS_INLINE T shortcut(T a, T b) {
    if constexpr (is_float<T>) return floored(a, b, TruncRemainder::shortcut(a, b));
    else return whole::from_double<T>(math::floor(whole::to_double(a) / whole::to_double(b)));
  }
  template <class T> CUOPS_INLINE T operator()(T a, T b) const { return floored(a, b, TruncRemainder{}(a, b)); }

 private:
  template <class T>
  static CUOPS_INLINE T floored(T a, T b, T rest) {
    if constexpr (is_float<T>) {
      const T nearly_whole = (a - rest) / b - cast<T>(floors_lower(rest, b));
      const T below = math::floor(nearly_whole);
      const T quotient = a / b;
      return b == 0 ? quotient : math::copysign(below + cast<T>(nearly_whole - below > T(0.5)), quotient);
    } else {
      return Subtract{}(TruncDivide{}(a, b), T(floors_lower(rest, b)));
    }
  }
};
template <class T> constexpr bool has_shortcut<FloorDivide, T, T> = has_shortcut<TruncRemainder, T, T>;

struct Power;
template <class T> constexpr bool calls_simd_library<Power, T> = lines_are_simd && is_float<T>;

struct Power {
  template <class... Lines>
  static CUOPS_INLINE void in_simd(Lines&... lines) { math::pow_of_lines(lines...); }

  // The commonest exponents. Up to four rounded operations stay within pow's bound, at far less cost.
  template <class T>
  static CUOPS_INLINE bool takes_shortcut(T, T exponent) {
    return (exponent == T(0.5)) | ((exponent >= -1) & (exponent <= 5) & (exponent == math::trunc(exponent)));
  }

  template <class T>
  static CUOPS_INLINE T shortcut(T base, T exponent) {
    const T root = root_of(base), product = product_of(base, exponent), reciprocal = 1 / base;
    return exponent < 0 ? reciprocal : exponent == T(0.5) ? root : product;
  }

  // One exponent for the whole line, as a scalar gives, needs only its own case.
  template <class T, int N>
  static CUOPS_INLINE bool line_shortcut(T (&out)[N], const T (&bases)[N], const T (&exponents)[N]) {
    const T exponent = exponents[0];
    BitsOf<T> differences = 0;
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) differences |= bit_cast<BitsOf<T>>(exponents[k]) ^ bit_cast<BitsOf<T>>(exponent);
    if (skips_line(differences || !takes_shortcut(exponent, exponent))) return false;
    if (lines_are_simd && skips_line(exponent == 2)) {
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) out[k] = bases[k] * bases[k];
    } else if (skips_line(exponent < 0)) {
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) out[k] = 1 / bases[k];
    } else if (skips_line(exponent == T(0.5))) {
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) out[k] = root_of(bases[k]);
    } else {
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) out[k] = product_of(bases[k], exponent);
    }
    return true;
  }

  // Unlike sqrt, pow ignores the sign of a zero or an infinity.
  template <class T>
  static CUOPS_INLINE T root_of(T base) { return math::sqrt((base == 0) | is_infinite(base) ? math::fabs(base) : base); }

  template <class T>
  static CUOPS_INLINE T product_of(T base, T exponent) {
    const T square = base * base, odd = (exponent == 1) | (exponent == 3) | (exponent == 5) ? base : T(1);
    return odd * (exponent > 1 ? square : T(1)) * (exponent > 3 ? square : T(1));
  }

  template <class T>
  CUOPS_INLINE T operator()(T base, T exponent) const {
    if constexpr (is_float<T>) {
      // A branch spares a square all the rest, except in SIMD, which computes both sides.
      constexpr bool is_simd = lines_are_simd && is_same<T, float>;
      if (!is_simd && exponent == 2) return base * base;
      if constexpr (calls_simd_library<Power, T>) {
        return takes_shortcut(base, exponent) ? shortcut(base, exponent) : one_in_simd<Power, T, T, T>({base}, {exponent});
      } else {
        return takes_shortcut(base, exponent) ? shortcut(base, exponent) : math::pow(base, exponent);
      }
    } else if constexpr (is_complex<T>) {
      return math::pow(base, exponent);
    } else {
      if constexpr (is_signed<T>) {
        if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : T(1)) : T(0);
      }
      // With a literal exponent this leaves no loop, which would keep a line from SIMD.
      if (exponent == 2 || exponent == 3) return Multiply{}(Multiply{}(base, base), exponent == 3 ? base : T(1));
      Wrapping<T> result = 1, square = Wrapping<T>(base);
      for (Wrapping<T> bits = Wrapping<T>(exponent); bits != 0; bits >>= 1, square *= square) {
        if (bits & 1) result *= square;
      }
      return T(result);
    }
  }
};
template <class T> constexpr bool has_shortcut<Power, T, T> = is_float<T>;
template <class T> constexpr bool has_line_shortcut<Power, T, T> = is_float<T>;

struct Maximum {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    if constexpr (is_float<T>) return math::larger_or_nan(a, b);
    else return a > b ? a : b;
  }
};

struct Minimum {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    if constexpr (is_float<T>) return math::smaller_or_nan(a, b);
    else return a < b ? a : b;
  }
};

// Floats step from the nearer end, so that the error vanishes at both.
struct Lerp {
  template <class T>
  CUOPS_INLINE T operator()(T start, T end, T weight) const {
    if constexpr (is_float<T>) {
      const bool near_start = math::fabs(weight) < T(0.5);
      const T origin = near_start ? start : end;
      const T step = near_start ? weight : weight - 1;
      return step == 0 ? origin : math::fma(step, end - start, origin);
    } else {
      return AddScaled{}(start, Subtract{}(end, start), weight);
    }
  }
};

}  // namespace cuops
