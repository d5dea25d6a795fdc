// Copies a table's rows by id. Lines are numbered whatever the rows, so that no thread idles.
// An id outside the table gives zeros.
#pragma once

#include "core/row.cuh"

namespace cuops {

template <class Id, class TableAlignment, class Index, int BlockSize, int LineBytes, int Unroll>
struct GatherRows {
  static constexpr int block_size = BlockSize;
  using Piece = Either<LineBytes % 4 == 0, u32, Either<LineBytes == 2, u16, u8>>;
  using Bytes = Line<Piece, LineBytes / sizeof(Piece)>;

  enum { table, ids, out, slot_count };
  struct Args {
    Slot slots[slot_count];
    i64 row_stride, line_stride, id_stride;
    // The second is added to a negative id.
    u64 table_rows, wrap;
    Divisor<Index> lines_in_row;
    Index lines;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index first = Index(block.index) * (BlockSize * Unroll) + block.rank();
    // Past the end, a thread reads the last line again: that costs less than a branch for each.
    const auto line_at = [&](int u) CUOPS_LAMBDA { return lesser<Index>(first + u * BlockSize, args.lines - 1); };
    u64 id[Unroll];
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const i64 given = element_of<Id>(args.slots[ids], args.id_stride, args.lines_in_row.divide(line_at(u)));
      id[u] = given + (given < 0 ? args.wrap : 0);
    }
    Bytes held[Unroll];
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const Index column = line_at(u) - args.lines_in_row.divide(line_at(u)) * args.lines_in_row.value;
      if (!skips_line(id[u] >= args.table_rows)) {
        load_into<TableAlignment>(held[u], args.slots[table].pointer + i64(id[u]) * args.row_stride + i64(column) * args.line_stride);
      } else {
        fill(held[u], Piece(0));
      }
    }
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      if (first + u * BlockSize < args.lines) store<Aligned<LineBytes>>(args.slots[out].pointer + (u64(first) + u * BlockSize) * LineBytes, held[u]);
    }
  }
};

}  // namespace cuops
