// The second launch of a split reduction: a group merges the partial states of one result.
#pragma once

#include "core/row.cuh"
#include "core/row_lanes.cuh"

namespace cuops {

// Merges `count` states that lie `step` apart. Every lane gets the result.
template <class Reducer, int C, int W, int BlockSize>
CUOPS_INLINE typename Reducer::State merge_partials(RowLanes<C, W, BlockSize> lanes, const char* states, u64 first, u64 step, u64 count) {
  using State = typename Reducer::State;
  // In batches, so that rounding errors grow with the root of the count at worst.
  constexpr u64 batch = 256 * W;
  State total = Reducer::nothing();
  for (u64 start = lanes.lane(); start < count; start += batch) {
    State part = Reducer::nothing();
    const u64 end = lesser(start + batch, count);
    for (u64 at = start; at < end; at += W) part = Reducer::merge(part, read<State>(states, first + at * step));
    total = Reducer::merge(total, part);
  }
  return lanes.template share<Reducer>(total);
}

// The last of the slots holds the states. C threads lie side by side, on neighbouring results.
template <class Reducer, class Result, int Slots, int ResultSlot, int C, int W, int BlockSize>
struct MergePartials {
  static constexpr int block_size = BlockSize;

  struct Args {
    Slot slots[Slots];
    double divisor;
    u64 results, splits, result_step, split_step;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const RowLanes<C, W, BlockSize> lanes{block};
    const u64 result = u64(block.index) * (BlockSize / W) + lanes.row();
    const bool exists = result < args.results;
    const auto state = merge_partials<Reducer>(lanes, args.slots[Slots - 1].pointer, result * args.result_step,
                                               args.split_step, exists ? args.splits : 0);
    if (exists && lanes.lane() == 0) {
      write(args.slots[ResultSlot].pointer, result, cast<Result>(Reducer::finish(state, args.divisor)));
    }
  }
};

}  // namespace cuops
