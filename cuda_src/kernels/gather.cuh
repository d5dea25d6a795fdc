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
    const auto column_at = [&](int u) CUOPS_LAMBDA { return i64(line_at(u) - row_at(u) * args.lines_in_row.value) * args.line_stride; };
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
      const u64 offset = (u64(first) + u * BlockSize) * LineBytes;
      if (first + u * BlockSize < args.lines) store<Aligned<LineBytes>>(args.slots[out].pointer + offset, held[u]);
    }
  }
};

// The same for a CPU, whose block copies Count rows one after another. The arguments count rows in place of lines. A last
// line that would be cut short starts early.
template <class Id, class TableAlignment, class Index, int Count, int LineBytes>
struct GatherRowByRow {
  static constexpr int block_size = 1, rows_ahead = 16;
  using Rows = GatherRows<Id, TableAlignment, Index, 1, LineBytes, 1>;
  using Args = typename Rows::Args;

  static CUOPS_INLINE void run(const Args& given, Block<1> block) {
    // A copy, which the stores cannot be taken to change.
    const Args args = given;
    const u64 last = args.row_bytes - LineBytes;
    const i64 last_in_table = LineBytes == args.line_stride ? last : last / LineBytes * args.line_stride;
    const char* table = args.slots[Rows::table].pointer;
    // Asking ahead for a narrow row that is in the core's own cache costs more than copying it.
    const bool is_far = LineBytes > 32 || args.table_rows * args.row_bytes > (1 << 20);
    for (u64 row = block.index * Count; row < lesser<u64>(args.lines, (block.index + 1) * Count); ++row) {
      const u64 id = Rows::id_of(args, row);
      if (is_far) {
        const u64 later = Rows::id_of(args, lesser<u64>(row + rows_ahead, args.lines - 1));
        prefetch<LineBytes>(table + i64(lesser(later, args.table_rows)) * args.row_stride);
      }
      char* to = args.slots[Rows::out].pointer + row * args.row_bytes;
      if (skips_line(id >= args.table_rows)) {
        for (u64 at = 0; at < args.row_bytes; ++at) to[at] = 0;
        continue;
      }
      const char* from = table + i64(id) * args.row_stride;
      const auto copy = [&](u64 offset, i64 in_table) CUOPS_LAMBDA {
        typename Rows::Bytes line;
        load_into<TableAlignment>(line, from + in_table);
        store<Aligned<LineBytes>>(to + offset, line);
      };
      CUOPS_KEEP_LOOP
      for (u64 line = 0; skips_line(line * LineBytes < last); ++line) copy(line * LineBytes, i64(line) * args.line_stride);
      copy(last, last_in_table);
    }
  }
};

// The same for a GPU, where rows can be cut only into lines of a byte or two. A line of the result is put together from
// the elements of up to two rows, and so needs only two ids. The arguments count elements in place of lines.
template <class Id, class TableAlignment, class Index, class Element, int BlockSize, int LineBytes, int Unroll>
struct GatherAcrossRows {
  static constexpr int block_size = BlockSize, width = LineBytes / sizeof(Element);
  using Rows = GatherRows<Id, TableAlignment, Index, BlockSize, LineBytes, Unroll>;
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
