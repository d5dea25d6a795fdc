// The k best keys of each row, in no order, for any k: radix selection over the row in memory.
//
// The host launches Begin, then Count and Narrow for each byte that keys can differ in, then Gather.
// Once a row's selection is done, its blocks return at once from the rounds that are left.
#pragma once

#include "kernels/select.cuh"

namespace cuops {

template <class From>
struct RadixSelect {
  static constexpr int block_size = From::block_size;
  using Args = typename From::Args;
  using Word = typename From::Index;
  enum Stage { Begin, Count, Narrow, Gather };

  // One for each row, in the workspace.
  struct Progress {
    Selection<Word> selection;
    Word counts[256];
    Word gathered;
  };

  template <class Visit>
  static CUOPS_INLINE void each_key(const Args& args, const typename From::Task& task, Block<block_size> block, Visit visit) {
    From::each_tile(args, task, block, [&](const auto& tile) CUOPS_LAMBDA {
      CUOPS_UNROLL
      for (int u = 0; u < tile.size; ++u) {
        if (skips_line(u >= tile.count)) continue;
        CUOPS_UNROLL
        for (int k = 0; k < tile.width; ++k) visit(tile.key(u, k));
      }
    });
  }

  static CUOPS_INLINE void run(const Args& args, Block<block_size> block) {
    static_assert(sizeof(Progress) == 264 * sizeof(Word), "the host sizes the workspace by this");
    CUOPS_SHARED u32 counts[256];
    const auto task = args.tasks.of(Group<block_size>{block});
    Progress& progress = reinterpret_cast<Progress*>(args.slots[From::workspace].pointer)[task.row];
    Selection<Word> selection = args.stage == Begin ? Selection<Word>::of(Word(args.k)) : progress.selection;

    if (args.stage == Gather) {
      each_key(args, task, block, [&](Key<Word> key) CUOPS_LAMBDA {
        if (selection.admits(key)) write(args.slots[From::keys].pointer, task.row * args.k + atomic_add(&progress.gathered, Word(1)), key);
      });
    } else if (!selection.undecided) {
      return;
    } else if (args.stage == Count) {
      for (u32 bin = block.rank(); bin < 256; bin += block_size) counts[bin] = 0;
      block.sync();
      each_key(args, task, block, [&](Key<Word> key) CUOPS_LAMBDA {
        if (selection.matches(key)) shared_add(counts + key.byte(u32(args.digit)), 1);
      });
      block.sync();
      for (u32 bin = block.rank(); bin < 256; bin += block_size) {
        if (counts[bin]) atomic_add(progress.counts + bin, Word(counts[bin]));
      }
    } else {
      if (args.stage == Begin) From::exclude(args, task, block);
      else selection = selection.narrowed(block, u32(args.digit), progress.counts);
      for (u32 bin = block.rank(); bin < 256; bin += block_size) progress.counts[bin] = 0;
      if (block.rank() == 0) {
        progress.selection = selection;
        progress.gathered = 0;
      }
    }
  }
};

}  // namespace cuops
