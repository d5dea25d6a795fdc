// Sums a table's rows over segments of a list of ids: bags, a table's gradient, a sparse product.
// A thread owns one line of one sum, so nothing is atomic and every config gives the same bits.
//
// Long segments are shared out with no plan from the host. The list is cut into chunks, those into
// chunks of chunks, and so on; a launch for each level sums the part of a long segment that starts
// where a chunk does. The last launch, level 0, adds those sums to the entries before the first.
#pragma once

#include "kernels/for_each.cuh"

namespace cuops {

// How a sum becomes a result: as it is; over the segment's length; `scale * (sum + other[segment])`;
// or `out[other[segment]] += scale * sum`, for segments that are not empty.
enum class SumInto { Plain, Mean, Blend, Update };

template <class Table, class Id, class Start, class Weight, class Other, class Out, SumInto Into, int ChunkBits, int BlockSize,
          int LineWidth, int Unroll>
struct GatherSum {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  using Stored = typename Table::Stored;
  using T = Computed<Stored>;
  using Sum = Line<T, N>;
  // From 8 to 32, summing rows of a 100 MB table ran 1.4 times as fast on an EPYC.
  static constexpr int rows_ahead = 16;

  enum { table, ids, starts, weights, other, scale, out, workspace, slot_count };
  struct Args {
    Slot slots[slot_count];
    i64 row_stride, column_stride, id_stride, start_stride, weight_stride;
    u64 table_rows, columns, entries, start_count, level, levels, threads;
    Divisor<u64> lines_in_row;
  };

  // Past the last start comes the end of the list. Whatever the starts hold, this is within it.
  static CUOPS_INLINE u64 start_of(const Args& args, u64 segment) {
    if (segment >= args.start_count) return args.entries;
    return lesser<u64>(element_of<Start>(args.slots[starts], args.start_stride, segment), args.entries);
  }

  static CUOPS_INLINE u64 chunks_before(u64 entry, u64 level) { return (entry + (u64(1) << level * ChunkBits) - 1) >> level * ChunkBits; }

  // The workspace holds a row of lines for each chunk, level by level.
  static CUOPS_INLINE char* partial(const Args& args, u64 level, u64 chunk, u64 line) {
    for (u64 below = 1; below < level; ++below) chunk += chunks_before(args.entries, below);
    return args.slots[workspace].pointer + (chunk * args.lines_in_row.value + line) * sizeof(Sum);
  }

  template <int Count>
  static CUOPS_INLINE void add_entries(Sum& sum, const Args& args, const char* column, u64 first) {
    u64 id[Count];
    T weight[Count];
    Line<Stored, N> rows[Count];
    CUOPS_UNROLL
    for (int u = 0; u < Count; ++u) {
      id[u] = element_of<Id>(args.slots[ids], args.id_stride, first + u);
      if constexpr (Weight::access != Access::Absent) weight[u] = element_of<Weight>(args.slots[weights], args.weight_stride, first + u);
    }
    CUOPS_UNROLL
    for (int u = 0; u < Count; ++u) {
      if (id[u] < args.table_rows) load_from_row<Table>(rows[u], column + i64(id[u]) * args.row_stride, 0);
      if constexpr (looks_ahead) {
        const u64 later = element_of<Id>(args.slots[ids], args.id_stride, lesser(first + u + rows_ahead, args.entries - 1));
        prefetch<sizeof(rows[u])>(column + i64(lesser(later, args.table_rows)) * args.row_stride);
      }
    }
    CUOPS_UNROLL
    for (int u = 0; u < Count; ++u) {
      if (skips_line(id[u] >= args.table_rows)) continue;
      const auto& row = cast_line<T>(rows[u]);
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) {
        if constexpr (Weight::access == Access::Absent) sum.at[k] += row.at[k];
        else sum.at[k] = math::fma(weight[u], row.at[k], sum.at[k]);
      }
    }
  }

  // In ever smaller batches, so that the loads of a short rest overlap too.
  template <int Count>
  static CUOPS_INLINE void add_range(Sum& sum, const Args& args, const char* column, u64 at, u64 end) {
    for (; at + Count <= end; at += Count) add_entries<Count>(sum, args, column, at);
    if constexpr (Count > 1) add_range<Count / 2>(sum, args, column, at, end);
  }

  static CUOPS_INLINE void finish(Sum& sum, const Args& args, u64 segment, u64 length, u64 column) {
    const u64 row_bytes = args.columns * sizeof(typename Out::Stored);
    const T factor = bit_cast<T>(args.slots[scale].value);
    char* row = args.slots[out].pointer + segment * row_bytes;
    Line<typename Out::Stored, N> more;
    if constexpr (Into == SumInto::Blend) load_from_row<Other>(more, args.slots[other].pointer + segment * row_bytes, column);
    if constexpr (Into == SumInto::Update) {
      if constexpr (looks_ahead) {
        const u64 later = read<typename Other::Stored>(args.slots[other].pointer, lesser(segment + rows_ahead, args.start_count - 1));
        prefetch<sizeof(more)>(args.slots[out].pointer + later * row_bytes + column * sizeof(typename Out::Stored));
      }
      if (length == 0) return;
      row = args.slots[out].pointer + read<typename Other::Stored>(args.slots[other].pointer, segment) * row_bytes;
      load_from_row<Out>(more, row, column);
    }
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) {
      if constexpr (Into == SumInto::Mean) sum.at[k] /= T(greater<u64>(length, 1));
      if constexpr (Into == SumInto::Blend) sum.at[k] = factor * (sum.at[k] + cast<T>(more.at[k]));
      if constexpr (Into == SumInto::Update) sum.at[k] = math::fma(factor, sum.at[k], cast<T>(more.at[k]));
    }
    store_in_row<Out>(row, column, sum);
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const u64 thread = u64(block.index) * BlockSize + block.rank();
    if (thread >= args.threads) return;
    const u64 task = args.lines_in_row.divide(thread), line = thread - task * args.lines_in_row.value;
    // A last line that would be cut short starts early, and repeats some columns.
    const u64 column = lesser<u64>(line * N, args.columns - N);

    u64 segment = task, at = task << args.level * ChunkBits;
    if (args.level > 0) {
      segment = partition_point(args.start_count, [&](u64 probe) CUOPS_LAMBDA { return start_of(args, probe + 1) <= at; });
    }
    const u64 start = start_of(args, segment), stop = greater(start, start_of(args, segment + 1));
    const bool is_long = args.levels > 0 && stop - start > u64(1) << ChunkBits;
    if (args.level > 0 && !is_long) return;
    if (args.level == 0) at = start;
    const u64 end = args.level == 0 ? stop : lesser(stop, (task + 1) << args.level * ChunkBits);
    const u64 top = !is_long ? 0 : args.level == 0 ? args.levels : args.level - 1;
    const auto end_of_level = [&](u64 level) CUOPS_LAMBDA {
      return level == top ? end : lesser(end, chunks_before(at, level + 1) << (level + 1) * ChunkBits);
    };

    Sum sum;
    fill(sum, T(0));
    add_range<Unroll>(sum, args, args.slots[table].pointer + i64(column) * args.column_stride, at, end_of_level(0));
    at = end_of_level(0);
    for (u64 level = 1; level <= top; at = end_of_level(level++)) {
      const char* parts = partial(args, level, 0, line);
      for (u64 chunk = chunks_before(at, level); chunk < chunks_before(end_of_level(level), level); ++chunk) {
        Sum part;
        load_into<Aligned<sizeof(Sum)>>(part, parts + chunk * args.lines_in_row.value * sizeof(Sum));
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) sum.at[k] += part.at[k];
      }
    }
    if (args.level > 0) store<Aligned<sizeof(Sum)>>(partial(args, args.level, task, line), sum);
    else finish(sum, args, segment, stop - start, column);
  }
};

}  // namespace cuops
