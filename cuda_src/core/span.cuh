// How a block moves elements that lie together in memory, but that its threads want in another order, as with short rows
// that are not aligned. They pass through shared memory, so that global memory sees only whole, aligned words.
#pragma once

#include "core/group.cuh"
#include "core/operand.cuh"

namespace cuops {

// An operand that moves in this way, at most `Bytes` at a time. An input may have gaps, which are read too.
// `Pitch` is its stride along a row, so that a thread's elements lie at constant offsets.
template <class Op, int Bytes, bool IsOutput, int Pitch = 0>
struct Spanned : Op {
  static constexpr int pitch = Pitch;
};

template <class Op> constexpr bool is_spanned = false;
template <class Op, int Bytes, bool IsOutput, int Pitch> constexpr bool is_spanned<Spanned<Op, Bytes, IsOutput, Pitch>> = true;

// The bytes from `first` up to `end`. Other operands have nothing to move.
template <class Op, int BlockSize>
struct Span {
  CUOPS_INLINE Span(char*, char*) {}
  CUOPS_INLINE void load(Block<BlockSize>) {}
  CUOPS_INLINE void offer(Block<BlockSize>) {}
  CUOPS_INLINE void store(Block<BlockSize>) {}
};

template <class Op, int Bytes, bool IsOutput, int Pitch, int BlockSize>
struct Span<Spanned<Op, Bytes, IsOutput, Pitch>, BlockSize> {
  using T = typename Op::Stored;
  using Word = Line<u32, widest_word / 4>;
  static constexpr int words_each = (Bytes + BlockSize * widest_word - 1) / (BlockSize * widest_word);

  char* first;
  u32 size, head, words;
  Word held[words_each];
  T held_edge;

  CUOPS_INLINE Span(char* first, char* end) : first(first), size(u32(end - first)) {
    head = lesser((0u - u32(reinterpret_cast<u64>(first))) % widest_word, size);
    words = (size - head) / widest_word;
  }

  // The copy of `first`. It is as far from alignment, so what is known of an operand's lines holds for it too.
  static CUOPS_INLINE char* copy_of(const char* first) {
    alignas(widest_word) CUOPS_SHARED char copy[Bytes + widest_word];
    return copy + u32(reinterpret_cast<u64>(first)) % widest_word;
  }

  // It is apart from `offer`, so that all operands are in flight together.
  CUOPS_INLINE void load(Block<BlockSize> block) {
    if constexpr (!IsOutput) each(block, [&](auto& piece, i32 at, auto alignment) CUOPS_LAMBDA { load_into<decltype(alignment)>(piece, first + at); });
  }

  CUOPS_INLINE void offer(Block<BlockSize> block) {
    if constexpr (!IsOutput) each(block, [&](auto& piece, i32 at, auto alignment) CUOPS_LAMBDA { cuops::store<decltype(alignment)>(copy_of(first) + at, piece); });
  }

  CUOPS_INLINE void store(Block<BlockSize> block) {
    if constexpr (IsOutput) {
      each(block, [&](auto& piece, i32 at, auto alignment) CUOPS_LAMBDA {
        load_into<decltype(alignment)>(piece, copy_of(first) + at);
        cuops::store<decltype(alignment)>(first + at, piece);
      });
    }
  }

 private:
  // The thread's words, and one of the elements before or after all words.
  template <class Move>
  CUOPS_INLINE void each(Block<BlockSize> block, Move move) {
    CUOPS_UNROLL
    for (int u = 0; u < words_each; ++u) {
      if (i32(words - block.rank()) > u * BlockSize) move(held[u], i32(head + block.rank() * widest_word) + u * BlockSize * widest_word, Aligned<widest_word>{});
    }
    const u32 edge = block.rank() * sizeof(T), at = edge < head ? edge : edge + words * widest_word;
    if (at < size) move(held_edge, at, Aligned<sizeof(T)>{});
  }
};

}  // namespace cuops
