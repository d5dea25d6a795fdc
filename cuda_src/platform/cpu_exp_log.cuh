// The float exponentials and logarithm on a CPU. A call to the C library would keep a line from
// becoming SIMD, so these are inline and have no branches.
#pragma once

namespace cuops::math {

namespace detail {

// The natural logarithm of 2, as a part with spare low bits and the rest.
constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;

// A number rounded to a whole one, in both forms.
struct Whole {
  float value;
  i32 integer;
};

CUOPS_INLINE Whole nearest_whole(float x) {
  // Floats of this size are spaced by 1, so the addition does the rounding.
  constexpr float shift = 0x1.8p23f;
  return {(x + shift) - shift, i32(bit_cast<u32>(x + shift) - bit_cast<u32>(shift))};
}

// 0 for an exponent of -127.
CUOPS_INLINE float two_to(i32 exponent) { return bit_cast<float>(u32(exponent + 127) << 23); }

// In two steps, so that the result may be subnormal or infinite.
CUOPS_INLINE float scaled(float x, i32 exponent) { return x * two_to(exponent >> 1) * two_to(exponent - (exponent >> 1)); }

// Taylor's series of (exp(r) - 1 - r) / r**2, for r up to ln(2) / 2 in size.
CUOPS_INLINE float exp_tail(float r) {
  return fma(fma(fma(fma(fma(1.f / 5040, r, 1.f / 720), r, 1.f / 120), r, 1.f / 24), r, 1.f / 6), r, 0.5f);
}

CUOPS_INLINE float exp_near_zero(float r) { return fma(fma(exp_tail(r), r, 1.f), r, 1.f); }
CUOPS_INLINE float minus_ln2_times(float x, float n) { return fma(n, -ln2_low, fma(n, -ln2_high, x)); }

// A number as 2**exponent * (1 + fraction), with 1 + fraction between the square roots of 1/2 and 2.
struct Octave {
  float exponent, fraction;
};

CUOPS_INLINE Octave octave_of(float x) {
  const bool is_subnormal = x < 0x1p-126f;
  const u32 bits = bit_cast<u32>(is_subnormal ? x * 0x1p23f : x);
  const i32 exponent = i32(bits - bit_cast<u32>(0.707106781f)) >> 23;
  return {float(exponent) - (is_subnormal ? 23 : 0), bit_cast<float>(bits - (u32(exponent) << 23)) - 1};
}

}  // namespace detail

// What must give 0 is sent to 2**-254, whose factors are 0: a product that underflows is slow on x86.
CUOPS_INLINE float exp2(float x) {
  x = x < -151 ? -254 : x;
  x = x > 129 ? 129 : x;
  const detail::Whole n = detail::nearest_whole(x);
  return detail::scaled(detail::exp_near_zero((x - n.value) * 0.693147181f), n.integer);
}

CUOPS_INLINE float exp(float x) {
  x = x < -105 ? -176 : x;
  x = x > 89 ? 89 : x;
  const detail::Whole n = detail::nearest_whole(x * 1.44269504f);
  return detail::scaled(detail::exp_near_zero(detail::minus_ln2_times(x, n.value)), n.integer);
}

CUOPS_INLINE float expm1(float x) {
  x = x < -20 ? -20 : x;
  x = x > 89 ? 89 : x;
  const detail::Whole n = detail::nearest_whole(x * 1.44269504f);
  const float r = detail::minus_ln2_times(x, n.value);
  const float small = fma(detail::exp_tail(r) * r, r, r);
  // Half the scale, as the whole may be 2**128.
  const float half = detail::two_to(n.integer - 1);
  return copysign(n.value == 0 ? small : 2 * fma(half, small, half - 0.5f), x);
}

CUOPS_INLINE float tanh(float x) {
  const float grown = expm1(2 * (fabs(x) > 10 ? 10 : fabs(x)));
  return copysign(fabs(x) > 1 ? 1 - 2 / (grown + 2) : grown / (grown + 2), x);
}

CUOPS_INLINE float log(float x) {
  const auto [n, f] = detail::octave_of(x);
  // log(1 + f) is 2 atanh(s), and 2 s is f - s f.
  const float s = f / (2 + f), z = s * s;
  const float series = z * fma(fma(fma(2.f / 9, z, 2.f / 7), z, 2.f / 5), z, 2.f / 3);
  const float finite = fma(n, detail::ln2_high, f + fma(s, series - f, n * detail::ln2_low));
  const float positive = x < __builtin_inff() ? finite : x;
  return x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : positive;
}

template <class T>
CUOPS_INLINE T fast_exp2(T x) { return exp2(x); }

}  // namespace cuops::math
