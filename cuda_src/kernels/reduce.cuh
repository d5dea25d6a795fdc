// Reductions of any map. The map's one output is never stored: it feeds a reducer.
//
// Results are dense. A reduction that is split leaves partial states in the last slot instead,
// for kernels/reduce_merge.cuh. Nothing is atomic, so the same config gives the same bits.
#pragma once

#include "core/interleaved.cuh"
#include "core/row.cuh"
#include "core/span.cuh"
#include "functors/tally.cuh"
#include "kernels/map.cuh"

namespace cuops {

template <class Index, int Operands, int KeptRank, int ReducedRank>
struct ReduceAxes {
  Indexer<Index, KeptRank, Operands> kept;
  // One more operand stands for the position that an argmax reports.
  Indexer<Index, ReducedRank, Operands + 1> reduced;
};

// A line that starts at (kept, reduced + ahead), and runs along the reduced axis or the kept one. A thread's lines
// differ only in `ahead`, which the compiler knows, so that they share the work on an address.
template <class Args, class Index, bool AlongReduced>
struct ReducePlace {
  const Args& args;
  Index kept, reduced;
  bool exists;
  int ahead = 0;

  CUOPS_INLINE bool inside() const { return exists; }
  CUOPS_INLINE bool holds(int) const { return true; }
  CUOPS_INLINE bool within_row() const { return true; }
  template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[Op::slot]; }

  template <class Op>
  CUOPS_INLINE i64 stride() const {
    if constexpr (Op::step_bytes > 0) return Op::step_bytes;
    else return as_offset(AlongReduced ? args.axes.reduced.steps[Op::slot][0] : args.axes.kept.steps[Op::slot][0]);
  }

  template <class Op>
  CUOPS_INLINE i64 reduced_stride() const {
    if constexpr (AlongReduced) return stride<Op>();
    else if constexpr (Op::access == Access::Interleaved) return sizeof(typename Op::Stored);
    else return as_offset(args.axes.reduced.steps[Op::slot][0]);
  }

  template <class Op>
  CUOPS_INLINE char* address(int k) const {
    const int shared = decltype(args.axes.reduced)::rank == 1 ? ahead : 0;
    char* first = slot<Op>().pointer + as_offset(args.axes.kept.offset(Op::slot, kept));
    if constexpr (AlongReduced && decltype(args.axes.reduced)::rank == 1 && Op::step_bytes > 0) first += u64(reduced) * Op::step_bytes;
    else first += as_offset(args.axes.reduced.offset(Op::slot, reduced + (ahead - shared)));
    return first + shared * reduced_stride<Op>() + k * stride<Op>();
  }

  // A CPU's own prefetcher does not follow a walk down the columns at all.
  template <class Op, int N>
  CUOPS_INLINE void look_ahead() const {
    constexpr int bytes = N * sizeof(typename Op::Stored), steps = bytes < 512 ? bytes_ahead / bytes : 4;
    if constexpr (looks_ahead && Op::access == Access::Forward && bytes >= 64) {
      if constexpr (AlongReduced) prefetch_stream<bytes>(address<Op>(0));
      else prefetch<bytes>(address<Op>(0) + steps * reduced_stride<Op>());
    }
  }

  CUOPS_INLINE Index position(int k) const {
    constexpr int operand = sizeof(args.slots) / sizeof(Slot) - 1;
    return args.axes.reduced.offset(operand, reduced + ahead) + (AlongReduced ? k * args.axes.reduced.steps[operand][0] : 0);
  }
};

// A place so many bytes further on.
template <class Place>
struct Shifted : Place {
  i64 offset;
  template <class Op> CUOPS_INLINE char* address(int k) const { return Place::template address<Op>(k) + offset; }
};

template <class Place, class Fed>
struct Feeder : Place {
  Fed& tally;
};

template <class Op, class Mask, class Place, class Fed, class T, int N>
CUOPS_INLINE void store_line(const Feeder<Place, Fed>& cursor, const Line<T, N>& line, const Line<boolean, N>&) {
  cursor.tally.add(cast_line<Computed<T>>(line), cursor);
}

// A thread's `Count` lines: `step` apart along the reduced axes, as far as `end`.
template <class Place, class Fed, class Index, int N, int Count>
struct ReduceShare {
  Place first;
  int step;
  Index end;
  Fed& tally;

  CUOPS_INLINE Feeder<Place, Fed> line(int u) const {
    return {{first.args, first.kept, first.reduced, u == 0 || u * step < end - first.reduced, u * step}, tally};
  }
  template <class Op>
  CUOPS_INLINE Lines<Op, N, Count> fetch() const {
    if constexpr (Op::access == Access::Interleaved && !lines_are_simd) {
      Lines<Op, N, Count> lines;
      load_interleaved<Op>(lines.at, first.template address<Op>(0));
      return lines;
    }
    for (int u = 0; u < Count; ++u) line(u).template look_ahead<Op, N>();
    return load_lines<Op, N, Count>(*this);
  }
  template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}
};

// The reduced axis is the fastest: W threads share a row. `Lead` is the operand that heads align.
template <class Operation, class Reducer, class Result, int ResultSlot, class Index, int KeptRank, int ReducedRank,
          class Lead, Edges Has, int W, int BlockSize, int LineWidth, int Unroll>
struct RowReduce {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  using State = typename Reducer::State;

  struct Args {
    Slot slots[Operation::operands + 1];
    double divisor;
    RowTasks<Index> tasks;
    ReduceAxes<Index, Operation::operands, KeptRank, ReducedRank> axes;
  };
  using Place = ReducePlace<Args, Index, true>;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Group<W, BlockSize> group{block};
    const auto task = args.tasks.of(group);
    const char* row = Has == Edges::HeadAndTail ? Place{args, task.row, 0, true}.template address<Lead>(0) : nullptr;
    const auto cut = RowCut<Index, N, Has>::template of<typename Lead::Stored>(row, args.tasks.length);

    Tally<Reducer, N, ReducedRank == 1> tally;
    const Index end = cut.line_start(args.tasks.end_line(task, cut.lines));
    for (Index at = cut.line_start(args.tasks.first_line(task) + group.lane()); at < end; at += W * N * Unroll) {
      Operation::template run<N, Unroll>(ReduceShare<Place, decltype(tally), Index, N, Unroll>{{args, task.row, at, true}, W * N, end, tally});
    }
    State state = tally.total();
    if constexpr (Has != Edges::None) {
      Tally<Reducer, 1, ReducedRank == 1> edges;
      for (Index edge = group.lane(); task.exists && task.split == 0 && edge < cut.edges; edge += W) {
        const Place place{args, task.row, cut.edge_at(edge), true};
        Operation::template run<1, 1>(ReduceShare<Place, decltype(edges), Index, 1, 1>{place, 0, args.tasks.length, edges});
      }
      state = Reducer::merge(state, edges.total());
    }
    state = group.reduce(state, Merging<Reducer>{});

    if (!task.exists || group.lane() != 0) return;
    if (args.tasks.is_split()) write(args.slots[Operation::operands].pointer, task.number, state);
    else write(args.slots[ResultSlot].pointer, task.row, cast<Result>(Reducer::finish(state, args.divisor)));
  }
};

// A kept axis is the fastest: a thread owns a line of results, and W threads, a block's width
// apart, share it. A last line that would be cut short starts early, and skips the results of the one before.
// Very short rows are taken like this too, as Interleaved operands, since a thread then has several in flight.
template <class Operation, class Reducer, class Result, int ResultSlot, class Index, int KeptRank, int ReducedRank,
          bool Ragged, int W, int BlockSize, int LineWidth, int Unroll>
struct ColumnReduce {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  static constexpr int across = BlockSize / W;
  using State = typename Reducer::State;

  struct Args {
    Slot slots[Operation::operands + 1];
    double divisor;
    Divisor<Index> blocks_across, lines_in_row;
    Index lines, results, length, length_per_split;
    ReduceAxes<Index, Operation::operands, KeptRank, ReducedRank> axes;
  };
  using Place = ReducePlace<Args, Index, false>;

  static CUOPS_INLINE void merge_down(Line<State, N>& states, Block<BlockSize> block) {
    CUOPS_SHARED State offered[N][BlockSize];
    CUOPS_UNROLL
    for (u32 half = BlockSize / 2; half >= across; half /= 2) {
      if (block.rank() / half == 1) {
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) offered[k][block.rank()] = states.at[k];
      }
      block.sync();
      if (block.rank() < half) {
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) states.at[k] = Reducer::merge(states.at[k], offered[k][block.rank() + half]);
      }
    }
  }

  static CUOPS_INLINE Index first_of_line(const Args& args, Index line) {
    const Index row = args.lines_in_row.divide(line);
    return row * args.axes.kept.extents[0].value + (line - row * args.lines_in_row.value) * N;
  }

  template <class T>
  static CUOPS_INLINE void put(char* first, Index skipped, const Line<T, N>& line) {
    constexpr int word = least<sizeof(line) & (0 - sizeof(line)), widest_word>;
    if (skips_line(Ragged && (skipped || (!lines_are_simd && reinterpret_cast<u64>(first) % word)))) {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) {
        if (k >= skipped) write(first, k, line.at[k]);
      }
    } else {
      store<Aligned<word>>(first, line);
    }
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index split = args.blocks_across.divide(Index(block.index));
    const Index line = (Index(block.index) - split * args.blocks_across.value) * across + block.rank() % across;
    const Index row = args.lines_in_row.divide(line), row_length = args.axes.kept.extents[0].value;
    const Index in_row = (line - row * args.lines_in_row.value) * N, skipped = Ragged ? N - lesser<Index>(N, row_length - in_row) : 0;
    const Index kept = row * row_length + in_row - skipped;
    const bool exists = line < args.lines;

    Tally<Reducer, N, ReducedRank == 1> tally;
    const Index first = split * args.length_per_split;
    const Index end = exists ? lesser<Index>(first + args.length_per_split, args.length) : 0;
    for (Index at = first + block.rank() / across; at < end; at += W * Unroll) {
      Operation::template run<N, Unroll>(ReduceShare<Place, decltype(tally), Index, N, Unroll>{{args, kept, at, true}, W, end, tally});
    }
    Line<State, N> states;
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) states.at[k] = tally.state(k);
    if constexpr (W > 1) merge_down(states, block);

    const bool reports = exists && block.rank() < across;
    if (args.length_per_split < args.length) {
      if (reports) put(args.slots[Operation::operands].pointer + (u64(split) * args.results + kept) * sizeof(State), skipped, states);
      return;
    }
    Line<decltype(Reducer::finish(State{}, 0)), N> finished;
    if (reports) {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) finished.at[k] = Reducer::finish(states.at[k], args.divisor);
    }
    char* results = args.slots[ResultSlot].pointer;
    // A line that takes several stores would touch each sector as often.
    if constexpr (!lines_are_simd && (Ragged || N * sizeof(Result) > widest_word)) {
      using Results = Span<Spanned<Operand<ResultSlot, Result, Result, Access::Forward>, across * N * sizeof(Result), true>, BlockSize>;
      const Index first_line = line - block.rank() % across, from = first_of_line(args, first_line);
      Results span(results + u64(from) * sizeof(Result), results + u64(first_of_line(args, lesser<Index>(first_line + across, args.lines))) * sizeof(Result));
      if (reports) put(Results::copy_of(span.first) + as_offset<Index>(kept - from) * i32(sizeof(Result)), skipped, cast_line<Result>(finished));
      block.sync();
      span.store(block);
    } else if (reports) {
      put(results + u64(kept) * sizeof(Result), skipped, cast_line<Result>(finished));
    }
  }
};

}  // namespace cuops
