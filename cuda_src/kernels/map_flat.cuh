// The contiguous (Rank 1) and strided paths of the map family.
//
// Elements are numbered in the output's memory order and cut into lines, whatever the rows. The
// body is full blocks that check no bound. Further blocks take one element a thread: the head that
// brings the output to alignment, and the tail.
#pragma once

#include "core/indexing.cuh"
#include "kernels/map.cuh"

namespace cuops {

// A smaller array is likely to be in a CPU core's cache, where prefetching only takes time.
constexpr int least_streamed_bytes = 1 << 20;

// Whether lines run over the end of a row. One that does is indexed element by element.
enum class Crossing { Never, Sometimes, Always };

template <class Operation, class Index, int Rank, Crossing Crosses, int BlockSize, int LineWidth, int Unroll>
struct FlatMap {
  static constexpr int block_size = BlockSize;

  struct Args {
    Slot slots[Operation::operands];
    Index count, head, body_blocks;
    Indexer<Index, Rank, Operation::operands> indexer;
  };

  template <int N>
  struct Cursor {
    const Args& args;
    // Kept apart so that a dense operand's lines share one address register.
    Index first;
    int further;

    CUOPS_INLINE bool inside() const { return true; }
    CUOPS_INLINE bool holds(int) const { return true; }
    template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[Op::slot]; }
    template <class Op> CUOPS_INLINE i64 stride() const { return as_offset(args.indexer.steps[Op::slot][0]); }

    template <class Op>
    CUOPS_INLINE char* address(int k) const {
      constexpr u64 size = sizeof(typename Op::Stored);
      if constexpr (Op::access == Access::Dense) return slot<Op>().pointer + first * size + (further + k) * size;
      else return slot<Op>().pointer + as_offset(args.indexer.offset(Op::slot, first + further + k));
    }

    CUOPS_INLINE bool within_row() const {
      if constexpr (Crosses != Crossing::Sometimes) return Crosses == Crossing::Never;
      else return args.indexer.template coordinate<0>(first + further) + N <= args.indexer.extents[0].value;
    }
  };

  // A thread's lines lie a block's width apart, so neighbouring threads touch neighbouring memory.
  template <int N, int Count>
  struct Share {
    const Args& args;
    Index first;

    CUOPS_INLINE Cursor<N> line(int u) const { return {args, first, u * BlockSize * N}; }
    template <class Op>
    CUOPS_INLINE Lines<Op, N, Count> fetch() const {
      if constexpr (looks_ahead && Op::access == Access::Dense) {
        constexpr int size = sizeof(typename Op::Stored);
        if (skips_line(args.count > least_streamed_bytes / size)) prefetch_stream<N * Count * size>(line(0).template address<Op>(0));
      }
      return load_lines<Op, N, Count>(*this);
    }

    template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    constexpr Index block_elements = BlockSize * LineWidth * Unroll;
    const Index number = Index(block.index);
    if (number < args.body_blocks) {
      const Index first = args.head + number * block_elements + block.rank() * LineWidth;
      Operation::template run<LineWidth, Unroll>(Share<LineWidth, Unroll>{args, first});
    } else {
      Index element = (number - args.body_blocks) * BlockSize + block.rank();
      if (element >= args.head) element += args.body_blocks * block_elements;
      if (element < args.count) Operation::template run<1, 1>(Share<1, 1>{args, element});
    }
  }
};

}  // namespace cuops
