// Reading elements by index. An operand of type Address gives the place of the element at index 0.
#pragma once

#include "core/line.cuh"

namespace cuops {

struct FromEnd {
  CUOPS_INLINE i64 operator()(i64 index, i64 count) const { return index < 0 ? index + count : index; }
};

// An index that is out of range counts as 0, so that no foreign memory is read.
struct OffsetOf {
  CUOPS_INLINE i64 operator()(i64 index, i64 count, i64 stride) const { return (u64(index) < u64(count) ? index : 0) * stride; }
};

template <class T, int Alignment>
struct Fetch {
  CUOPS_INLINE T operator()(i64 address, i64 offset) const {
    return load<T, Aligned<Alignment>>(global_memory_at(address + offset));
  }
};

}  // namespace cuops
