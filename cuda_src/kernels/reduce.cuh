// Reductions of any map. The map's first output is never stored: it feeds a reducer. Further
// outputs are stored as usual, which gives a loss and its gradient from one pass.
//
// Results are dense. A reduction that is split leaves partial states in the last slot instead,
// for kernels/reduce_merge.cuh. Nothing is atomic, so the same config gives the same bits.
#pragma once

#include "core/row.cuh"
#include "functors/reduce.cuh"
#include "kernels/map.cuh"

namespace cuops {

template <class Index, int Operands, int KeptRank, int ReducedRank>
struct ReduceAxes {
  Indexer<Index, KeptRank, Operands> kept;
  // One more operand stands for the position that an argmax reports.
  Indexer<Index, ReducedRank, Operands + 1> reduced;
};

// A line that starts at (kept, reduced), and runs along the reduced axis or the kept one.
template <class Args, class Index, bool AlongReduced>
struct ReducePlace {
  const Args& args;
  Index kept, reduced;
  bool exists;

  CUOPS_INLINE bool inside() const { return exists; }
  CUOPS_INLINE bool holds(int) const { return true; }
  CUOPS_INLINE bool within_row() const { return true; }
  template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[Op::slot]; }

  template <class Op>
  CUOPS_INLINE i64 stride() const {
    return as_offset(AlongReduced ? args.axes.reduced.steps[Op::slot][0] : args.axes.kept.steps[Op::slot][0]);
  }

  template <class Op>
  CUOPS_INLINE char* address(int k) const {
    char* first = slot<Op>().pointer + as_offset(args.axes.kept.offset(Op::slot, kept));
    return first + as_offset(args.axes.reduced.offset(Op::slot, reduced)) + k * stride<Op>();
  }

  CUOPS_INLINE Index position(int k) const {
    constexpr int operand = sizeof(args.slots) / sizeof(Slot) - 1;
    return args.axes.reduced.offset(operand, reduced) + (AlongReduced ? k * args.axes.reduced.steps[operand][0] : 0);
  }
};

// A place so many bytes further on.
template <class Place>
struct Shifted : Place {
  i64 offset;
  template <class Op> CUOPS_INLINE char* address(int k) const { return Place::template address<Op>(k) + offset; }
};

// Each element of a line has a state of its own.
template <class Place, class Reducer>
struct Feeder : Place {
  typename Reducer::State* states;
};

template <class Op, class Mask, class Place, class Reducer, class T, int N>
CUOPS_INLINE void store_line(const Feeder<Place, Reducer>& cursor, const Line<T, N>& line, const Line<boolean, N>& mask) {
  if constexpr (Op::access == Access::Absent) {
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) {
      cursor.states[k] = Reducer::merge(cursor.states[k], Reducer::of(cast<Computed<T>>(line.at[k]), cursor.position(k)));
    }
  } else {
    store_line<Op, Mask>(static_cast<const Place&>(cursor), line, mask);
  }
}

// A thread's `Count` lines: `step` apart along the reduced axes, as far as `end`.
template <class Place, class Reducer, class Index, int N, int Count>
struct ReduceShare {
  Place first;
  Index step, end;
  typename Reducer::State* states;

  CUOPS_INLINE Feeder<Place, Reducer> line(int u) const {
    const Index reduced = first.reduced + u * step;
    return {{first.args, first.kept, reduced, reduced < end}, states};
  }
  template <class Op> CUOPS_INLINE Lines<Op, N, Count> fetch() const { return load_lines<Op, N, Count>(*this); }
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

    Line<State, N> states;
    fill(states, Reducer::nothing());
    const Index end = cut.line_start(args.tasks.end_line(task, cut.lines));
    for (Index at = cut.line_start(args.tasks.first_line(task) + group.lane()); at < end; at += W * N * Unroll) {
      Operation::template run<N, Unroll>(ReduceShare<Place, Reducer, Index, N, Unroll>{{args, task.row, at, true}, W * N, end, states.at});
    }
    State state = fold(states, Merging<Reducer>{});
    if constexpr (Has != Edges::None) {
      for (Index edge = group.lane(); task.exists && task.split == 0 && edge < cut.edges; edge += W) {
        const Place place{args, task.row, cut.edge_at(edge), true};
        Operation::template run<1, 1>(ReduceShare<Place, Reducer, Index, 1, 1>{place, 0, args.tasks.length, &state});
      }
    }
    state = group.reduce(state, Merging<Reducer>{});

    if (!task.exists || group.lane() != 0) return;
    if (args.tasks.is_split()) write(args.slots[Operation::operands].pointer, task.number, state);
    else write(args.slots[ResultSlot].pointer, task.row, cast<Result>(Reducer::finish(state, args.divisor)));
  }
};

// A kept axis is the fastest: a thread owns a line of results, and W threads, a block's width
// apart, share it. A last line that would be cut short starts early, and repeats some results.
template <class Operation, class Reducer, class Result, int ResultSlot, class Index, int KeptRank, int ReducedRank,
          int W, int BlockSize, int LineWidth, int Unroll>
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

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index split = args.blocks_across.divide(Index(block.index));
    const Index line = (Index(block.index) - split * args.blocks_across.value) * across + block.rank() % across;
    const Index row = args.lines_in_row.divide(line), row_length = args.axes.kept.extents[0].value;
    const Index kept = row * row_length + lesser<Index>((line - row * args.lines_in_row.value) * N, row_length - N);
    const bool exists = line < args.lines;

    Line<State, N> states;
    fill(states, Reducer::nothing());
    const Index first = split * args.length_per_split;
    const Index end = exists ? lesser<Index>(first + args.length_per_split, args.length) : 0;
    for (Index at = first + block.rank() / across; at < end; at += W * Unroll) {
      Operation::template run<N, Unroll>(ReduceShare<Place, Reducer, Index, N, Unroll>{{args, kept, at, true}, W, end, states.at});
    }
    if constexpr (W > 1) merge_down(states, block);

    if (!exists || block.rank() >= across) return;
    if (args.length_per_split < args.length) {
      char* partials = args.slots[Operation::operands].pointer + (u64(split) * args.results + kept) * sizeof(State);
      store<Aligned<sizeof(states) & (0 - sizeof(states))>>(partials, states);
    } else {
      Line<decltype(Reducer::finish(State{}, 0)), N> finished;
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) finished.at[k] = Reducer::finish(states.at[k], args.divisor);
      store<Aligned<N * sizeof(Result)>>(args.slots[ResultSlot].pointer + u64(kept) * sizeof(Result), cast_line<Result>(finished));
    }
  }
};

}  // namespace cuops
