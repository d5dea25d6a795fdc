// What NumPy's own SIMD loops and CuPy's kernels compute, to the bit, where that differs from the functors beside this file.
#pragma once

#include "core/cast.cuh"
#include "functors/arithmetic.cuh"

namespace cuops {

struct LargerOrSecond {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return (a > b) | (a != a) ? a : b; }
};

struct SmallerOrSecond {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return (a < b) | (a != a) ? a : b; }
};

struct LargerNumberOrSecond {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return (a > b) | (b != b) ? a : b; }
};

struct SmallerNumberOrSecond {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return (a < b) | (b != b) ? a : b; }
};

struct ClipAsCuPy {
  template <class T>
  CUOPS_INLINE T operator()(T x, T low, T high) const { return low > high ? high : x < low ? low : x > high ? high : x; }
};

template <class Integer>
struct TruncatedOrLowest {
  template <class T>
  CUOPS_INLINE Integer operator()(T x) const {
    constexpr T least = T(lowest<Integer>);
    return truncated_to<Integer>(math::fabs(x) < -least ? x : least);
  }
};

struct MultiplyAdd {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b, T c) const { return math::fma(a, b, c); }
};

struct FusedProduct {
  template <class T>
  CUOPS_INLINE Complex<T> operator()(Complex<T> a, Complex<T> b) const {
    return {math::fma(a.re, b.re, -(a.im * b.im)), math::fma(a.re, b.im, a.im * b.re)};
  }
};

// Smith's method, with a reciprocal.
struct QuotientAsNumPy {
  template <class T>
  CUOPS_INLINE Complex<T> operator()(Complex<T> a, Complex<T> b) const {
    const bool is_wide = math::fabs(b.re) >= math::fabs(b.im), is_zero = (b.re == 0) & (b.im == 0);
    const T major = is_wide ? b.re : b.im, minor = is_wide ? b.im : b.re;
    const T ratio = minor / major, scale = 1 / (is_zero ? T(0) : major + minor * ratio);
    const T re = (is_wide ? a.re : a.im) + (is_wide ? a.im : a.re) * ratio;
    const T im = (is_wide ? a.im : a.im * ratio) - (is_wide ? a.re * ratio : a.re);
    return {(is_zero ? a.re : re) * scale, (is_zero ? a.im : im) * scale};
  }
};

struct QuotientAsCuPy {
  template <class T>
  CUOPS_INLINE Complex<T> operator()(Complex<T> a, Complex<T> b) const {
    const T shrink = 1 / (math::fabs(b.re) + math::fabs(b.im));
    const T x = a.re * shrink, y = a.im * shrink, u = b.re * shrink, v = b.im * shrink, scale = 1 / math::fma(u, u, v * v);
    return {math::fma(x, u, y * v) * scale, (y * u - x * v) * scale};
  }
};

struct ScaledModulus {
  template <class T>
  CUOPS_INLINE T operator()(Complex<T> z) const {
    const T x = math::fabs(z.re), y = math::fabs(z.im), larger = x > y ? x : y, smaller = x > y ? y : x;
    const T ratio = smaller / larger, modulus = math::sqrt(math::fma(ratio, ratio, T(1))) * larger;
    // By bits: given choices, GCC settles a comparison that follows for each, and then makes no SIMD of the branches.
    using Bits = BitsOf<T>;
    const Bits is_endless = -Bits(is_infinite(x) | is_infinite(y)), is_special = is_endless | -Bits(x + y == 0);
    return bit_cast<T>(Bits((bit_cast<Bits>(modulus) & ~is_special) | ((bit_cast<Bits>(largest<T>) + 1) & is_endless)));
  }
};

}  // namespace cuops
