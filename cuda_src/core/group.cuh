// Group<W>: W neighbouring threads of a block that share one task, such as a row.
#pragma once

#include "core/line.cuh"
#include "platform/group.cuh"

namespace cuops {

// A value at an address that is aligned for its type.
template <class T>
CUOPS_INLINE T read(const char* array, u64 index = 0) {
  return load<T, Aligned<alignof(T)>>(array + index * sizeof(T));
}

template <class T>
CUOPS_INLINE void write(char* array, u64 index, const T& value) {
  store<Aligned<alignof(T)>>(array + index * sizeof(T), value);
}

template <class T> CUOPS_INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> CUOPS_INLINE T greater(T a, T b) { return a < b ? b : a; }

struct Plus {
  template <class T> CUOPS_INLINE T operator()(T a, T b) const { return a + b; }
};

// Combines a line's elements by halves, which is as accurate as can be, and SIMD on a CPU.
template <class T, int N, class Combine>
CUOPS_INLINE T fold(const Line<T, N>& line, Combine combine) {
  if constexpr (N == 1) {
    return line.at[0];
  } else {
    Line<T, N / 2> half;
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N / 2; ++k) half.at[k] = combine(line.at[k], line.at[k + N / 2]);
    return fold(half, combine);
  }
}

// W is a power of two. Whole warps must reach a collective call together, and whole blocks if W is
// more than a warp; so a group without a task repeats another's, and stores nothing.
template <int W, int BlockSize = W>
struct Group {
  static_assert(BlockSize % W == 0, "a block is whole groups");
  static constexpr int size = W;
  static constexpr int per_block = BlockSize / W;
  Block<BlockSize> block;

  CUOPS_INLINE u32 lane() const { return block.rank() % W; }
  CUOPS_INLINE u32 place_in_block() const { return block.rank() / W; }
  template <class Index> CUOPS_INLINE Index number() const { return Index(block.index) * per_block + place_in_block(); }

  CUOPS_INLINE void sync() const {
    if constexpr (W <= warp_size) sync_warp();
    else block.sync();
  }

  // Every lane gets the result. The order of combining is fixed.
  template <class T, class Combine>
  CUOPS_INLINE T reduce(T value, Combine combine) const {
    value = butterfly<least<W, warp_size>>(value, combine);
    if constexpr (W > warp_size) {
      constexpr int warps = W / warp_size;
      CUOPS_SHARED T of_warp[BlockSize / warp_size];
      if (block.rank() % warp_size == 0) of_warp[block.rank() / warp_size] = value;
      block.sync();
      value = of_warp[place_in_block() * warps + lane() % warps];
      // The next call writes there again.
      block.sync();
      value = butterfly<warps>(value, combine);
    }
    return value;
  }

  template <class T> CUOPS_INLINE T sum(T value) const { return reduce(value, Plus{}); }

  // The sum of the lower lanes' integers. The group is a warp or the block.
  template <class T>
  CUOPS_INLINE T sum_before(T value) const {
    T before = 0;
    CUOPS_UNROLL
    for (int flip = 1; flip < least<W, warp_size>; flip *= 2) {
      const T other = shuffle_xor(value, flip);
      before += lane() & flip ? other : 0;
      value += other;
    }
    if constexpr (W > warp_size) {
      CUOPS_SHARED T of_warp[W / warp_size];
      if (lane() % warp_size == 0) of_warp[lane() / warp_size] = value;
      block.sync();
      CUOPS_UNROLL
      for (u32 warp = 0; warp + 1 < W / warp_size; ++warp) before += warp < lane() / warp_size ? of_warp[warp] : 0;
      block.sync();
    }
    return before;
  }

 private:
  template <int Lanes, class T, class Combine>
  static CUOPS_INLINE T butterfly(T value, Combine combine) {
    CUOPS_UNROLL
    for (int flip = 1; flip < Lanes; flip *= 2) value = combine(value, shuffle_xor(value, flip));
    return value;
  }
};

}  // namespace cuops
