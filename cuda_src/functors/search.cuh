// Searching a sorted table. Every operand is an i64, so that the functor can be given whole lines.
#pragma once

#include "core/cast.cuh"
#include "core/line.cuh"

namespace cuops {

struct FloatBits {
  template <class T> CUOPS_INLINE i64 operator()(T x) const { return i64(bit_cast<BitsOf<T>>(x)); }
};

// It counts the entries of type T that are below a Key, or with Right those that are not above it. NaN is the largest.
template <class T, int Alignment, class Key, bool Right>
struct Search {
  static CUOPS_INLINE bool precedes(i64 address, Key key) {
    const Key entry = cast<Key>(load<T, Aligned<Alignment>>(global_memory_at(address)));
    return Right ? (entry <= key) | (key != key) : !(entry >= key) & (entry == entry);
  }

  // These are CuPy's probes, so even a table that is not sorted gives its answer.
  CUOPS_INLINE i64 operator()(i64 address, i64 count, i64 stride, i64 bits) const {
    const Key key = bit_cast<Key>(bits);
    i64 left = 0, right = count - 1;
    if (precedes(address + right * stride, key)) return count;
    while (left < right) {
      const i64 middle = (left + right) >> 1;
      if (precedes(address + middle * stride, key)) left = middle + 1;
      else right = middle;
    }
    return right;
  }

  // A CPU searches only between the line's least and greatest key. If the keys are in order, that leaves little.
  template <int N>
  static CUOPS_INLINE bool line_shortcut(
      i64 (&out)[N], const i64 (&address)[N], const i64 (&count)[N], const i64 (&stride)[N], const i64 (&bits)[N]) {
    Key keys[N], ends[2] = {bit_cast<Key>(bits[0]), bit_cast<Key>(bits[N - 1])};
    if (ends[1] < ends[0]) ends[1] = ends[0], ends[0] = bit_cast<Key>(bits[N - 1]);
    int between = 0;
    for (int k = 0; k < N; ++k) keys[k] = bit_cast<Key>(bits[k]);
    for (int k = 0; k < N; ++k) between += (ends[0] <= keys[k]) & (keys[k] <= ends[1]);
    i64 range[2] = {0, count[0]};
    if (N > 2 && between == N) descend(range, ends, address[0], stride[0], 0, count[0]);
    descend(out, keys, address[0], stride[0], range[0], range[1] - range[0]);
    return true;
  }

  // The keys take each step together and without a branch, so their loads overlap and nothing is mispredicted.
  template <int N>
  static CUOPS_INLINE void descend(i64 (&found)[N], const Key (&keys)[N], i64 address, i64 stride, i64 first, i64 count) {
    for (int k = 0; k < N; ++k) found[k] = first;
    for (; count > 0; count /= 2) {
      const i64 step = (count + 1) / 2, probe = address + (step - 1) * stride;
      for (int k = 0; k < N; ++k) found[k] += step & -i64(precedes(probe + found[k] * stride, keys[k]));
    }
  }
};
template <class T, int Alignment, class Key, bool Right>
constexpr bool has_line_shortcut<Search<T, Alignment, Key, Right>, i64, i64, i64, i64> = lines_are_simd;

}  // namespace cuops
