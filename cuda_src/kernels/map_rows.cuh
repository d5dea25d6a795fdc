// The strided path of the map family on a CPU. A block walks along one row, or a piece of one, so it works out each
// operand's address once, and no line crosses the end of a row.
#pragma once

#include "core/indexing.cuh"
#include "kernels/map.cuh"

namespace cuops {

template <class Operation, class Index, int Rank, int TailWidth, int BlockSize, int LineWidth, int Unroll>
struct RowMap {
  static constexpr int block_size = BlockSize;

  struct Args {
    Slot slots[Operation::operands];
    Index piece_length;
    Divisor<Index> pieces;  // of a row
    Indexer<Index, Rank, Operation::operands> indexer;
  };

  // It is its own cursor.
  template <int N>
  struct Share {
    const Args& args;
    Index row_start;
    i64 column;

    CUOPS_INLINE const Share& line(int) const { return *this; }
    template <class Op> CUOPS_INLINE Lines<Op, N, 1> fetch() const { return load_lines<Op, N, 1>(*this); }
    template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}

    CUOPS_INLINE bool inside() const { return true; }
    CUOPS_INLINE bool holds(int) const { return true; }
    CUOPS_INLINE bool within_row() const { return true; }
    template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[Op::slot]; }

    template <class Op>
    CUOPS_INLINE i64 stride() const {
      constexpr i64 size = sizeof(typename Op::Stored);
      if constexpr (Op::access == Access::Dense || Op::access == Access::Forward) return size;
      else if constexpr (Op::access == Access::Backward) return -size;
      else if constexpr (Op::access == Access::Repeated) return 0;
      else return as_offset(args.indexer.steps[Op::slot][0]);
    }

    template <class Op>
    CUOPS_INLINE char* address(int k) const {
      return slot<Op>().pointer + as_offset(args.indexer.offset(Op::slot, row_start)) + (column + k) * stride<Op>();
    }
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index length = args.indexer.extents[0].value, row = args.pieces.divide(Index(block.index));
    i64 column = (Index(block.index) - row * args.pieces.value) * args.piece_length;
    const i64 end = column + args.piece_length < length ? column + args.piece_length : length;
    walk<LineWidth>(args, row * length, column, end);
    if constexpr (1 < TailWidth && TailWidth < LineWidth) walk<TailWidth>(args, row * length, column, end);
    if constexpr (1 < LineWidth) walk<1>(args, row * length, column, end);
  }

  template <int N>
  static CUOPS_INLINE void walk(const Args& args, Index row_start, i64& column, i64 end) {
    CUOPS_KEEP_LOOP
    for (; skips_line(column + N <= end); column += N) {
      Operation::template run<N, 1>(Share<N>{args, row_start, column});
    }
  }
};

}  // namespace cuops
