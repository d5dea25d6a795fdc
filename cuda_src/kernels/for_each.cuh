// Small jobs with one thread an item. A Job has a number of slots and of constants, and `run`.
#pragma once

#include "core/row.cuh"

namespace cuops {

template <class Job, int BlockSize, int Unroll>
struct ForEach {
  static constexpr int block_size = BlockSize;

  struct Args {
    Slot slots[Job::slot_count];
    u64 count;
    typename Job::Constants job;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const u64 first = u64(block.index) * (BlockSize * Unroll), end = lesser<u64>(first + BlockSize * Unroll, args.count);
    for (u64 item = first + block.rank(); item < end; item += BlockSize) Job::run(args.slots, args.job, item);
  }
};

// The first of `count` places for which `is_before` is false. It must be true only for the earliest ones.
template <class IsBefore>
CUOPS_INLINE u64 partition_point(u64 count, IsBefore is_before) {
  u64 low = 0;
  for (u64 high = count; low < high;) {
    const u64 probe = (low + high) / 2;
    if (is_before(probe)) low = probe + 1;
    else high = probe;
  }
  return low;
}

}  // namespace cuops
