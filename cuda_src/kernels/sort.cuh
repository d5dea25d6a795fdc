// A merge sort of each row of keys, best first. Unlike a library's, it can be captured in a graph.
//
// The first launch sorts runs in shared memory. In each later one, a thread finds by bisection where
// its line of the merged pair of runs begins, and merges just that line.
#pragma once

#include "core/indexing.cuh"
#include "core/network.cuh"
#include "core/operand.cuh"

namespace cuops {

template <class Word, int BlockSize, int LineWidth>
struct SortKeys {
  static constexpr int block_size = BlockSize;
  static constexpr u32 block_keys = BlockSize * LineWidth;
  using K = Key<Word>;

  struct Args {
    // The input, the output and the workspace. Launches go from one to another.
    Slot slots[3];
    u64 from, to, length, sorted_run;
    Divisor<u64> blocks_in_row;
  };

  static CUOPS_INLINE void merge_line(const K* from, K* to, u64 length, u64 run, u64 first) {
    const u64 start = first & ~(2 * run - 1), middle = lesser(start + run, length), end = lesser(start + 2 * run, length);
    // Of the keys before `first`, those before `left` come from the left run.
    u64 left = first - lesser(first - start, end - middle), most = lesser(first, middle);
    while (left < most) {
      const u64 probe = (left + most) / 2;
      if (from[middle + (first - probe) - 1] < from[probe]) left = probe + 1;
      else most = probe;
    }
    u64 right = middle + (first - left);
    for (u64 at = first; at < lesser<u64>(first + LineWidth, end); ++at) {
      const bool takes_left = right == end || (left < middle && from[right] < from[left]);
      to[at] = from[takes_left ? left : right];
      left += takes_left;
      right += !takes_left;
    }
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED K keys[block_keys];
    const u64 row = args.blocks_in_row.divide(block.index), first = (block.index - row * args.blocks_in_row.value) * block_keys;
    const K* from = reinterpret_cast<const K*>(args.slots[args.from].pointer) + row * args.length;
    K* to = reinterpret_cast<K*>(args.slots[args.to].pointer) + row * args.length;
    if (args.sorted_run == 1) {
      const u32 count = u32(lesser<u64>(block_keys, args.length - first));
      for (u32 at = block.rank(); at < count; at += BlockSize) keys[at] = from[first + at];
      sort_keys<block_keys>(block, keys, count);
      for (u32 at = block.rank(); at < count; at += BlockSize) to[first + at] = keys[at];
    } else if (const u64 own = first + block.rank() * LineWidth; own < args.length) {
      merge_line(from, to, args.length, args.sorted_run, own);
    }
  }
};

}  // namespace cuops
