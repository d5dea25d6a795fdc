// The sign, the size and the real and imaginary parts of a number.
#pragma once

#include "functors/elementary.cuh"

namespace cuops {

struct Negative {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_integer<T>) return Subtract{}(T(0), x);
    else return -x;
  }
};

struct Abs {
  template <class T>
  CUOPS_INLINE auto operator()(T x) const {
    if constexpr (is_complex<T>) return math::hypot(x.re, x.im);
    else if constexpr (is_float<T>) return math::fabs(x);
    else if constexpr (is_signed<T>) return x < 0 ? Negative{}(x) : x;
    else return x;
  }
};

struct Sign {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return x != x ? x : x > 0 ? T(1) : x < 0 ? T(-1) : T(0); }
};

// These two work on the stored bits, because a GPU's arithmetic drops the sign of a NaN.
struct SignBit {
  template <class T>
  CUOPS_INLINE boolean operator()(T x) const { return {(bit_cast<BitsOf<T>>(x) & sign_mask<T>) != 0}; }
};
template <> inline constexpr bool moves_bits<SignBit> = true;

struct CopySign {
  template <class T>
  CUOPS_INLINE T operator()(T size, T sign) const {
    using Bits = BitsOf<T>;
    return bit_cast<T>(Bits((bit_cast<Bits>(size) & ~sign_mask<T>) | (bit_cast<Bits>(sign) & sign_mask<T>)));
  }
};
template <> inline constexpr bool moves_bits<CopySign> = true;

struct Real {
  template <class T>
  CUOPS_INLINE auto operator()(T x) const {
    if constexpr (is_complex<T>) return x.re;
    else return x;
  }
};
template <> inline constexpr bool moves_bits<Real> = true;

struct Imag {
  template <class T>
  CUOPS_INLINE auto operator()(T x) const {
    if constexpr (is_complex<T>) return x.im;
    else return T(0);
  }
};

struct Conj {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_complex<T>) return {x.re, -x.im};
    else return x;
  }
};

struct Angle;
template <class T> constexpr bool calls_simd_library<Angle, T> = calls_simd_library<Atan2, T>;

struct Angle {
  template <class Part, class T, int N>
  static CUOPS_INLINE void in_simd(Part (&out)[N], const T (&x)[N]) {
    Part re[N], im[N];
    for (int k = 0; k < N; ++k) re[k] = Real{}(x[k]), im[k] = Imag{}(x[k]);
    Atan2::in_simd(out, im, re);
  }

  template <class T>
  CUOPS_INLINE auto operator()(T x) const { return Atan2{}(Imag{}(x), Real{}(x)); }
};

struct FromParts {
  template <class T>
  CUOPS_INLINE Complex<T> operator()(T re, T im) const { return {math::rounded(re), im}; }
};

}  // namespace cuops
