// Sums over segments of a list of entries. A thread owns one line of one sum, so nothing is atomic and every config
// gives the same bits.
//
// Long segments are shared out with no plan from the host. The list is cut into chunks, those into
// chunks of chunks, and so on; a launch for each level sums the part of a long segment that starts
// where a chunk does. The last launch, level 0, adds those sums to the entries before the first.
//
// Where segments are short, a thread takes Together of them, and loads their entries in batches across their ends.
//
// A Job has the Args, the operand Start, the slot `workspace`, a Sum, `add_entries` and `finish`. For Together, it has a
// Batch too, which loads entries and adds them one at a time.
#pragma once

#include "functors/arithmetic.cuh"
#include "kernels/for_each.cuh"

namespace cuops {

struct Segments {
  i64 start_stride;
  u64 entries, start_count, count, level, levels, threads;
  Divisor<u64> lines_in_row;
};

template <class Job, int ChunkBits, int BlockSize, int Unroll, int Together>
struct SegmentSums {
  static constexpr int block_size = BlockSize;
  using Args = typename Job::Args;
  using Start = typename Job::Start;
  using Sum = typename Job::Sum;
  static constexpr int N = sizeof(Sum) / sizeof(Sum::at[0]);

  // Past the last start comes the end of the list. Whatever the starts hold, this is within it.
  static CUOPS_INLINE u64 start_of(const Args& args, u64 segment) {
    const Segments& list = args.segments;
    if (segment >= list.start_count) return list.entries;
    return lesser<u64>(element_of<Start>(args.slots[Start::slot], list.start_stride, segment), list.entries);
  }

  static CUOPS_INLINE u64 chunks_before(u64 entry, u64 level) { return (entry + (u64(1) << level * ChunkBits) - 1) >> level * ChunkBits; }

  // The workspace holds a row of lines for each chunk, level by level.
  static CUOPS_INLINE char* partial(const Args& args, u64 level, u64 chunk, u64 line) {
    for (u64 below = 1; below < level; ++below) chunk += chunks_before(args.segments.entries, below);
    return args.slots[Job::workspace].pointer + (chunk * args.segments.lines_in_row.value + line) * sizeof(Sum);
  }

  // In ever smaller batches, so that the loads of a short rest overlap too.
  template <int Count>
  static CUOPS_INLINE void add_range(Sum& sum, const Args& args, u64 line, u64 at, u64 end) {
    for (; at + Count <= end; at += Count) Job::template add_entries<Count>(sum, args, line, at);
    if constexpr (Count > 1) add_range<Count / 2>(sum, args, line, at, end);
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Segments& list = args.segments;
    const u64 thread = u64(block.index) * BlockSize + block.rank();
    if (thread >= list.threads) return;
    const u64 task = list.lines_in_row.divide(thread), line = thread - task * list.lines_in_row.value;
    if constexpr (Together == 1) {
      sum_one(args, task, line);
    } else {
      const u64 first = task * Together, end = lesser(first + Together, list.count);
      const u64 start = start_of(args, first), entries = greater(start, start_of(args, end)) - start;
      if (entries <= u64(1) << ChunkBits) return sum_several(args, first, u32(end - first), start, u32(entries), line);
      CUOPS_KEEP_LOOP
      for (u64 segment = first; segment < end; ++segment) sum_one(args, segment, line);
    }
  }

  // `begun` and `ends` count from `start`, and keep within the entries whatever the starts hold.
  static CUOPS_INLINE void sum_several(const Args& args, u64 segment, u32 segments, u64 start, u32 entries, u64 line) {
    const auto end_of = [&](u32 begun) CUOPS_LAMBDA {
      return segments == 1 ? entries : u32(lesser<u64>(greater(start_of(args, segment + 1), start + begun) - start, entries));
    };
    u32 begun = 0, ends = end_of(0);
    Sum sum;
    fill(sum, Job::zero());
    for (u32 at = 0;; at += Unroll) {
      const typename Job::template Batch<Unroll> batch(args, line, start + at, entries - at);
      CUOPS_UNROLL
      for (int u = 0; u < Unroll; ++u) {
        CUOPS_KEEP_LOOP
        for (; at + u == ends; ends = end_of(begun = ends)) {
          Job::finish(sum, args, segment++, ends - begun, line);
          if (--segments == 0) return;
          fill(sum, Job::zero());
        }
        batch.add(u, sum);
      }
    }
  }

  static CUOPS_INLINE void sum_one(const Args& args, u64 task, u64 line) {
    const Segments& list = args.segments;
    u64 segment = task, at = task << list.level * ChunkBits;
    if (list.level > 0) {
      segment = partition_point(list.start_count, [&](u64 probe) CUOPS_LAMBDA { return start_of(args, probe + 1) <= at; });
    }
    const u64 start = start_of(args, segment), stop = greater(start, start_of(args, segment + 1));
    const bool is_long = list.levels > 0 && stop - start > u64(1) << ChunkBits;
    if (list.level > 0 && !is_long) return;
    if (list.level == 0) at = start;
    const u64 end = list.level == 0 ? stop : lesser(stop, (task + 1) << list.level * ChunkBits);
    const u64 top = !is_long ? 0 : list.level == 0 ? list.levels : list.level - 1;
    const auto end_of_level = [&](u64 level) CUOPS_LAMBDA {
      return level == top ? end : lesser(end, chunks_before(at, level + 1) << (level + 1) * ChunkBits);
    };

    Sum sum;
    fill(sum, Job::zero());
    add_range<Together == 1 ? Unroll : least<Unroll, 4>>(sum, args, line, at, end_of_level(0));
    at = end_of_level(0);
    for (u64 level = 1; level <= top; at = end_of_level(level++)) {
      const char* parts = partial(args, level, 0, line);
      for (u64 chunk = chunks_before(at, level); chunk < chunks_before(end_of_level(level), level); ++chunk) {
        Sum part;
        load_into<Aligned<sizeof(Sum)>>(part, parts + chunk * list.lines_in_row.value * sizeof(Sum));
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) sum.at[k] = Add{}(sum.at[k], part.at[k]);
      }
    }
    if (list.level > 0) store<Aligned<sizeof(Sum)>>(partial(args, list.level, task, line), sum);
    else Job::finish(sum, args, segment, stop - start, line);
  }
};

// The compiler would spill to fit one block more.
template <class Job, int ChunkBits, int BlockSize, int Unroll, int Together>
constexpr int resident_blocks<SegmentSums<Job, ChunkBits, BlockSize, Unroll, Together>> = Together > 1 || Unroll * sizeof(Job::Sum::at[0]) > 32;

}  // namespace cuops
