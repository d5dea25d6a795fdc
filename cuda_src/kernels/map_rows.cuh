// The map family on a CPU. A block walks along one row, or a piece of one, so it works out each operand's address once,
// and no line crosses the end of a row.
//
// A row is at least a line long. A last line that would be cut short starts early, and stores only the elements that the
// line before it has not. So the functor is compiled once, and no element is computed outside SIMD.
#pragma once

#include "core/indexing.cuh"
#include "kernels/map.cuh"

namespace cuops {

// One line, which is its own cursor.
template <class Args, class Index, int N>
struct RowShare {
  const Args& args;
  Index row;
  i64 column;
  int skipped;

  CUOPS_INLINE const RowShare& line(int) const { return *this; }
  template <class Op> CUOPS_INLINE Lines<Op, N, 1> fetch() const { return load_lines<Op, N, 1>(*this); }
  template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}

  CUOPS_INLINE bool inside() const { return true; }
  CUOPS_INLINE bool holds(int) const { return true; }
  CUOPS_INLINE bool within_row() const { return true; }
  template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[Op::slot]; }

  template <class Op>
  CUOPS_INLINE i64 stride() const {
    constexpr i64 size = sizeof(typename Op::Stored);
    if constexpr (Op::access == Access::Forward) return size;
    else if constexpr (Op::access == Access::Backward) return -size;
    else if constexpr (Op::access == Access::Repeated) return 0;
    else return as_offset(args.strides[Op::slot]);
  }

  template <class Op>
  CUOPS_INLINE char* address(int k) const {
    return slot<Op>().pointer + as_offset(args.rows.offset(Op::slot, row)) + (column + k) * stride<Op>();
  }
};

template <class Share, bool IsTrimmed>
struct RowStore : Share {
  CUOPS_INLINE bool holds(int k) const { return !IsTrimmed || k >= Share::skipped; }
  CUOPS_INLINE bool within_row() const { return !IsTrimmed; }
};

template <class Op, class Mask, class Args, class Index, class T, int N>
CUOPS_INLINE void store_line(const RowShare<Args, Index, N>& share, const Line<T, N>& line, const Line<boolean, N>& mask) {
  using Share = RowShare<Args, Index, N>;
  if constexpr (Op::access == Access::Forward && Mask::access == Access::Absent) {
    if (!skips_line(share.skipped)) return store_line<Op, Mask>(RowStore<Share, false>{share}, line, mask);
  }
  store_line<Op, Mask>(RowStore<Share, true>{share}, line, mask);
}

// If the rows cut across some operand's memory, blocks take the same short piece of every row, ByPiece, and so find the
// rest of its cache lines still there.
template <class Operation, class Index, int Rank, bool ByPiece, int PieceLength, int BlockSize, int LineWidth, int Unroll>
struct RowMap {
  static constexpr int block_size = BlockSize;

  struct Args {
    Slot slots[Operation::operands];
    Index length;
    Divisor<Index> inner;  // the pieces of a row, or ByPiece the rows
    Index strides[Operation::operands];
    Indexer<Index, Rank == 1 ? 1 : Rank - 1, Operation::operands> rows;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index slow = Rank == 1 ? 0 : args.inner.divide(Index(block.index)), fast = Index(block.index) - slow * args.inner.value;
    const Index row = ByPiece ? fast : slow;
    const i64 first = i64(ByPiece ? slow : fast) * PieceLength;
    const i64 end = first + PieceLength < args.length ? first + PieceLength : args.length;
    int skipped = 0;
    for (i64 column = first;; column += LineWidth) {
      if (skips_line(__builtin_expect(column > end - LineWidth, false))) {
        if (column == end) return;
        if constexpr (LineWidth > 1) skipped = int(column + LineWidth - end), column -= skipped;
      }
      Operation::template run<LineWidth, 1>(RowShare<Args, Index, LineWidth>{args, row, column, skipped});
    }
  }
};

}  // namespace cuops
