// How a GPU thread moves several very short rows that lie one after another, as a line for each place in a row.
#pragma once

#include "core/group.cuh"
#include "core/operand.cuh"

namespace cuops {

// All of a thread's lines at once. Where they start is only known at run time, as a last line may start early.
template <class Op, class T, int N>
CUOPS_INLINE void load_interleaved(Line<T, N> (&lines)[Op::period], const char* first) {
  Line<T, N * Op::period> all;
  constexpr int word = least<sizeof(all) & (0 - sizeof(all)), widest_word>;
  if (reinterpret_cast<u64>(first) % word == 0) load_into<Aligned<word>>(all, first);
  else load_into<typename Op::ElementAlignment>(all, first);
  CUOPS_UNROLL
  for (int k = 0; k < N * Op::period; ++k) lines[k % Op::period].at[k / Op::period] = all.at[k];
}

// The rows of a warp's threads in shared memory, where they change hands word by word, so that an access to global
// memory fills whole sectors. Every thread of the warp must take part.
template <class Op, int BlockSize, int N>
struct Turntable {
  using T = typename Op::Stored;
  static constexpr int alignment = Op::template LineAlignment<2>::template word<0, sizeof(T) < 4 ? 4 : sizeof(T)>();
  static constexpr int in_word = sizeof(T) < alignment ? alignment / sizeof(T) : 1, words = N * Op::period / in_word;
  struct alignas(in_word * sizeof(T)) Word { T at[in_word]; };

  // An odd pitch keeps threads out of each other's banks.
  Word rows[BlockSize][words | 1];
  i64 starts[BlockSize];
  u8 skipped_words[BlockSize];

  static CUOPS_INLINE Turntable& shared() {
    CUOPS_SHARED Turntable table;
    return table;
  }

  CUOPS_INLINE T& element(Block<BlockSize> block, int u, int k) {
    return rows[block.rank()][(k * Op::period + u) / in_word].at[(k * Op::period + u) % in_word];
  }

  template <class Step>
  CUOPS_INLINE void each_word(Block<BlockSize> block, Step step) {
    CUOPS_UNROLL
    for (int turn = 0; turn < words; ++turn) {
      const u32 at = turn * warp_size + block.rank() % warp_size, owner = block.rank() / warp_size * warp_size + at / words;
      step(turn, owner, at % words, const_cast<char*>(global_memory_at(starts[owner])) + at % words * sizeof(Word));
    }
  }

  CUOPS_INLINE void load(Line<T, N> (&lines)[Op::period], const char* first, Block<BlockSize> block) {
    starts[block.rank()] = i64(first);
    sync_warp();
    Word loaded[words];
    each_word(block, [&](int turn, u32, u32, char* address) CUOPS_LAMBDA { load_into<Aligned<alignment>>(loaded[turn], address); });
    each_word(block, [&](int turn, u32 owner, u32 word, char*) CUOPS_LAMBDA { rows[owner][word] = loaded[turn]; });
    sync_warp();
    CUOPS_UNROLL
    for (int at = 0; at < N * Op::period; ++at) lines[at % Op::period].at[at / Op::period] = element(block, at % Op::period, at / Op::period);
  }

  // Takes line u, and after the last stores all but the thread's first `skipped` rows.
  CUOPS_INLINE void store(const Line<T, N>& line, int u, const char* first, int skipped, Block<BlockSize> block) {
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) element(block, u, k) = line.at[k];
    if (u + 1 < Op::period) return;
    starts[block.rank()] = i64(first);
    skipped_words[block.rank()] = skipped * Op::period / in_word;
    sync_warp();
    each_word(block, [&](int, u32 owner, u32 word, char* address) CUOPS_LAMBDA {
      if (word >= skipped_words[owner]) cuops::store<Aligned<alignment>>(address, rows[owner][word]);
    });
  }
};

}  // namespace cuops
