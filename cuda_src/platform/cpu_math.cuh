// The C maths library under the names that functors use.
#pragma once

namespace cuops::math {

#define CUOPS_EXACT_1(name)                                             \
  CUOPS_INLINE float name(float x) { return __builtin_##name##f(x); }   \
  CUOPS_INLINE double name(double x) { return __builtin_##name(x); }
#define CUOPS_EXACT_2(name)                                                         \
  CUOPS_INLINE float name(float x, float y) { return __builtin_##name##f(x, y); }   \
  CUOPS_INLINE double name(double x, double y) { return __builtin_##name(x, y); }
// These are bound by symbol. A compiler that knew them would rewrite calls with a constant argument,
// and a fused function would then differ from the unfused calls in the last bit.
#define CUOPS_QUOTED(text) #text
#define CUOPS_SYMBOL(prefix, name) __asm__(CUOPS_QUOTED(prefix) #name) __attribute__((const))
#define CUOPS_COMMON_1(name) double name(double) noexcept CUOPS_SYMBOL(__USER_LABEL_PREFIX__, name);
#define CUOPS_INEXACT_1(name) \
  CUOPS_COMMON_1(name) float name(float) noexcept CUOPS_SYMBOL(__USER_LABEL_PREFIX__, name##f);
#define CUOPS_INEXACT_2(name)                                                     \
  double name(double, double) noexcept CUOPS_SYMBOL(__USER_LABEL_PREFIX__, name); \
  float name(float, float) noexcept CUOPS_SYMBOL(__USER_LABEL_PREFIX__, name##f);
#include "platform/libm.cuh"

CUOPS_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
CUOPS_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

CUOPS_INLINE float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
CUOPS_INLINE double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
CUOPS_INLINE float frexp(float x, int* exponent) { return __builtin_frexpf(x, exponent); }
CUOPS_INLINE double frexp(double x, int* exponent) { return __builtin_frexp(x, exponent); }
CUOPS_INLINE int bits_set(u64 bits) { return __builtin_popcountll(bits); }

// For operands that are not NaN, with -0 below +0. The two selections differ only for a tie of zeros.
template <class T>
CUOPS_INLINE T larger(T a, T b) {
  if constexpr (sizeof(T) == 4) return bit_cast<T>(bit_cast<u32>(a > b ? a : b) & bit_cast<u32>(b > a ? b : a));
  else return bit_cast<T>(bit_cast<u64>(a > b ? a : b) & bit_cast<u64>(b > a ? b : a));
}

template <class T>
CUOPS_INLINE T smaller(T a, T b) { return -larger(-a, -b); }

template <class T> CUOPS_INLINE T larger_or_nan(T a, T b) { return (a != a) | (b != b) ? a + b : larger(a, b); }
template <class T> CUOPS_INLINE T smaller_or_nan(T a, T b) { return (a != a) | (b != b) ? a + b : smaller(a, b); }

// Says that x has been rounded. Despite -ffp-contract=off, GCC 12.2 fuses products into a sum and a
// difference that lie side by side, as the parts of a complex number do.
template <class T>
CUOPS_INLINE T rounded(T x) {
#if __has_builtin(__builtin_assoc_barrier)
  return __builtin_assoc_barrier(x);
#else
  return x;
#endif
}

// Inline, so that it becomes SIMD with what surrounds it. A power of 2 first brings the longer side near 1.
CUOPS_INLINE double hypot(double x, double y) {
  x = fabs(x), y = fabs(y);
  const double longer = x > y ? x : y, shorter = x > y ? y : x, infinity = __builtin_inf();
  const double within = longer < 0x1p1000 ? longer : 0x1p1000;
  const u64 exponent = bit_cast<u64>(within > 0x1p-1000 ? within : 0x1p-1000) & bit_cast<u64>(infinity);
  const double scale = bit_cast<double>(2 * bit_cast<u64>(1.) - exponent), a = longer * scale, b = shorter * scale;
  const double length = sqrt(fma(a, a, b * b)) * bit_cast<double>(exponent);
  return (x == infinity) | (y == infinity) ? infinity : length;
}

CUOPS_INLINE float hypot(float x, float y) {
  const float length = float(sqrt(double(x) * x + double(y) * y)), infinity = __builtin_inff();
  return (fabs(x) == infinity) | (fabs(y) == infinity) ? infinity : length;
}

template <class T>
CUOPS_INLINE T rsqrt(T x) { return 1 / sqrt(x); }

template <class T>
CUOPS_INLINE T fast_divide(T a, T b) { return a / b; }

}  // namespace cuops::math

#include "platform/cpu_exp_log.cuh"
#include "platform/cpu_pow.cuh"
#include "platform/cpu_simd_math.cuh"
