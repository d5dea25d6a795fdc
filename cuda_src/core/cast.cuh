// Casts between any two element types. Each rounds once, and none is undefined.
#pragma once

#include "core/line.cuh"

namespace cuops {

// Narrows toward zero and marks an inexact result in its last bit, so that rounding it again,
// to 16 bits, gives what one rounding of `x` would.
CUOPS_INLINE float round_to_odd(double x) {
  const float nearest = float(x);
  const double back = nearest;
  const u32 truncated = bit_cast<u32>(nearest) - (math::fabs(back) > math::fabs(x));
  return bit_cast<float>(truncated | (back != x));
}

// The same idea for 64-bit integers on their way through double.
template <class T>
CUOPS_INLINE double sticky_double(T x) {
  if constexpr (sizeof(T) == 8 && is_integer<T>) {
    if (math::fabs(double(x)) >= 0x1p53 && (x & 0x7ff) != 0) x = (x & ~T(0x7ff)) | 0x800;
  }
  return double(x);
}

// For a float that fits. Before AVX-512, x86 has no SIMD for 64 bits, so each half is read from a large double's fraction.
template <class To, class From>
CUOPS_INLINE To truncated_to(From x) {
  if constexpr (lines_are_simd && is_same<To, i64>) {
    const double whole = math::trunc(double(x)), high = math::floor(whole * 0x1p-32);
    return i64(bit_cast<u64>(high + 0x1.8p52) << 32 | (bit_cast<u64>(whole - high * 0x1p32 + 0x1p52) & 0xffffffff));
  } else {
    return To(x);
  }
}

// x86 and a GPU disagree on what does not fit, so the limits are tested first.
template <class To, class From>
CUOPS_INLINE To saturate(From x) {
  constexpr From past_highest = From(highest<To> / 2 + 1) * 2;
  if (x != x) return 0;
  return x >= past_highest ? highest<To> : x <= From(lowest<To>) ? lowest<To> : truncated_to<To>(x);
}

template <class To, class From>
CUOPS_INLINE To cast(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_complex<To>) {
    using Part = decltype(To::re);
    if constexpr (is_complex<From>) return {Part(x.re), Part(x.im)};
    else return {cast<Part>(x), 0};
  } else if constexpr (is_complex<From>) {
    if constexpr (is_one_of<To, bool, boolean>) return cast<To>(bool((x.re != 0) | (x.im != 0)));
    else return cast<To>(x.re);
  } else if constexpr (is_half<From>) {
    return cast<To>(to_float(x));
  } else if constexpr (is_same<From, boolean>) {
    return cast<To>(x.bits != 0);
  } else if constexpr (is_same<To, boolean>) {
    return boolean{cast<bool>(x)};
  } else if constexpr (is_half<To>) {
    To half;
    if constexpr (is_same<From, float> || sizeof(From) <= 2) from_float(half, float(x));
    else from_float(half, round_to_odd(sticky_double(x)));
    return half;
  } else if constexpr (is_integer<To> && is_float<From>) {
    return saturate<To>(x);
  } else if constexpr (lines_are_simd && is_bool<From> && is_float<To>) {
    // GCC makes no SIMD of the plain cast, and branches of a choice.
    return bit_cast<To>(BitsOf<To>(-BitsOf<To>(x) & bit_cast<BitsOf<To>>(To(1))));
  } else if constexpr (lines_are_simd && is_same<From, i64> && is_same<To, double>) {
    // Before AVX-512, x86 has no SIMD for it. Each half is put in the fraction of a large double, and one sum rounds.
    const double high = bit_cast<double>(u64(x) >> 32 ^ bit_cast<u64>(0x1p84 + 0x1p63)) - (0x1p84 + 0x1p63 + 0x1p52);
    return high + bit_cast<double>((u64(x) & 0xffffffff) | bit_cast<u64>(0x1p52));
  } else {
    return To(x);
  }
}

template <class To, class From>
constexpr bool drops_sign = !casts_keep_signs && !is_same<To, From> && (is_half<To> || is_float<To>) &&
                            (is_half<From> || is_float<From>);

// A cast that keeps the sign of a NaN as well.
template <class To, class From>
CUOPS_INLINE To signed_cast(From x) {
  if constexpr (drops_sign<To, From>) {
    const bool is_negative = bit_cast<BitsOf<From>>(x) & sign_mask<From>;
    return bit_cast<To>(BitsOf<To>(bit_cast<BitsOf<To>>(cast<To>(x)) | (is_negative ? sign_mask<To> : 0)));
  } else {
    return cast<To>(x);
  }
}

template <class To, class From, int N>
CUOPS_INLINE Line<To, N> converted_with_signs(const Line<From, N>& from) {
  Line<To, N> to;
  CUOPS_UNROLL
  for (int k = 0; k < N; ++k) to.at[k] = signed_cast<To>(from.at[k]);
  return to;
}

template <class To, class From, int N>
CUOPS_INLINE Line<To, N> converted(const Line<From, N>& from) {
  Line<To, N> to;
  if constexpr (is_half<From> && is_same<To, float>) {
    to_floats(to.at, from.at);
  } else if constexpr (is_half<To> && is_same<From, float>) {
    from_floats(to.at, from.at);
  } else {
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) to.at[k] = cast<To>(from.at[k]);
  }
  return to;
}

// A line that already has the type comes back as a reference.
template <class To, bool KeepsSigns = false, class From, int N>
CUOPS_INLINE decltype(auto) cast_line(const Line<From, N>& from) {
  if constexpr (is_same<To, From>) return from;
  else if constexpr (KeepsSigns && drops_sign<To, From>) return converted_with_signs<To>(from);
  else if constexpr (is_half<From> && !is_same<To, float>) return converted<To>(converted<float>(from));
  else return converted<To>(from);
}

}  // namespace cuops
