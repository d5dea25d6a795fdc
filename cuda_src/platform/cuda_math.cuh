// CUDA's maths library under the names that functors use.
#pragma once

namespace cuops::math {

#define CUOPS_EXACT_1(name)                                   \
  CUOPS_INLINE float name(float x) { return ::name##f(x); }   \
  CUOPS_INLINE double name(double x) { return ::name(x); }
#define CUOPS_EXACT_2(name)                                               \
  CUOPS_INLINE float name(float x, float y) { return ::name##f(x, y); }   \
  CUOPS_INLINE double name(double x, double y) { return ::name(x, y); }
#define CUOPS_INEXACT_1 CUOPS_EXACT_1
#define CUOPS_INEXACT_2 CUOPS_EXACT_2
#define CUOPS_COMMON_1 CUOPS_EXACT_1
// The CPU has its own versions of these.
CUOPS_INEXACT_1(exp)
CUOPS_INEXACT_2(hypot)
CUOPS_INEXACT_1(log)
CUOPS_INEXACT_2(pow)
#include "platform/libm.cuh"

// Says that x has been rounded, which --fmad=false already sees to.
template <class T>
CUOPS_INLINE T rounded(T x) { return x; }

CUOPS_INLINE float rsqrt(float x) { return ::rsqrtf(x); }
CUOPS_INLINE double rsqrt(double x) { return ::rsqrt(x); }

// Within 2 ulp. With subnormals flushed, exp2f is the one instruction ex2.approx.
CUOPS_INLINE float fast_exp2(float x) { return ::exp2f(x); }
CUOPS_INLINE double fast_exp2(double x) { return ::exp2(x); }

// For x <= 0. A float's error grows with -x, but so does that of the subtraction that gave x.
CUOPS_INLINE float exp_of_gap(float x) { return fast_exp2(x * 1.44269504f); }
CUOPS_INLINE double exp_of_gap(double x) { return exp(x); }

// Within 2 ulp, as a reciprocal and a product. A divisor above 2**126 counts as infinite.
CUOPS_INLINE float fast_divide(float a, float b) { return __fdividef(a, b); }
CUOPS_INLINE double fast_divide(double a, double b) { return a / b; }

CUOPS_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
CUOPS_INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }

CUOPS_INLINE float ldexp(float x, int exponent) { return ::ldexpf(x, exponent); }
CUOPS_INLINE double ldexp(double x, int exponent) { return ::ldexp(x, exponent); }
CUOPS_INLINE float frexp(float x, int* exponent) { return ::frexpf(x, exponent); }
CUOPS_INLINE double frexp(double x, int* exponent) { return ::frexp(x, exponent); }
CUOPS_INLINE int bits_set(u64 bits) { return __popc(u32(bits)) + __popc(u32(bits >> 32)); }

// For operands that are not NaN, with -0 below +0: PTX's max and min order zeros that way.
CUOPS_INLINE float larger(float a, float b) { return ::fmaxf(a, b); }
CUOPS_INLINE double larger(double a, double b) { return ::fmax(a, b); }
CUOPS_INLINE float smaller(float a, float b) { return ::fminf(a, b); }
CUOPS_INLINE double smaller(double a, double b) { return ::fmin(a, b); }

// These give NaN if either operand is one. From sm_80 on, a float's takes one instruction.
template <class T> CUOPS_INLINE T larger_or_nan(T a, T b) { return (a != a) | (b != b) ? a + b : larger(a, b); }
template <class T> CUOPS_INLINE T smaller_or_nan(T a, T b) { return (a != a) | (b != b) ? a + b : smaller(a, b); }
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 800
CUOPS_INLINE float larger_or_nan(float a, float b) {
  asm("max.ftz.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
CUOPS_INLINE float smaller_or_nan(float a, float b) {
  asm("min.ftz.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

}  // namespace cuops::math

// Only a CPU has a library of vector functions.
namespace cuops::math::simd { constexpr bool exists = false; }
#define CUOPS_IN_SIMD(function) template <class... Lines> static CUOPS_INLINE void in_simd(Lines&...) = delete;
namespace cuops::math { template <class... Lines> CUOPS_INLINE void pow_of_lines(Lines&...) = delete; }
