// The second launch of a split reduction: a group merges the partial states of one result.
#pragma once

#include "core/row.cuh"
#include "functors/reduce.cuh"

namespace cuops {

// Merges `count` states that lie `step` apart. Every lane gets the result.
template <class Reducer, class Group>
CUOPS_INLINE typename Reducer::State merge_partials(const Group& group, const char* states, u64 first, u64 step, u64 count) {
  using State = typename Reducer::State;
  // In batches, so that rounding errors grow with the root of the count at worst.
  constexpr u64 batch = 256 * Group::size;
  State total = Reducer::nothing();
  for (u64 start = group.lane(); start < count; start += batch) {
    State part = Reducer::nothing();
    const u64 end = lesser(start + batch, count);
    for (u64 at = start; at < end; at += Group::size) part = Reducer::merge(part, read<State>(states, first + at * step));
    total = Reducer::merge(total, part);
  }
  return group.reduce(total, Merging<Reducer>{});
}

// The last of the slots holds the states.
template <class Reducer, class Result, int Slots, int ResultSlot, int W, int BlockSize>
struct MergePartials {
  static constexpr int block_size = BlockSize;

  struct Args {
    Slot slots[Slots];
    double divisor;
    u64 results, splits, result_step, split_step;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Group<W, BlockSize> group{block};
    const u64 result = group.template number<u64>();
    const bool exists = result < args.results;
    const auto state = merge_partials<Reducer>(group, args.slots[Slots - 1].pointer, result * args.result_step,
                                               args.split_step, exists ? args.splits : 0);
    if (exists && group.lane() == 0) {
      write(args.slots[ResultSlot].pointer, result, cast<Result>(Reducer::finish(state, args.divisor)));
    }
  }
};

}  // namespace cuops
