// Rounding, and the step to a neighbouring float.
#pragma once

#include "core/cast.cuh"
#include "functors/parts.cuh"

namespace cuops {

struct Ceil {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_float<T>) return math::ceil(x);
    else return x;
  }
};

struct Floor {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_float<T>) return math::floor(x);
    else return x;
  }
};

struct Trunc {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_float<T>) return math::trunc(x);
    else return x;
  }
};

// Ties go to the even neighbour, here and below.
struct Round {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    if constexpr (is_float<T>) return math::rint(x);
    else return x;
  }
};

// To a multiple of 1 / scale. A number that is too large to scale has no such digits.
struct RoundToFraction {
  template <class T>
  CUOPS_INLINE T operator()(T x, T scale) const {
    if constexpr (is_float<T>) return is_finite(x * scale) ? math::rint(x * scale) / scale : x;
    else return x;
  }
};

struct RoundToMultiple {
  template <class T>
  CUOPS_INLINE T operator()(T x, T step) const {
    if constexpr (is_float<T>) {
      const T steps = math::rint(x / step);
      // The step may have overflowed to infinity.
      return !is_finite(x) ? x : steps == 0 ? steps : steps * step;
    } else {
      const T steps = FloorDivide{}(x, step), rest = Remainder{}(x, step);
      const bool goes_up = rest > step - rest || (rest == step - rest && (steps & 1));
      return Multiply{}(Add{}(steps, T(goes_up)), step);
    }
  }
};

// On the stored bits, so that it steps in the operands' own precision and through subnormals.
struct NextAfter {
  template <class T>
  CUOPS_INLINE T operator()(T from, T toward) const {
    using Bits = BitsOf<T>;
    const auto wide_from = cast<Computed<T>>(from), wide_toward = cast<Computed<T>>(toward);
    if (wide_from != wide_from) return from;
    const Bits bits = bit_cast<Bits>(from), goal = bit_cast<Bits>(toward);
    const Bits size = bits & ~sign_mask<T>, goal_size = goal & ~sign_mask<T>;
    if (wide_toward != wide_toward || bits == goal || (size | goal_size) == 0) return toward;
    if (size == 0) return bit_cast<T>(Bits((goal & sign_mask<T>) | 1));
    const bool grows = ((bits ^ goal) & sign_mask<T>) == 0 && goal_size > size;
    return bit_cast<T>(Bits(grows ? bits + 1 : bits - 1));
  }
};
template <> inline constexpr bool moves_bits<NextAfter> = true;

}  // namespace cuops
