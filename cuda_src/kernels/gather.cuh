// Copies a table's rows by id. Lines are numbered whatever the rows, so that no thread idles.
// An id outside the table gives zeros. If rows are Ragged, which only a CPU's are, their last line starts early.
#pragma once

#include "core/row.cuh"

namespace cuops {

template <class Id, class TableAlignment, class Index, bool Ragged, int BlockSize, int LineBytes, int Unroll>
struct GatherRows {
  static constexpr int block_size = BlockSize;
  using Piece = Either<LineBytes % 4 == 0, u32, Either<LineBytes == 2, u16, u8>>;
  using Bytes = Line<Piece, LineBytes / sizeof(Piece)>;

  enum { table, ids, out, slot_count };
  struct Args {
    Slot slots[slot_count];
    i64 row_stride, line_stride, id_stride;
    // The second is added to a negative id.
    u64 table_rows, wrap, row_bytes;
    Divisor<Index> lines_in_row;
    Index lines;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index first = Index(block.index) * (BlockSize * Unroll) + block.rank();
    // Past the end, a thread reads the last line again: that costs less than a branch for each.
    const auto line_at = [&](int u) CUOPS_LAMBDA { return lesser<Index>(first + u * BlockSize, args.lines - 1); };
    const auto row_at = [&](int u) CUOPS_LAMBDA { return args.lines_in_row.divide(line_at(u)); };
    const auto column_at = [&](int u) CUOPS_LAMBDA {
      const i64 offset = i64(line_at(u) - row_at(u) * args.lines_in_row.value) * args.line_stride;
      return Ragged ? lesser<i64>(offset, args.row_bytes - LineBytes) : offset;
    };
    u64 id[Unroll];
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const i64 given = element_of<Id>(args.slots[ids], args.id_stride, row_at(u));
      id[u] = given + (given < 0 ? args.wrap : 0);
    }
    Bytes held[Unroll];
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      if (!skips_line(id[u] >= args.table_rows)) {
        load_into<TableAlignment>(held[u], args.slots[table].pointer + i64(id[u]) * args.row_stride + column_at(u));
      } else {
        fill(held[u], Piece(0));
      }
    }
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const u64 offset = Ragged ? row_at(u) * args.row_bytes + column_at(u) : (u64(first) + u * BlockSize) * LineBytes;
      if (first + u * BlockSize < args.lines) store<Aligned<LineBytes>>(args.slots[out].pointer + offset, held[u]);
    }
  }
};

}  // namespace cuops
