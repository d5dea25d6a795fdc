// Functors whose result is one of their operands.
#pragma once

#include "core/cast.cuh"
#include "functors/arithmetic.cuh"

namespace cuops {

struct Where {
  template <class Condition, class T>
  CUOPS_INLINE T operator()(Condition condition, T chosen, T other) const {
    const bool holds = cast<bool>(condition);
    // Part by part, as a compiler makes no SIMD of a choice between structs, or between bools.
    if constexpr (is_complex<T>) return {holds ? chosen.re : other.re, holds ? chosen.im : other.im};
    else if constexpr (is_same<T, bool>) return (holds & chosen) | (!holds & other);
    else return holds ? chosen : other;
  }
};
template <> inline constexpr bool moves_bits<Where> = true;

struct MaskedFill {
  template <class T, class Mask>
  CUOPS_INLINE T operator()(T x, Mask mask, T value) const { return Where{}(mask, value, x); }
};
template <> inline constexpr bool moves_bits<MaskedFill> = true;

// The first operand only lends its shape.
struct Second {
  template <class First, class T>
  CUOPS_INLINE T operator()(First, T x) const { return x; }
};

struct Clip {
  template <class T>
  CUOPS_INLINE T operator()(T x, T low, T high) const { return Minimum{}(Maximum{}(x, low), high); }
};

struct MaximumOfNumbers {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return a != a ? b : b != b ? a : Maximum{}(a, b); }
};

struct MinimumOfNumbers {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return a != a ? b : b != b ? a : Minimum{}(a, b); }
};

struct NanToNum {
  template <class T>
  CUOPS_INLINE T operator()(T x, T nan, T posinf, T neginf) const {
    if constexpr (is_float<T>) return x != x ? nan : !is_infinite(x) ? x : x > 0 ? posinf : neginf;
    else return x;
  }
};

}  // namespace cuops
