// Powers on a CPU, without branches, so that a line of them becomes SIMD.
//
// Each is exp(y * log(x)), with a logarithm that has more bits than the result: a double for a float, and a pair for a
// double. That keeps the error before the last rounding far under half an ulp, so a power that the type can hold, such
// as 3**3, comes out exact. Latency bounds the speed, so the special cases stay off the path of the series.
#pragma once

namespace cuops::math {

namespace detail {

// The power of a positive, finite base. It is meant only if it is not far beyond the type's range.
template <class T>
struct OrdinaryPower {
  T value;
  typename Mask<T>::Bits is_in_range;
};

CUOPS_INLINE OrdinaryPower<float> ordinary_power(float x, float y) {
  const auto parts = octave_of(x);
  // log(1 + f) is 2 atanh(s).
  const double f = parts.fraction, s = f / (2 + f);
  const double series = polynomial(s * s, 1., 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11);
  const double logarithm = fma(s * (2 / ln2), series, double(parts.exponent)) * double(y), whole = rint(logarithm);
  const u32 is_in_range = mask<float>(fabs(float(whole)) < 160);
  constexpr double c1 = ln2, c2 = c1 * ln2 / 2, c3 = c2 * ln2 / 3, c4 = c3 * ln2 / 4;
  constexpr double c5 = c4 * ln2 / 5, c6 = c5 * ln2 / 6, c7 = c6 * ln2 / 7;
  const float near_one = float(polynomial(logarithm - whole, 1., c1, c2, c3, c4, c5, c6, c7));
  return {scaled(near_one, i32(u32(nearest_whole(float(whole)).integer) & is_in_range)), is_in_range};
}

// A number as a double and what rounding left of it.
struct Pair { double high, low; };

CUOPS_INLINE Pair exact_sum(double larger, double smaller) {
  const double sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

CUOPS_INLINE Pair product(Pair a, double b) {
  const double high = a.high * b;
  return {high, fma(a.low, b, fma(a.high, b, -high))};
}

// Within about 2**-64 of the natural logarithm of a positive, finite x, relatively.
CUOPS_INLINE Pair wide_log(double x) {
  const auto [n, f] = octave_of(x);
  // log(1 + f) is 2 atanh(t / 2), whose series starts t + t**3 / 12.
  const double t = f / fma(f, 0.5, 1.), z = t * t;
  const double of_rounding_t = fma(-0.5 * t, f, f - t) * (fma(t, -0.5, 1.) * fma(z, 0.25, 1.));
  const Pair cube = product({z, fma(t, t, -z)}, t), cubic = product(cube, 1. / 12);
  const double series = polynomial(z, 0x1p-4 / 5, 0x1p-6 / 7, 0x1p-8 / 9, 0x1p-10 / 11, 0x1p-12 / 13, 0x1p-14 / 15,
                                   0x1p-16 / 17, 0x1p-18 / 19, 0x1p-20 / 21, 0x1p-22 / 23);
  // The constant is what a double lacks of 1 / 12.
  const Pair first = exact_sum(n * wide_ln2_high, t), second = exact_sum(first.high, cubic.high);
  const double small = fma(n, wide_ln2_low, of_rounding_t + cubic.low) + (first.low + second.low);
  return exact_sum(second.high, fma(cube.high, fma(series, z, 0x1p-56 / 3), small));
}

CUOPS_INLINE OrdinaryPower<double> ordinary_power(double x, double y) {
  const Pair logarithm = product(wide_log(x), y);
  const u64 is_in_range = mask<double>(fabs(logarithm.high) < 750);
  const auto [shifted, n, r] = ln2_multiple(logarithm.high);
  const double low = fma(n, -ln2_rest, logarithm.low), tail = r * r * exp_tail(r);
  const Pair head = exact_sum(1, r);
  const double near_one = head.high + fma(low, head.high + tail, head.low + tail);
  // It is scaled in two steps, so that it may be subnormal or infinite. The 32-bit integer also makes a compiler work
  // on two registers of doubles at a time, which hides some latency.
  const i32 exponent = i32(bit_cast<u64>(shifted) & is_in_range);
  const auto two_to = [](i32 whole) { return bit_cast<double>(u64(u32(whole + 1023)) << 52); };
  return {near_one * two_to(exponent >> 1) * two_to(exponent - (exponent >> 1)), is_in_range};
}

// It is given the ordinary power of the size of x.
template <class T>
CUOPS_INLINE T with_special_cases(T x, T y, OrdinaryPower<T> ordinary) {
  using Bits = typename Mask<T>::Bits;
  constexpr auto where = mask<T>;
  constexpr T infinity = T(__builtin_inf());
  const T size = fabs(x);
  const Bits is_ordinary = ordinary.is_in_range & where(size > 0) & where(size < infinity);
  const Bits extreme = (where(size < 1) ^ where(y > 0)) & bit_cast<Bits>(infinity);
  const Bits is_one = where(size == 1) | where(y == 0);
  const Bits unsigned_power = pick(is_one, bit_cast<Bits>(T(1)), pick(is_ordinary, bit_cast<Bits>(ordinary.value), extreme));
  const Bits is_whole = where(rint(y) == y), is_odd = is_whole & where(rint(y * T(0.5)) != y * T(0.5));
  const Bits is_nan = (where(x < 0) & where(x > -infinity) & ~is_whole) | (where(x != x) & where(y != 0)) |
                      (where(y != y) & where(x != 1));
  const Bits sign = is_odd & bit_cast<Bits>(x) & bit_cast<Bits>(T(-0.));
  return bit_cast<T>(pick(is_nan, bit_cast<Bits>(T(__builtin_nan(""))), sign | unsigned_power));
}

}  // namespace detail

CUOPS_INLINE float pow(float x, float y) { return detail::with_special_cases(x, y, detail::ordinary_power(fabs(x), y)); }
double pow(double, double) noexcept CUOPS_SYMBOL(__USER_LABEL_PREFIX__, pow);

#if defined(__x86_64__) && !defined(__FMA__)
constexpr bool has_fma = false;
#else
constexpr bool has_fma = true;
#endif

template <class T, int N>
CUOPS_OUTLINED void pow_of_lines(T (&__restrict out)[N], const T (&x)[N], const T (&y)[N]) {
  if constexpr (!has_fma) {
    for (int k = 0; k < N; ++k) out[k] = pow(x[k], y[k]);
  } else {
    typename detail::Mask<T>::Bits is_in_range[N], any_is_special = 0;
    CUOPS_LONG_SIMD_LOOP
    for (int k = 0; k < N; ++k) {
      const auto ordinary = detail::ordinary_power(fabs(x[k]), y[k]);
      out[k] = ordinary.value, is_in_range[k] = ordinary.is_in_range;
    }
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) {
      any_is_special |= ~(is_in_range[k] & detail::mask<T>(x[k] > 0) & detail::mask<T>(x[k] < T(__builtin_inf())));
    }
    if (!any_is_special) return;
    CUOPS_LONG_SIMD_LOOP
    for (int k = 0; k < N; ++k) out[k] = detail::with_special_cases<T>(x[k], y[k], {out[k], is_in_range[k]});
  }
}

}  // namespace cuops::math
