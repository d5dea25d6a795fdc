// Complex arithmetic, under the operators and the names that real numbers have.
// sqrt, exp and log treat zeros, infinities and NaN as C does; the rest as NumPy does.
#pragma once

#include "functors/floats.cuh"

namespace cuops {

template <class T> CUOPS_INLINE Complex<T> operator-(Complex<T> z) { return {-z.re, -z.im}; }
template <class T> CUOPS_INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }
template <class T> CUOPS_INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) { return {a.re - b.re, a.im - b.im}; }
template <class T> CUOPS_INLINE bool operator==(Complex<T> a, Complex<T> b) { return (a.re == b.re) & (a.im == b.im); }

// Without fma, so that it commutes and a number times its conjugate is real.
template <class T>
CUOPS_INLINE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  using math::rounded;
  return {rounded(a.re * b.re) - rounded(a.im * b.im), rounded(a.re * b.im) + rounded(a.im * b.re)};
}

template <class T>
CUOPS_INLINE T larger_part(Complex<T> z) { return math::fabs(z.re) > math::fabs(z.im) ? math::fabs(z.re) : math::fabs(z.im); }

// Smith's method, which squares nothing. Operands near the largest float are halved so that its sums fit.
template <class T>
CUOPS_INLINE Complex<T> operator/(Complex<T> a, Complex<T> b) {
  const T scale = (larger_part(a) > largest<T> / 2) | (larger_part(b) > largest<T> / 2) ? T(0.5) : T(1);
  // Multiplying both by -i brings the divisor's larger part first.
  const bool turns = math::fabs(b.re) < math::fabs(b.im);
  const T x = scale * (turns ? a.im : a.re), y = scale * (turns ? -a.re : a.im);
  const T major = scale * (turns ? b.im : b.re), minor = scale * (turns ? -b.re : b.im);
  const bool is_zero = (major == 0) & (minor == 0);
  const T ratio = minor / major;
  const T divisor = is_zero ? T(0) : math::fma(minor, ratio, major);
  return {(is_zero ? x : math::fma(y, ratio, x)) / divisor, (is_zero ? y : math::fma(-x, ratio, y)) / divisor};
}

namespace math {

// A power of 2 whose square brings `z` to where hypot neither overflows nor loses digits.
template <class T>
CUOPS_INLINE T root_of_safe_scale(Complex<T> z) {
  const T size = larger_part(z);
  return size > largest<T> / 4 ? T(0.5) : size < T(0x1p-100) ? T(0x1p32) : T(1);
}

template <class T>
CUOPS_INLINE Complex<T> sqrt(Complex<T> z) {
  if (is_infinite(z.im)) return {fabs(z.im), z.im};
  if ((z.re == 0) & (z.im == 0)) return {0, z.im};
  const T root = root_of_safe_scale(z), x = fabs(z.re) * (root * root), y = z.im * (root * root);
  const T major = sqrt((x + hypot(x, y)) * T(0.5)) / root;
  const T minor = fabs(z.im) / (2 * major);
  return z.re < 0 ? Complex<T>{minor, copysign(major, z.im)} : Complex<T>{major, copysign(minor, z.im)};
}

// Past this real part, the modulus of an exponential overflows while a part may not. It is then applied as two factors.
template <class T> CUOPS_INLINE bool splits_modulus(Complex<T> z) { return z.re > (sizeof(T) == 4 ? 88 : 709); }
template <class T> CUOPS_INLINE T exponent_of_factor(Complex<T> z) { return splits_modulus(z) ? z.re * T(0.5) : z.re; }

template <class T>
CUOPS_INLINE Complex<T> exp_from(Complex<T> z, T factor, T cosine, T sine) {
  const T second = splits_modulus(z) ? factor : T(1);
  const T re = rounded(factor * cosine * second), im = z.im == 0 ? z.im : rounded(factor * sine * second);
  const bool has_no_angle = is_infinite(z.re) & !is_finite(z.im);
  return {has_no_angle ? factor : re, !has_no_angle ? im : z.re < 0 ? T(0) : z.im - z.im};
}

template <class T>
CUOPS_INLINE Complex<T> exp(Complex<T> z) { return exp_from(z, exp(exponent_of_factor(z)), cos(z.im), sin(z.im)); }

template <class T>
CUOPS_INLINE Complex<T> log(Complex<T> z) {
  const T major = larger_part(z), minor = major == fabs(z.re) ? z.im : z.re, angle = atan2(z.im, z.re);
  // Near the unit circle, a rounded modulus would keep few digits of its logarithm.
  if ((major > T(0.5)) & (major < 2) & is_finite(minor)) {
    return {T(0.5) * log1p(fma(minor, minor, (major - 1) * (major + 1))), angle};
  }
  const T root = root_of_safe_scale(z);
  const T log_of_scale = T(0.6931471805599453) * (root < 1 ? -2 : root > 1 ? 64 : 0);
  return {log(hypot(z.re * (root * root), z.im * (root * root))) - log_of_scale, angle};
}

template <class T>
CUOPS_INLINE Complex<T> pow(Complex<T> base, Complex<T> exponent) {
  constexpr Complex<T> zero{0, 0}, one{1, 0};
  if (exponent == zero) return one;
  if (base == zero) return exponent.re > 0 ? zero : Complex<T>{not_a_number<T>(), not_a_number<T>()};
  if (exponent.im != 0 || !(fabs(exponent.re) < 100) || exponent.re != trunc(exponent.re)) {
    return exp(exponent * log(base));
  }
  // Small whole powers are products, so that the square of i is exactly -1.
  u32 bits = u32(fabs(exponent.re));
  Complex<T> square = exponent.re < 0 ? one / base : base;
  for (; bits % 2 == 0; bits /= 2) square = square * square;
  Complex<T> result = square;
  while (bits /= 2) {
    square = square * square;
    if (bits % 2) result = result * square;
  }
  return result;
}

}  // namespace math
}  // namespace cuops
