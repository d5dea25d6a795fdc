// Sums a table's rows over segments of a list of ids: bags, a table's gradient, a sparse product.
#pragma once

#include "kernels/segments.cuh"

namespace cuops {

// How a sum becomes a result: as it is; over the segment's length; `scale * (sum + other[segment])`;
// or `out[other[segment]] += scale * sum`, for segments that are not empty.
enum class SumInto { Plain, Mean, Blend, Update };

template <class Table, class Id, class Starts, class Weight, class Other, class Out, SumInto Into, int N>
struct GatherSum {
  using Start = Starts;
  using Stored = typename Table::Stored;
  using T = Computed<Stored>;
  using Sum = Line<T, N>;
  // From 8 to 32, summing rows of a 100 MB table ran 1.4 times as fast on an EPYC.
  static constexpr int rows_ahead = 16;

  enum { table, ids, starts, weights, other, scale, out, workspace, slot_count };
  struct Args {
    Slot slots[slot_count];
    Segments segments;
    i64 row_stride, column_stride, id_stride, weight_stride;
    u64 table_rows, columns;
  };

  static CUOPS_INLINE T zero() { return 0; }

  // A last line that would be cut short starts early, and repeats some columns.
  static CUOPS_INLINE u64 column_of(const Args& args, u64 line) { return lesser<u64>(line * N, args.columns - N); }

  // The rows of up to Count entries. An id outside the table adds nothing.
  template <int Count>
  struct Batch {
    bool exists[Count];
    T weight[Count];
    Line<Stored, N> rows[Count];

    CUOPS_INLINE Batch(const Args& args, u64 line, u64 first, u32 count = Count) {
      const char* column = args.slots[table].pointer + i64(column_of(args, line)) * args.column_stride;
      Either<is_same<typename Id::Stored, u32>, u32, u64> id[Count];
      CUOPS_UNROLL
      for (int u = 0; u < Count; ++u) {
        id[u] = u < count ? element_of<Id>(args.slots[ids], args.id_stride, first + u) : 0;
        if constexpr (Weight::access != Access::Absent) {
          if (u < count) weight[u] = element_of<Weight>(args.slots[weights], args.weight_stride, first + u);
        }
      }
      CUOPS_UNROLL
      for (int u = 0; u < Count; ++u) {
        exists[u] = u < count && id[u] < args.table_rows;
        if (exists[u]) load_from_row<Table>(rows[u], column + i64(id[u]) * args.row_stride, 0);
        if constexpr (looks_ahead) {
          const u64 later = element_of<Id>(args.slots[ids], args.id_stride, lesser(first + u + rows_ahead, args.segments.entries - 1));
          prefetch<sizeof(rows[u])>(column + i64(lesser(later, args.table_rows)) * args.row_stride);
        }
      }
    }

    CUOPS_INLINE void add(int u, Sum& sum) const {
      if (skips_line(!exists[u])) return;
      const auto& row = cast_line<T>(rows[u]);
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) {
        if constexpr (Weight::access == Access::Absent) sum.at[k] += row.at[k];
        else sum.at[k] = math::fma(weight[u], row.at[k], sum.at[k]);
      }
    }
  };

  template <int Count>
  static CUOPS_INLINE void add_entries(Sum& sum, const Args& args, u64 line, u64 first) {
    const Batch<Count> batch(args, line, first);
    CUOPS_UNROLL
    for (int u = 0; u < Count; ++u) batch.add(u, sum);
  }

  static CUOPS_INLINE void finish(Sum& sum, const Args& args, u64 segment, u64 length, u64 line) {
    const u64 row_bytes = args.columns * sizeof(typename Out::Stored), column = column_of(args, line);
    const T factor = bit_cast<T>(args.slots[scale].value);
    char* row = args.slots[out].pointer + segment * row_bytes;
    Line<typename Out::Stored, N> more;
    if constexpr (Into == SumInto::Blend) load_from_row<Other>(more, args.slots[other].pointer + segment * row_bytes, column);
    if constexpr (Into == SumInto::Update) {
      if constexpr (looks_ahead) {
        const u64 later = read<typename Other::Stored>(args.slots[other].pointer, lesser(segment + rows_ahead, args.segments.start_count - 1));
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
};

}  // namespace cuops
