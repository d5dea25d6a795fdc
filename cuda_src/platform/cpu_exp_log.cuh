// Exponentials and logarithms on a CPU. A call to the C library would keep a line from
// becoming SIMD, so these are inline and have no branches. Nor have they tables, as glibc's vector versions
// do: on an Intel processor with slow gathers, those took four times as long.
#pragma once

namespace cuops::math {

namespace detail {

// The natural logarithm of 2, as a part with spare low bits and the rest.
constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
constexpr double wide_ln2_high = 0x1.62e42fefa38p-1, wide_ln2_low = 0x1.ef35793c7673p-45;
// The same as a double, and what that lacks.
constexpr double ln2 = 0.6931471805599453, ln2_rest = 0x1.abc9e3b39803fp-56;

// Takes the coefficients from the constant one up. Terms are summed in pairs, which halves the latency.
template <class... Higher>
CUOPS_INLINE double polynomial(double x, double constant, double linear, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) return fma(linear, x, constant);
  else return fma(polynomial(x, higher...), x * x, fma(linear, x, constant));
}

// Tests are masks of bits, because GCC would copy a series into each arm of a selection.
template <class T> struct Mask { using Bits = u32; };
template <> struct Mask<double> { using Bits = u64; };
template <class T> CUOPS_INLINE auto mask(bool test) { return -typename Mask<T>::Bits(test); }
template <class Bits> CUOPS_INLINE Bits pick(Bits where, Bits yes, Bits no) { return (where & yes) | (~where & no); }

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

CUOPS_INLINE double exp_tail(double r) {
  return polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800,
                    1. / 39916800, 1. / 479001600, 1. / 6227020800);
}

CUOPS_INLINE float exp_near_zero(float r) { return fma(fma(exp_tail(r), r, 1.f), r, 1.f); }
CUOPS_INLINE float minus_ln2_times(float x, float n) { return fma(n, -ln2_low, fma(n, -ln2_high, x)); }

// Doubles of this size are spaced by 1, so adding it rounds a number, and leaves the integer in the low bits.
constexpr double rounding_shift = 0x1.8p52;

// A number as n * ln2 + rest, with a whole n. The low bits of `shifted` hold n plus a bias.
struct Ln2Multiple { double shifted, n, rest; };

CUOPS_INLINE Ln2Multiple ln2_multiple(double x, double bias = 0) {
  const double shift = rounding_shift + bias, shifted = fma(x, 1 / ln2, shift), n = shifted - shift;
  return {shifted, n, fma(n, -ln2, x)};
}

// A number as 2**exponent * (1 + fraction), with 1 + fraction between the square roots of 1/2 and 2.
template <class T>
struct Octave {
  T exponent, fraction;
};

CUOPS_INLINE Octave<float> octave_of(float x) {
  const bool is_subnormal = x < 0x1p-126f;
  const u32 bits = bit_cast<u32>(is_subnormal ? x * 0x1p23f : x);
  const i32 exponent = i32(bits - bit_cast<u32>(0.707106781f)) >> 23;
  return {float(exponent) - (is_subnormal ? 23 : 0), bit_cast<float>(bits - (u32(exponent) << 23)) - 1};
}

CUOPS_INLINE Octave<double> octave_of(double x) {
  const u64 is_subnormal = mask<double>(x < 0x1p-1022), one = bit_cast<u64>(1.);
  const u64 bits = pick(is_subnormal, bit_cast<u64>(x * 0x1p52), bit_cast<u64>(x));
  const u64 biased = (bits + (one - bit_cast<u64>(0.7071067811865476))) >> 52;
  const double exponent = bit_cast<double>(bit_cast<u64>(0x1p52) + 52 - (is_subnormal & 52) + biased) - (0x1p52 + 1075);
  return {exponent, bit_cast<double>(bits + one - (biased << 52)) - 1};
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

CUOPS_INLINE double exp(double x) {
  using namespace detail;
  x = x < -746 ? -2046 * ln2 : x;
  x = x > 710 ? 710 : x;
  const auto [shifted, n, high] = ln2_multiple(x);
  const double low = n * -ln2_rest, r = high + low;
  // The biased exponents of two factors, so that the result may be subnormal or infinite.
  const u64 first = bit_cast<u64>(fma(n, 0.5, rounding_shift + 1023)), second = bit_cast<u64>(shifted) + 2046 - first;
  return (1 + (high + fma(exp_tail(r), r * r, low))) * bit_cast<double>(first << 52) * bit_cast<double>(second << 52);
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

CUOPS_INLINE double log(double x) {
  const auto [n, f] = detail::octave_of(x);
  const double s = f / (2 + f), z = s * s, infinity = __builtin_inf();
  const double series = z * detail::polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21);
  const double finite = fma(n, detail::wide_ln2_high, f + fma(s, series - f, n * detail::wide_ln2_low));
  const double special = x == 0 ? -infinity : x < 0 ? __builtin_nan("") : x;
  const u64 is_ordinary = detail::mask<double>(x > 0) & detail::mask<double>(x < infinity);
  return bit_cast<double>(detail::pick(is_ordinary, bit_cast<u64>(finite), bit_cast<u64>(special)));
}

template <class T>
CUOPS_INLINE T fast_exp2(T x) { return exp2(x); }

// For x <= 0, in two thirds of the instructions of exp. The power of 2 is raised by a constant, so that it is a normal
// number, and one last product rounds a subnormal result. What must give 0 is sent to where that power is 0.
CUOPS_INLINE float exp_of_gap(float x) {
  constexpr float log2_e = 1.44269504f, shift = 0x1.8p23f + (127 + 64);
  x = x < -105 ? -191 / log2_e : x;
  const float shifted = fma(x, log2_e, shift), f = fma(x, log2_e, shift - shifted);
  // The closest polynomial to 2**f, for f up to 1/2 in size.
  const float tail = fma(fma(fma(fma(0.00015353362f, f, 0.0013398874f), f, 0.009618437f), f, 0.055503324f), f, 0.24022648f);
  return fma(fma(tail, f, 0.6931472f), f, 1.f) * bit_cast<float>(bit_cast<u32>(shifted) << 23) * 0x1p-64f;
}

CUOPS_INLINE double exp_of_gap(double x) {
  const auto [shifted, n, high] = detail::ln2_multiple(x < -746 ? -1087 * detail::ln2 : x, 1023 + 64);
  const double r = fma(n, -detail::ln2_rest, high);
  return fma(fma(detail::exp_tail(r), r, 1.), r, 1.) * bit_cast<double>(bit_cast<u64>(shifted) << 52) * 0x1p-64;
}

}  // namespace cuops::math
