// The C maths library under the names that functors use.
#pragma once

namespace cuops::math {

#define CUOPS_FORWARD_1(name)                                           \
  CUOPS_INLINE float name(float x) { return __builtin_##name##f(x); }   \
  CUOPS_INLINE double name(double x) { return __builtin_##name(x); }
#define CUOPS_FORWARD_2(name)                                                       \
  CUOPS_INLINE float name(float x, float y) { return __builtin_##name##f(x, y); }   \
  CUOPS_INLINE double name(double x, double y) { return __builtin_##name(x, y); }
#include "platform/libm.cuh"

CUOPS_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
CUOPS_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

// For operands that are not NaN, with -0 below +0. The two selections differ only for a tie of zeros.
template <class T>
CUOPS_INLINE T larger(T a, T b) {
  if constexpr (sizeof(T) == 4) return bit_cast<T>(bit_cast<u32>(a > b ? a : b) & bit_cast<u32>(b > a ? b : a));
  else return bit_cast<T>(bit_cast<u64>(a > b ? a : b) & bit_cast<u64>(b > a ? b : a));
}

template <class T>
CUOPS_INLINE T smaller(T a, T b) { return -larger(-a, -b); }

}  // namespace cuops::math
