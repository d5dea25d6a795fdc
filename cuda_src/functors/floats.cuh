// The limits and classes of float and double.
#pragma once

#include "core/traits.cuh"

namespace cuops {

template <class T> constexpr T largest = T(sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023);

template <class T> CUOPS_INLINE T not_a_number() { return T(bit_cast<float>(0x7fc00000u)); }

template <class T> CUOPS_INLINE bool is_finite(T x) { return math::fabs(x) <= largest<T>; }
template <class T> CUOPS_INLINE bool is_infinite(T x) { return math::fabs(x) > largest<T>; }

}  // namespace cuops
