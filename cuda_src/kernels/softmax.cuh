// Softmax of rows that fit in a group's registers: one read, one exchange and one write.
#pragma once

#include "core/row.cuh"
#include "functors/reduce.cuh"

namespace cuops {

template <class In, class Out, bool Logarithm, Edges Has, int W, int BlockSize, int LineWidth, int Unroll>
struct Softmax {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  using Stored = typename In::Stored;
  using T = Computed<Stored>;
  using Cut = RowCut<u32, N, Has>;
  using Scale = RowScaleOf<T, u32, Logarithm>;
  static constexpr int edges_each = (Cut::most_edges + W - 1) / W;

  struct Args {
    Slot slots[2];
    u64 rows, length;
    i64 in_stride, out_stride;
  };

  struct Larger {
    CUOPS_INLINE T operator()(T a, T b) const { return math::larger(a, b); }
  };

  // Up to `Most` of a row's `count` lines, W apart. Those past the end hold minus infinity.
  template <int Width, int Most>
  struct Held {
    u32 lane, count;
    Line<Stored, Width> raw[Most + (Most == 0)];
    Line<T, Width> values[Most + (Most == 0)];

    CUOPS_INLINE Held(u32 lane, u32 count) : lane(lane), count(count) {}

    template <class Step>
    CUOPS_INLINE void each(Step step) {
      CUOPS_UNROLL
      for (int u = 0; u < steps_over<Most>(count); ++u) step(u, lane + u * W);
    }

    template <class Start>
    CUOPS_INLINE void load(const char* row, Start start) {
      each([&](int u, u32 line) CUOPS_LAMBDA {
        if (skips_line(line >= count)) fill(raw[u], cast<Stored>(worst<T, true>()));
        else load_from_row<In>(raw[u], row, start(line));
      });
    }

    CUOPS_INLINE T most() {
      Line<T, Width> best;
      fill(best, worst<T, true>());
      each([&](int u, u32) CUOPS_LAMBDA {
        const auto& x = cast_line<T>(raw[u]);
        CUOPS_EACH_ELEMENT
        for (int k = 0; k < Width; ++k) best.at[k] = math::larger(best.at[k], x.at[k]);
      });
      return fold(best, Larger{});
    }

    // A logarithm needs the small terms apart from the maximum's 1, beside which they would be lost.
    CUOPS_INLINE void add_exponentials(T shift, T& sum, T& ones) {
      Line<T, Width> sums, at_most;
      fill(sums, T(0));
      fill(at_most, T(0));
      each([&](int u, u32) CUOPS_LAMBDA {
        const auto& x = cast_line<T>(raw[u]);
        CUOPS_EACH_ELEMENT
        for (int k = 0; k < Width; ++k) {
          const T term = values[u].at[k] = exp_of_gap(x.at[k] - shift), one = Logarithm && x.at[k] == shift ? T(1) : T(0);
          sums.at[k] += Logarithm ? term - one : term;
          if constexpr (Logarithm) at_most.at[k] += one;
        }
      });
      sum += fold(sums, Plus{});
      if constexpr (Logarithm) ones += fold(at_most, Plus{});
    }

    template <class Start>
    CUOPS_INLINE void store(char* row, Start start, T most, T scale) {
      each([&](int u, u32 line) CUOPS_LAMBDA {
        const auto& x = cast_line<T>(raw[u]);
        Line<T, Width> y;
        CUOPS_EACH_ELEMENT
        for (int k = 0; k < Width; ++k) y.at[k] = Logarithm ? ShiftToLogProbability{}(x.at[k], most, scale) : values[u].at[k] * scale;
        if (line < count) store_in_row<Out>(row, start(line), y);
      });
    }
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Group<W, BlockSize> group{block};
    const u64 wanted = group.template number<u64>();
    const i64 row = lesser(wanted, args.rows - 1);
    const char* in = args.slots[0].pointer + row * args.in_stride;
    char* out = args.slots[1].pointer + row * args.out_stride;
    const Cut cut = Cut::template of<Stored>(out, wanted < args.rows ? u32(args.length) : 0);
    const auto line_start = [&](u32 line) CUOPS_LAMBDA { return cut.line_start(line); };
    const auto edge_at = [&](u32 edge) CUOPS_LAMBDA { return cut.edge_at(edge); };

    Held<N, Unroll> body(group.lane(), cut.lines);
    Held<1, edges_each> edges(group.lane(), cut.edges);
    body.load(in, line_start);
    edges.load(in, edge_at);

    // Each thread shifts by its own maximum, so that the group need meet only once.
    const T most = math::larger(body.most(), edges.most());
    const T shift = most == worst<T, true>() ? T(0) : most;
    T sum = 0, ones = -1;
    body.add_exponentials(shift, sum, ones);
    edges.add_exponentials(shift, sum, ones);
    const Complex<T> whole = Scale::finish(group.reduce(typename Scale::State{most, sum + ones}, Merging<Scale>{}), 0);
    const T scale = Logarithm ? whole.im : ScaleToProbability{}(most, whole.re, whole.im);

    body.store(out, line_start, whole.re, scale);
    edges.store(out, edge_at, whole.re, scale);
  }
};

}  // namespace cuops
