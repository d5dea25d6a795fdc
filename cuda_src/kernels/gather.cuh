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

  static CUOPS_INLINE u64 id_of(const Args& args, Index row) {
    const i64 given = element_of<Id>(args.slots[ids], args.id_stride, row);
    return given + (given < 0 ? args.wrap : 0);
  }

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
    for (int u = 0; u < Unroll; ++u) id[u] = id_of(args, row_at(u));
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

// The same for a GPU, where rows can be cut only into lines of a byte or two. A line of the result is put together from
// the elements of up to two rows, and so needs only two ids. The arguments count elements in place of lines.
template <class Id, class TableAlignment, class Index, class Element, int BlockSize, int LineBytes, int Unroll>
struct GatherAcrossRows {
  static constexpr int block_size = BlockSize, width = LineBytes / sizeof(Element);
  using Rows = GatherRows<Id, TableAlignment, Index, false, BlockSize, LineBytes, Unroll>;
  using Args = typename Rows::Args;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index first = (Index(block.index) * (BlockSize * Unroll) + block.rank()) * width, last = args.lines - 1;
    Line<Element, width> held[Unroll];
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const Index start = lesser<Index>(first + u * BlockSize * width, last), row = args.lines_in_row.divide(start);
      const Index column = start - row * args.lines_in_row.value, left = args.lines_in_row.value - column;
      const bool goes_on = left < width && start + left <= last;
      const u64 id = Rows::id_of(args, row), next = goes_on ? Rows::id_of(args, row + 1) : args.table_rows;
      const u64 from = id * args.row_stride + column * sizeof(Element), then = next * args.row_stride - left * sizeof(Element);
      const char* table = args.slots[Rows::table].pointer;
      CUOPS_UNROLL
      for (int k = 0; k < width; ++k) {
        held[u].at[k] = 0;
        if (k < left && id < args.table_rows) held[u].at[k] = load<Element, TableAlignment>(table + i64(from + k * sizeof(Element)));
        if (k >= left && next < args.table_rows) held[u].at[k] = load<Element, TableAlignment>(table + i64(then + k * sizeof(Element)));
      }
    }
    CUOPS_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const Index start = first + u * BlockSize * width;
      char* to = args.slots[Rows::out].pointer + u64(start) * sizeof(Element);
      if (start + width <= args.lines) {
        store<Aligned<LineBytes>>(to, held[u]);
      } else {
        CUOPS_UNROLL
        for (int k = 0; k < width; ++k) {
          if (start + k < args.lines) write(to, k, held[u].at[k]);
        }
      }
    }
  }
};

}  // namespace cuops
