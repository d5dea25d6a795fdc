// Adds any map's values to an array, by index. The indices were sorted: `Positions` has each entry's place among the
// values, and a segment is the entries of one index. `Rows` has that index, or else it is the segment's number.
#pragma once

#include "kernels/reduce.cuh"
#include "kernels/segments.cuh"

namespace cuops {

template <class Operation, class Out, class Positions, class Starts, class Rows, class Index, int KeptRank, int ReducedRank, int N>
struct ScatterSum {
  using Start = Starts;
  using T = Computed<typename Out::Stored>;
  using Sum = Line<T, N>;
  static constexpr int workspace = Rows::slot + 1;

  struct Args {
    Slot slots[workspace + 1];
    Segments segments;
    i64 row_stride;
    u64 rows;
    ReduceAxes<Index, workspace, KeptRank, ReducedRank> axes;
  };
  using Place = ReducePlace<Args, Index, false>;

  template <int Count>
  struct Entries {
    const Args& args;
    Index kept, positions[Count];
    Sum& sum;

    template <class Value>
    CUOPS_INLINE void add(const Line<Value, N>& values, const Place&) const {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) sum.at[k] = Add{}(sum.at[k], T(values.at[k]));
    }
    CUOPS_INLINE Feeder<Place, const Entries> line(int u) const { return {{args, kept, positions[u], true}, *this}; }
    template <class Op> CUOPS_INLINE Lines<Op, N, Count> fetch() const { return load_lines<Op, N, Count>(*this); }
    template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}
  };

  static CUOPS_INLINE T zero() { return T{}; }

  template <int Count>
  static CUOPS_INLINE void add_entries(Sum& sum, const Args& args, u64 line, u64 first) {
    Entries<Count> entries{args, Index(line * N), {}, sum};
    CUOPS_UNROLL
    for (int u = 0; u < Count; ++u) entries.positions[u] = read<typename Positions::Stored>(args.slots[Positions::slot].pointer, first + u);
    Operation::template run<N, Count>(entries);
  }

  static CUOPS_INLINE void finish(Sum& sum, const Args& args, u64 segment, u64 length, u64 line) {
    if (skips_line(length == 0)) return;
    u64 row = segment;
    if constexpr (Rows::access != Access::Absent) row = read<typename Rows::Stored>(args.slots[Rows::slot].pointer, segment);
    if (skips_line(row >= args.rows)) return;
    const Shifted<Place> target{{args, Index(line * N), 0, true}, i64(row) * args.row_stride};
    Line<typename Out::Stored, N> before;
    load_line<Out>(before, target);
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) sum.at[k] = Add{}(cast<T>(before.at[k]), sum.at[k]);
    store_line<Out, NoMask>(target, cast_line<typename Out::Stored>(sum), Line<boolean, N>());
  }
};

}  // namespace cuops
