// Powers, logarithms, trigonometry and the error function.
#pragma once

#include "functors/arithmetic.cuh"

namespace cuops {

#define CUOPS_UNARY_OF_MATH(Name, function)                                 \
  struct Name {                                                             \
    template <class T>                                                      \
    CUOPS_INLINE T operator()(T x) const { return math::function(x); }      \
  };
#define CUOPS_BINARY_OF_MATH(Name, function)                                      \
  struct Name {                                                                   \
    template <class T>                                                            \
    CUOPS_INLINE T operator()(T a, T b) const { return math::function(a, b); }    \
  };

CUOPS_UNARY_OF_MATH(Acos, acos)
CUOPS_UNARY_OF_MATH(Acosh, acosh)
CUOPS_UNARY_OF_MATH(Asin, asin)
CUOPS_UNARY_OF_MATH(Asinh, asinh)
CUOPS_UNARY_OF_MATH(Atan, atan)
CUOPS_UNARY_OF_MATH(Atanh, atanh)
CUOPS_UNARY_OF_MATH(Cbrt, cbrt)
CUOPS_UNARY_OF_MATH(Cos, cos)
CUOPS_UNARY_OF_MATH(Cosh, cosh)
CUOPS_UNARY_OF_MATH(Erf, erf)
CUOPS_UNARY_OF_MATH(Erfc, erfc)
CUOPS_UNARY_OF_MATH(Exp, exp)
CUOPS_UNARY_OF_MATH(Exp2, exp2)
CUOPS_UNARY_OF_MATH(Expm1, expm1)
CUOPS_UNARY_OF_MATH(Log, log)
CUOPS_UNARY_OF_MATH(Log10, log10)
CUOPS_UNARY_OF_MATH(Log1p, log1p)
CUOPS_UNARY_OF_MATH(Log2, log2)
CUOPS_UNARY_OF_MATH(Rsqrt, rsqrt)
CUOPS_UNARY_OF_MATH(Sin, sin)
CUOPS_UNARY_OF_MATH(Sinh, sinh)
CUOPS_UNARY_OF_MATH(Sqrt, sqrt)
CUOPS_UNARY_OF_MATH(Tan, tan)
CUOPS_UNARY_OF_MATH(Tanh, tanh)
CUOPS_BINARY_OF_MATH(Atan2, atan2)
CUOPS_BINARY_OF_MATH(Hypot, hypot)

#undef CUOPS_UNARY_OF_MATH
#undef CUOPS_BINARY_OF_MATH

struct Square {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return Multiply{}(x, x); }
};

struct Reciprocal {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_float<T>) return 1 / x;
    else return x == 1 || (is_signed<T> && x == T(-1)) ? x : T(0);
  }
};

struct LogAddExp {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const {
    // Equal infinities have no difference.
    const T gap = a == b ? T(0) : math::fabs(a - b);
    return (a > b ? a : b) + math::log1p(math::exp(-gap));
  }
};

}  // namespace cuops
