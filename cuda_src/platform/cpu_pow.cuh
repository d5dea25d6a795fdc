// The float power on a CPU, inline and without branches, so that a line of them becomes SIMD.
//
// It is 2**(y * log2(x)) in doubles, which keeps the error before the last rounding far under half an
// ulp: a power that a float can hold, such as 3**3, comes out exact. Latency bounds its speed, so the
// series are summed in pairs of terms, and the special cases stay off the path of the doubles.
#pragma once

namespace cuops::math {

namespace detail {

constexpr double ln2 = 0.6931471805599453;

// For a positive, finite x.
CUOPS_INLINE double wide_log2(float x) {
  const Octave parts = octave_of(x);
  // log(1 + f) is 2 atanh(s).
  const double f = parts.fraction, s = f / (2 + f), z = s * s, z2 = z * z;
  const double series = fma(fma(fma(1. / 11, z, 1. / 9), z2, fma(1. / 7, z, 1. / 5)), z2, fma(1. / 3, z, 1.));
  return fma(s * (2 / ln2), series, double(parts.exponent));
}

// Taylor's series of 2**r, for r up to 1/2 in size.
CUOPS_INLINE double wide_exp2_near_zero(double r) {
  constexpr double c1 = ln2, c2 = c1 * ln2 / 2, c3 = c2 * ln2 / 3, c4 = c3 * ln2 / 4;
  constexpr double c5 = c4 * ln2 / 5, c6 = c5 * ln2 / 6, c7 = c6 * ln2 / 7;
  const double r2 = r * r;
  return fma(fma(fma(c7, r, c6), r2, fma(c5, r, c4)), r2 * r2, fma(fma(c3, r, c2), r2, fma(c1, r, 1.)));
}

// Tests are masks of bits, because GCC would copy the series into each arm of a selection.
CUOPS_INLINE u32 mask(bool test) { return -u32(test); }
CUOPS_INLINE u32 pick(u32 where, u32 yes, u32 no) { return (where & yes) | (~where & no); }

// For a base that is not negative. Where the power is NaN, these may be any bits.
CUOPS_INLINE u32 bits_of_power(float size, float y) {
  constexpr float infinity = __builtin_inff();
  const double logarithm = wide_log2(size) * double(y), whole = rint(logarithm);
  const u32 is_one = mask(size == 1) | mask(y == 0);
  const u32 is_extreme = mask(size == 0) | mask(size == infinity) | ~mask(fabs(float(whole)) < 160);
  const i32 exponent = i32(u32(nearest_whole(float(whole)).integer) & ~is_extreme);
  const float ordinary = scaled(float(wide_exp2_near_zero(logarithm - whole)), exponent);
  const u32 extreme = (mask(size < 1) ^ mask(y > 0)) & bit_cast<u32>(infinity);
  return pick(is_one, bit_cast<u32>(1.f), pick(is_extreme, extreme, bit_cast<u32>(ordinary)));
}

}  // namespace detail

CUOPS_INLINE float pow(float x, float y) {
  using detail::mask;
  const u32 is_whole = mask(rint(y) == y), is_odd = is_whole & mask(rint(y * 0.5f) != y * 0.5f);
  const u32 is_nan = (mask(x < 0) & mask(x > -__builtin_inff()) & ~is_whole) | (mask(x != x) & mask(y != 0)) |
                     (mask(y != y) & mask(x != 1));
  const u32 sign = is_odd & bit_cast<u32>(x) & bit_cast<u32>(-0.f);
  return bit_cast<float>(detail::pick(is_nan, bit_cast<u32>(__builtin_nanf("")), sign | detail::bits_of_power(fabs(x), y)));
}

}  // namespace cuops::math
