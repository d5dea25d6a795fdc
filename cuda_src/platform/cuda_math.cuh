// CUDA's maths library under the names that functors use.
#pragma once

namespace cuops::math {

#define CUOPS_FORWARD_1(name)                                 \
  CUOPS_INLINE float name(float x) { return ::name##f(x); }   \
  CUOPS_INLINE double name(double x) { return ::name(x); }
#define CUOPS_FORWARD_2(name)                                             \
  CUOPS_INLINE float name(float x, float y) { return ::name##f(x, y); }   \
  CUOPS_INLINE double name(double x, double y) { return ::name(x, y); }
#include "platform/libm.cuh"

CUOPS_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
CUOPS_INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }

// For operands that are not NaN, with -0 below +0: PTX's max and min order zeros that way.
CUOPS_INLINE float larger(float a, float b) { return ::fmaxf(a, b); }
CUOPS_INLINE double larger(double a, double b) { return ::fmax(a, b); }
CUOPS_INLINE float smaller(float a, float b) { return ::fminf(a, b); }
CUOPS_INLINE double smaller(double a, double b) { return ::fmin(a, b); }

}  // namespace cuops::math
