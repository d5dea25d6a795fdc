// RowLanes<C, W, BlockSize>: the W threads, C apart, that share a row, and how they combine a reducer's states.
#pragma once

#include "core/group.cuh"
#include "functors/reduce.cuh"

namespace cuops {

// Over the row's lower lanes, and over all of them.
template <class T>
struct Prefix { T before, total; };

template <int C, int W, int BlockSize>
struct RowLanes {
  Block<BlockSize> block;

  CUOPS_INLINE u32 lane() const { return block.rank() / C % W; }
  // Among those of the block.
  CUOPS_INLINE u32 row() const { return block.rank() / (C * W) * C + block.rank() % C; }

  // Every lane gets the merged state.
  template <class Reducer, class State>
  CUOPS_INLINE State share(State state) const {
    state = butterfly<Reducer, least<C * W, warp_size>>(state);
    if constexpr (warps > 1) {
      const State* of_warps = offer(state);
      state = of_warps[0];
      CUOPS_UNROLL
      for (int later = in_warp; later < warps; later += in_warp) state = Reducer::merge(state, of_warps[later * C]);
      // The next call writes there again.
      block.sync();
      state = butterfly<Reducer, in_warp * C>(state);
    }
    return state;
  }

  template <class Reducer, class T>
  CUOPS_INLINE Prefix<T> prefix(T total) const {
    T before = Reducer::nothing();
    CUOPS_UNROLL
    for (int flip = C; flip < least<C * W, warp_size>; flip *= 2) {
      const T other = shuffle_xor(total, flip);
      if (block.rank() & flip) before = Reducer::merge(other, before);
      total = Reducer::merge(total, other);
    }
    if constexpr (warps > 1) {
      const T* of_warps = offer(total);
      T earlier = total = Reducer::nothing();
      CUOPS_UNROLL
      for (int later = 0; later < warps; later += in_warp) {
        if (later + block.rank() % warp_size / C % in_warp < block.rank() / warp_size % warps) earlier = Reducer::merge(earlier, of_warps[later * C]);
        total = Reducer::merge(total, of_warps[later * C]);
      }
      block.sync();
      before = Reducer::merge(butterfly<Reducer, in_warp * C>(earlier), before);
      total = butterfly<Reducer, in_warp * C>(total);
    }
    return {before, total};
  }

 private:
  // The warps that a row spans, and how many of their states a warp's lanes take at a time.
  static constexpr int warps = C * W / warp_size, in_warp = least<warp_size / C, warps>;

  // Merges lanes that lie C, 2C and so on apart, below `End`. The lower lane comes first, so that all get the same bits.
  template <class Reducer, int End, class State>
  CUOPS_INLINE State butterfly(State state) const {
    CUOPS_UNROLL
    for (int flip = C; flip < End; flip *= 2) {
      const State other = shuffle_xor(state, flip);
      const bool is_upper = !commutes_exactly<Reducer> && (block.rank() & flip);
      state = Reducer::merge(is_upper ? other : state, is_upper ? state : other);
    }
    return state;
  }

  // Puts each warp's state in shared memory, and returns the first of those that this lane is to merge.
  template <class State>
  CUOPS_INLINE const State* offer(State state) const {
    CUOPS_SHARED State offered[BlockSize / warp_size * C];
    const u32 warp = block.rank() / warp_size, place = block.rank() % warp_size;
    if (place < C) offered[warp * C + place] = state;
    block.sync();
    return offered + warp / warps * warps * C + place % (in_warp * C);
  }
};

}  // namespace cuops
