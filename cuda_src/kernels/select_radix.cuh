// The k best keys of each row, in no order, for any k: radix selection over the row in memory.
//
// A round counts one byte of the keys that still match, from the top, and the last round gathers. A block that has a whole
// row takes every round. Split rows take a launch for each, after one that clears the counts, and every block of a launch
// draws the conclusion from the round before. Once a row's selection is done, the counting that is left is skipped.
#pragma once

#include "kernels/select.cuh"

namespace cuops {

template <class From>
struct RadixSelect {
  static constexpr int block_size = From::block_size;
  using Args = typename From::Args;
  using Word = typename From::Index;
  static constexpr u32 rank_bytes = sizeof(typename From::Stored);

  // One for each split row, in the workspace. While a round adds to its counts, it reads the last and clears the next.
  struct Progress {
    Selection<Word> selections[2];
    Word counts[3][256];
    Word gathered;
  };

  // A value fills its half of the key from the top, and a position from the bottom.
  static CUOPS_INLINE u32 digit_in(const Args& args, u32 round) {
    return round <= rank_bytes ? 2 * sizeof(Word) - round : u32(args.rounds) - round;
  }

  template <class Visit>
  static CUOPS_INLINE void each_key(const typename From::Part& part, Visit visit) {
    const auto each_of = [&](const auto& tile) CUOPS_LAMBDA {
      CUOPS_UNROLL
      for (int u = 0; u < tile.size; ++u) {
        if (skips_line(u >= tile.count)) continue;
        Line<Word, sizeof(tile.lines[0]) / rank_bytes> ranks;
        CUOPS_EACH_ELEMENT
        for (int k = 0; k < tile.width; ++k) ranks.at[k] = tile.key(u, k).rank;
        CUOPS_UNROLL
        for (int k = 0; k < tile.width; ++k) visit(Key<Word>::of(ranks.at[k], tile.position(u, k)));
      }
    };
    part.each_tile(each_of);
    part.each_edge(each_of);
  }

  static CUOPS_INLINE void count(const typename From::Part& part, const Selection<Word>& selection, u32 digit, u32* counts) {
    for (u32 bin = part.block.rank(); bin < 256; bin += block_size) counts[bin] = 0;
    part.block.sync();
    const u32 shift = digit % sizeof(Word) * 8;
    if (digit >= sizeof(Word)) {
      each_key(part, [&](Key<Word> key) CUOPS_LAMBDA {
        if ((key.rank & selection.mask.rank) == selection.prefix.rank) shared_add(counts + (key.rank >> shift & 255), 1);
      });
    } else {
      each_key(part, [&](Key<Word> key) CUOPS_LAMBDA {
        if (selection.matches(key)) shared_add(counts + (key.tag >> shift & 255), 1);
      });
    }
    part.block.sync();
  }

  static CUOPS_INLINE void run(const Args& args, Block<block_size> block) {
    static_assert(sizeof(Progress) == 782 * sizeof(Word), "the host sizes the workspace by this");
    CUOPS_SHARED u32 counts[256];
    const auto task = args.tasks.of(Group<block_size>{block});
    const typename From::Part part(args, task, block);
    const u32 round = u32(args.round), rounds = u32(args.rounds);
    const bool is_whole = round == 1 && !args.tasks.is_split();
    Progress* progress = is_whole ? nullptr : reinterpret_cast<Progress*>(args.slots[From::workspace].pointer) + task.row;
    auto selection = Selection<Word>::of(Word(args.k));

    if (round == 0 || is_whole) From::exclude(args, task, block);
    if (round > 1) {
      selection = progress->selections[round % 2];
      if (selection.undecided) selection = selection.narrowed(block, digit_in(args, round - 1), progress->counts[(round - 1) % 3]);
    }
    if (!is_whole && task.split == 0) {
      for (u32 bin = block.rank(); bin < 256; bin += block_size) progress->counts[(round + 1) % 3][bin] = 0;
      if (block.rank() == 0) progress->selections[(round + 1) % 2] = selection;
      if (block.rank() == 0 && round == 0) progress->gathered = 0;
    }
    for (u32 this_round = round; this_round > 0 && this_round <= rounds && selection.undecided; ++this_round) {
      count(part, selection, digit_in(args, this_round), counts);
      if (!is_whole) {
        for (u32 bin = block.rank(); bin < 256; bin += block_size) {
          if (counts[bin]) atomic_add(progress->counts[round % 3] + bin, Word(counts[bin]));
        }
        return;
      }
      selection = selection.narrowed(block, digit_in(args, this_round), counts);
    }
    if (!is_whole && round <= rounds) return;

    if (block.rank() == 0) counts[0] = 0;
    block.sync();
    char* keys = args.slots[From::keys].pointer + task.row * args.k * sizeof(Key<Word>);
    each_key(part, [&](Key<Word> key) CUOPS_LAMBDA {
      if (selection.admits(key)) write(keys, is_whole ? shared_add(counts, 1) : atomic_add(&progress->gathered, Word(1)), key);
    });
  }
};

}  // namespace cuops
