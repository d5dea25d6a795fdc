// Comparisons, and tests of a number's class.
#pragma once

#include "functors/complex.cuh"

namespace cuops {

// The operands have one type, or are i64 and u64, which C++ would compare as unsigned.
struct Equal {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const {
    if constexpr (is_same<A, B>) return a == b;
    else return (u64(a) == u64(b)) & (i64(a) >= 0);
  }
};

struct Less {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const {
    if constexpr (is_same<A, B>) return a < b;
    else return (a < 0) | ((b >= 0) & (u64(a) < u64(b)));
  }
};

struct LessEqual {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const {
    if constexpr (is_same<A, B>) return a <= b;
    else return !Less{}(b, a);
  }
};

struct NotEqual {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const { return !Equal{}(a, b); }
};

struct Greater {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const { return Less{}(b, a); }
};

struct GreaterEqual {
  template <class A, class B>
  CUOPS_INLINE bool operator()(A a, B b) const { return LessEqual{}(b, a); }
};

struct IsNan {
  template <class T>
  CUOPS_INLINE bool operator()(T x) const { return !(x == x); }
};

struct IsInf {
  template <class T>
  CUOPS_INLINE bool operator()(T x) const {
    if constexpr (is_complex<T>) return is_infinite(x.re) | is_infinite(x.im);
    else if constexpr (is_float<T>) return is_infinite(x);
    else return false;
  }
};

struct IsFinite {
  template <class T>
  CUOPS_INLINE bool operator()(T x) const {
    if constexpr (is_complex<T>) return is_finite(x.re) & is_finite(x.im);
    else if constexpr (is_float<T>) return is_finite(x);
    else return true;
  }
};

}  // namespace cuops
