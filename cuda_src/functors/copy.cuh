// Copies and casts: the map itself converts between its operands' types.
#pragma once

#include "core/traits.cuh"

namespace cuops {

struct Copy {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return x; }
};
template <> inline constexpr bool moves_bits<Copy> = true;

// For values on their way into arithmetic, which need not keep their bits.
struct Read : Copy {};

}  // namespace cuops
