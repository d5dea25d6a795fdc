// The limits and classes of float and double, and polynomials.
#pragma once

#include "core/traits.cuh"

namespace cuops {

template <class T> constexpr T largest = T(sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023);

template <class T> CUOPS_INLINE T not_a_number() { return T(bit_cast<float>(0x7fc00000u)); }

template <class T> CUOPS_INLINE bool is_finite(T x) { return math::fabs(x) <= largest<T>; }
template <class T> CUOPS_INLINE bool is_infinite(T x) { return math::fabs(x) > largest<T>; }

// By Horner's rule. The constant term comes first.
template <class T, class... Higher>
CUOPS_INLINE T polynomial(T x, T constant, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) return constant;
  else return math::fma(polynomial(x, higher...), x, constant);
}

}  // namespace cuops
