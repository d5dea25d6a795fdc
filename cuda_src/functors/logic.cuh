// Logic on truth values, and on the bits of integers.
#pragma once

#include "core/traits.cuh"

namespace cuops {

struct LogicalAnd {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const { return (a != 0) & (b != 0); }
};

struct LogicalOr {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const { return (a != 0) | (b != 0); }
};

struct LogicalXor {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const { return (a != 0) != (b != 0); }
};

struct LogicalNot {
  template <class T>
  CUOPS_INLINE bool operator()(T x) const { return x == 0; }
};

struct BitwiseAnd {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return T(a & b); }
};

struct BitwiseOr {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return T(a | b); }
};

struct BitwiseXor {
  template <class T>
  CUOPS_INLINE T operator()(T a, T b) const { return T(a ^ b); }
};

struct BitwiseInvert {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_bool<T>) return !x;
    else return T(~x);
  }
};

// A negative count, or one of the width or more, shifts every bit out, as in NumPy.
template <class T>
CUOPS_INLINE bool is_within_width(T count) { return Wrapping<T>(count) < 8 * sizeof(T); }

struct LeftShift {
  template <class T>
  CUOPS_INLINE T operator()(T x, T count) const { return is_within_width(count) ? T(Wrapping<T>(x) << count) : T(0); }
};

struct RightShift {
  template <class T>
  CUOPS_INLINE T operator()(T x, T count) const { return is_within_width(count) ? T(x >> count) : x < 0 ? T(-1) : T(0); }
};

}  // namespace cuops
