// From a flat index to byte offsets, without a division instruction.
#pragma once

#include "core/traits.cuh"

namespace cuops {

// Index is u32 or u64. Offsets are computed with wrapping and read as signed at the end.
template <class Index>
CUOPS_INLINE i64 as_offset(Index wrapped) { return Either<sizeof(Index) == 4, i32, i64>(wrapped); }

// Division by a run-time constant as a multiplication and a shift, for dividends whose top bit is
// clear. The host makes the constants (cuops/kernels/indexing.py).
template <class Index>
struct Divisor {
  Index value, multiplier, shift;
  CUOPS_INLINE Index divide(Index n) const { return (multiply_high(n, multiplier) + n) >> u32(shift); }
};

// Axes are listed fastest first. An offset is the sum over axes of coordinate times stride, and
// coordinate[a] = quotient[a] - quotient[a + 1] * extent[a]. The host folds the second term into
// the next axis's step, so no coordinate is ever computed.
template <class Index, int Rank, int Operands>
struct Indexer {
  static constexpr int rank = Rank;
  Divisor<Index> extents[Rank];
  Index steps[Operands][Rank];

  CUOPS_INLINE Index offset(int operand, Index flat) const {
    Index sum = flat * steps[operand][0];
    CUOPS_UNROLL
    for (int axis = 1; axis < Rank; ++axis) {
      flat = extents[axis - 1].divide(flat);
      sum += flat * steps[operand][axis];
    }
    return sum;
  }

  template <int Axis>
  CUOPS_INLINE Index coordinate(Index flat) const {
    CUOPS_UNROLL
    for (int axis = 0; axis < Axis; ++axis) flat = extents[axis].divide(flat);
    if constexpr (Axis == Rank - 1) return flat;
    else return flat - extents[Axis].divide(flat) * extents[Axis].value;
  }
};

}  // namespace cuops
