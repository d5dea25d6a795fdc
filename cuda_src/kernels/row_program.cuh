// Any maps, with any number of reductions over the same axes. A generated body makes passes over each row with
// `each`, and between them gets a reduction's result from `finish`.
//
// A row that is Resident is read once, and stays in its threads' registers. A longer one is read in every pass.
// One that is Split over blocks takes a launch for each pass, whose blocks merge the partial states of the earlier ones.
//
// A scan runs in the last pass. A Split row first takes a pass for its parts' totals, so no block waits for another.
//
// Resident rows may be summed down their columns on the way. A group then takes every `lines`-th row in turn.
//
// Lines run Along the row, or else across neighbouring rows, each element with a row of its own. C threads lie
// side by side across rows, and W threads, C apart, share a row.
//
// On a GPU, lines along a row are aligned in the operand `Lead`, and what is left at the row's head and tail is taken
// one element at a time. Where that would be much of the row, or rows lie only a few side by side, operands are
// Spanned. A block then has whole rows of memory, and its threads take `Turns` rows each.
//
// On a CPU, very short rows are taken across, and their arrays are Interleaved. Lines that do not divide their axis are
// Ragged: the last starts early, so that it is whole, and skips the elements that the line before it has.
//
// Elements are stored in the pass `Storing`. If that is not the last, a Split row's last launch only merges.
#pragma once

#include "core/row_lanes.cuh"
#include "core/span.cuh"
#include "kernels/reduce.cuh"

namespace cuops {

// A value of the row, as element k of a line sees it.
template <class T, int Results>
CUOPS_INLINE T of_row(const Line<T, Results>& line, int k) { return line.at[Results == 1 ? 0 : k]; }

// Division by a value of the row. From its rounded reciprocal, which is taken once, a product and one correction give
// the correctly rounded quotient (Brisebarre, Muller and Raina, 2004), in half the instructions of a GPU's division.
struct DivideByRow {
  // From this on, no quotient or remainder is subnormal. An overflow leaves NaN, which fails the comparison too.
  static CUOPS_INLINE float least_safe(float scale) {
    return (scale >= 0x1p-60f) & (scale <= 0x1p60f) ? 0x1p-60f * scale : not_a_number<float>();
  }

  template <int N>
  CUOPS_INLINE void operator()(const Line<float, N>& a, const Line<float, N>& b, Line<float, N>& quotient) const {
    if constexpr (!lines_are_simd) {
      bool is_safe = true;
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) {
        const float reciprocal = 1 / b.at[k], estimate = a.at[k] * reciprocal;
        quotient.at[k] = math::fma(math::fma(-b.at[k], estimate, a.at[k]), reciprocal, estimate);
        is_safe &= math::fabs(quotient.at[k]) >= least_safe(math::fabs(reciprocal));
      }
      if (is_safe) return;
    }
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) quotient.at[k] = a.at[k] / b.at[k];
  }
};
template <> inline constexpr bool works_on_lines<DivideByRow> = true;

// True of a body that scans. All of a row's threads then take each step of a pass together.
template <class Body> constexpr bool scans = false;

template <class Body, class Operands, class Lead, class Index, int KeptRank, int ReducedRank, int Reductions, int Passes,
          int Storing, bool Along, Edges Has, bool Ragged, bool Resident, bool Split, int C, int W, int Turns, int BlockSize,
          int LineWidth, int Unroll>
struct RowProgram;

template <class Body, class... Op, class Lead, class Index, int KeptRank, int ReducedRank, int Reductions, int Passes,
          int Storing, bool Along, Edges Has, bool Ragged, bool Resident, bool Split, int C, int W, int Turns, int BlockSize,
          int LineWidth, int Unroll>
struct RowProgram<Body, List<Op...>, Lead, Index, KeptRank, ReducedRank, Reductions, Passes, Storing, Along, Has, Ragged,
                  Resident, Split, C, W, Turns, BlockSize, LineWidth, Unroll> {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  static constexpr int results = Along ? 1 : N;
  static constexpr bool has_spans = (is_spanned<Op> || ...);
  // A step's span has room for the lines past the end, which so need no test, unless their values could be addresses.
  template <class O> static constexpr bool has_room = is_spanned<O> && !Resident && !(Op::locates || ...);
  // Whether the host says how many lines a block takes, so that they are whole rows of memory.
  static constexpr bool in_slabs = has_spans || (!Along && !lines_are_simd);
  // Unless a warp lies along the row, a scan gives each thread a run of lines, and threads meet once for all of those.
  static constexpr bool in_runs = scans<Body> && W > 1 && (!Along || C > 1);
  // The elements of the row in a line, and how far apart lie a thread's lines, and the first lines of two threads.
  static constexpr Index reach = Along ? N : 1, step = in_runs ? reach : W * reach, lane_step = in_runs ? Unroll * reach : reach;
  using Cut = RowCut<Index, N, Has>;
  // A scan takes the head before the lines, and the tail after them.
  static constexpr int head_steps = scans<Body> && Has == Edges::HeadAndTail ? (N + W - 2) / W : 0;
  static constexpr int edge_steps = head_steps ? 2 * head_steps : (Cut::most_edges + W - 1) / W;
  // An accumulator takes this many values in a row, so that the error of a sum barely grows with its length.
  static constexpr int chain = 256;
  // A CPU's cache holds the row for it.
  static constexpr bool holds_inputs = !lines_are_simd;
  static constexpr bool signs = keeps_signs<Body>;
  static constexpr bool is_split = Split;
  using Position = Index;
  using Lanes = RowLanes<C, W, BlockSize>;

  struct Args {
    Slot slots[sizeof...(Op) + 1];
    double divisors[Reductions + 1];
    u64 partials[Reductions + 1];
    Divisor<Index> splits, lines_in_row;
    Index lines, lines_in_block, length, length_per_split, parts, pass, rows;
    ReduceAxes<Index, sizeof...(Op), KeptRank, ReducedRank> axes;
  };

  using Corner = ReducePlace<Args, Index, Along>;

  struct Place : Corner {
    int skipped;
    // Of the first element of the spans.
    Index first_kept, first_reduced;

    template <class O>
    CUOPS_INLINE char* address(int k) const {
      if constexpr (is_spanned<O>) {
        const char* first = Corner{this->args, first_kept, first_reduced}.template address<O>(0);
        char* in_copy = Span<O, BlockSize>::copy_of(first) + i32(Corner{this->args, this->kept, this->reduced}.template address<O>(0) - first);
        return in_copy + this->ahead * O::pitch + i32(k * this->template stride<O>());
      } else {
        return Corner::template address<O>(k);
      }
    }
  };

  // A thread's lines, and its elements of the head and the tail.
  template <class T, int Count>
  struct Share {
    Line<T, N> lines[Count];
    Line<T, 1> edges[edge_steps + !edge_steps];

    template <int Width>
    CUOPS_INLINE Line<T, Width>& at(int u) {
      if constexpr (Width == N) return lines[u];
      else return edges[u];
    }
  };

  template <class O> struct Held : Share<typename O::Stored, holds_inputs ? Unroll : 1> {};
  template <class T> struct Kept : Share<T, Unroll + (Along && Ragged)> {};

  // SIMD wants a state for each element of a line. A GPU thread saves the registers.
  template <class Reducer>
  struct States {
    static constexpr int count = lines_are_simd ? N : results;
    // SIMD is fast only on fields that lie in lines of their own.
    static constexpr bool is_tallied = lines_are_simd && (tally_merges<Reducer> || (!Along && tallies_by_welford<Reducer>));
    static constexpr bool is_chained = !Resident || Unroll > chain || is_tallied;
    Either<is_tallied, Tally<Reducer, N, false>, Line<typename Reducer::State, count>> recent;
    Line<typename Reducer::State, count> earlier;

    CUOPS_INLINE States() {
      if constexpr (!is_tallied) fill(recent, Reducer::nothing());
      if constexpr (is_chained) fill(earlier, Reducer::nothing());
    }

    CUOPS_INLINE void end_chain() {
      if constexpr (is_tallied) {
        if constexpr (tally_merges<Reducer>) recent.merge([&](int k) CUOPS_LAMBDA { return earlier.at[k]; });
        for (int k = 0; k < count; ++k) {
          earlier.at[k] = tally_merges<Reducer> ? recent.state(k) : Reducer::merge(earlier.at[k], recent.state(k));
        }
        recent = {};
      } else {
        CUOPS_UNROLL
        for (int k = 0; k < count; ++k) earlier.at[k] = Reducer::merge(earlier.at[k], recent.at[k]);
        fill(recent, Reducer::nothing());
      }
    }

    // Of every row's elements that this thread took.
    CUOPS_INLINE auto& all() {
      if constexpr (is_chained) return end_chain(), earlier;
      else return recent;
    }
  };

  // What the row has before a step.
  template <class Reducer>
  struct Carry : Line<typename Reducer::State, results> {
    // In a trial, the total of the thread's run. After it, what the row has before the thread's next line.
    Line<typename Reducer::State, results> run;
    CUOPS_INLINE Carry() { fill(*this, Reducer::nothing()); }
  };

  // One of a thread's lines or edges. A Trial only sums up a run for its scans.
  template <int Width, bool Trial = false>
  struct At {
    static constexpr int width = Width;
    Place place;
    int u;
    bool has_row, ends_chain = false;

    template <class O> CUOPS_INLINE auto load() const { return load_at<O, Width>(place); }
    template <class T> CUOPS_INLINE Line<T, Width>& kept(Kept<T>& kept) const { return kept.template at<Width>(u); }

    template <class O>
    CUOPS_INLINE auto load(Held<O>& held) const {
      if constexpr (holds_inputs) return values_of<O>(held.template at<Width>(u));
      else return load<O>();
    }

    template <class O, class T>
    CUOPS_INLINE void store(const Line<T, Width>& line) const {
      // A thread without a row repeats another's. After a trial, both have read the same, and may store it in a span.
      if (!Trial && (lines_are_simd || (in_runs && has_room<O>) || has_row)) store_at<O>(place, line);
    }

    template <class T>
    CUOPS_INLINE void add(Kept<T>& sums, const Line<T, N>& line) const {
      if (skips_line(!place.exists || (!lines_are_simd && !has_row))) return;
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) sums.lines[u].at[k] += line.at[k];
    }

    template <class Reducer, class T>
    CUOPS_INLINE void feed(States<Reducer>& states, const Line<T, Width>& line) const {
      if (Trial || skips_line(!place.exists)) return;
      if constexpr (adds_lines<Reducer> && !lines_are_simd && Along && Width >= 4) {
        Reducer::add_line(states.recent.at[0], cast_line<ReducedValue<Reducer>>(line));
      } else if constexpr (States<Reducer>::is_tallied && !tally_merges<Reducer>) {
        states.recent.add(line, place);
      } else if constexpr (States<Reducer>::is_tallied) {
        states.recent.merge([&](int k) CUOPS_LAMBDA {
          const bool is_skipped = Along && k < place.skipped;
          const auto state = Reducer::of(cast<ReducedValue<Reducer>>(line.at[k]), 0);
          // Field by field, as a compiler makes no SIMD of a choice between structs.
          if constexpr (adds_lines<Reducer>) {
            const auto [lead, rest] = state;
            const auto [no_lead, no_rest] = Reducer::nothing();
            return typename Reducer::State{is_skipped ? no_lead : lead, is_skipped ? no_rest : rest};
          } else {
            return typename Reducer::State{is_skipped ? 0 : state.count, is_skipped ? 0 : state.sum, is_skipped ? 0 : state.squares};
          }
        });
      } else {
        CUOPS_EACH_ELEMENT
        for (int k = 0; k < Width; ++k) {
          auto& state = states.recent.at[States<Reducer>::count == 1 ? 0 : k];
          const auto of_element = Reducer::of(cast<ReducedValue<Reducer>>(line.at[k]), place.position(k));
          state = Reducer::merge(state, Along && k < place.skipped ? Reducer::nothing() : of_element);
        }
      }
      if constexpr (States<Reducer>::is_chained) {
        if (!skips_line(!ends_chain)) states.end_chain();
      }
    }
  };

  const Args& args;
  Block<BlockSize> block;
  Index kept, split, first, end;
  // `end`, for a thread without a row too.
  Index common_end;
  int skipped;
  bool exists;
  Cut cut;
  // The block's first and last rows.
  Index first_kept, last_kept;
  // The group's first row, and how far it has gone from there.
  Index part, gone = 0;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index tile = Split ? args.splits.divide(Index(block.index)) : Index(block.index);
    const Index split = Split ? Index(block.index) - tile * args.splits.value : 0;
    const Index first_line = tile * (in_slabs ? args.lines_in_block : BlockSize / W);
    const Index end_line = in_slabs ? lesser<Index>(first_line + args.lines_in_block, args.lines) : args.lines;
    const Index group_line = first_line + Lanes{block}.row();
    const Index first_kept = first_line * results, last_kept = end_line * results - 1;
    if constexpr (has_spans && Resident) bring(block, span_of<Op>(args, first_kept, 0, last_kept, args.length - 1)...);
    CUOPS_UNROLL
    for (int turn = 0; turn < Turns; ++turn) {
      // Threads without a row still take part in every exchange, and store nothing.
      const Index wanted = group_line + turn * (BlockSize / W), line = lesser<Index>(wanted, end_line - 1);
      const bool exists = wanted < end_line;
      Index kept = line * results, skipped = 0;
      if constexpr (!Along && Ragged) {
        const Index row = args.lines_in_row.divide(line), row_length = args.axes.kept.extents[0].value;
        const Index in_row = (line - row * args.lines_in_row.value) * N;
        skipped = N - lesser<Index>(N, row_length - in_row);
        kept = row * row_length + in_row - skipped;
      }
      const Cut cut = Cut::template of<typename Lead::Stored>(Corner{args, kept, 0}.template address<Lead>(0), args.length);
      const Index start = cut.head + split * args.length_per_split;
      const Index whole = Has != Edges::None || (Along && Ragged) ? cut.line_start(cut.lines) : args.length;
      const Index end = Resident ? whole : lesser<Index>(start + args.length_per_split, whole);
      const Index first = start + Lanes{block}.lane() * lane_step;
      RowProgram rows{args, block, kept, split, first, exists ? end : 0, end, int(skipped), exists, cut, first_kept, last_kept, wanted};
      Body::template run<RowProgram, Op...>(rows);
    }
    if constexpr (has_spans && Resident) send(block, span_of<Op>(args, first_kept, 0, last_kept, args.length - 1)...);
  }

  template <class O>
  CUOPS_INLINE Held<O> hold() const {
    Held<O> held;
    if constexpr (Resident) fetch(held, first), fetch_edges(held);
    return held;
  }

  template <class T>
  CUOPS_INLINE Kept<T> zeros() const {
    Kept<T> sums;
    each(0, [&](auto at) CUOPS_LAMBDA { fill(at.kept(sums), T(0)); });
    return sums;
  }

  // All of a block's groups take as many turns, as they meet at its barriers.
  CUOPS_INLINE bool next_turn() {
    gone += args.lines;
    const bool goes_on = gone < args.rows && (!lines_are_simd || part + gone < args.rows);
    if (!goes_on) gone = 0;
    exists = part < args.lines && part + gone < args.rows;
    kept = exists ? part + gone : 0;
    end = exists ? common_end : 0;
    return goes_on;
  }

  template <class O, class T>
  CUOPS_INLINE void store_sums(Kept<T>& sums) const {
    const i64 offset = i64(part) * args.length * sizeof(T);
    each(0, [&](auto at) CUOPS_LAMBDA {
      if (exists) store_at<O>(Shifted<Place>{at.place, offset}, at.kept(sums));
    });
  }

  template <class O> CUOPS_INLINE auto load() const { return load_at<O, results>(place_at(0, 0, true)); }

  template <class O, class T>
  CUOPS_INLINE void store(const Line<T, results>& line) const {
    if (runs(Passes) && split == 0 && lane() == 0) store_at<O>(place_at(0, 0, exists), line);
  }

  template <class Visit, class... Inputs>
  CUOPS_INLINE void each(int pass, Visit visit, Inputs&... inputs) const {
    if (!runs(pass)) return;
    if constexpr (!Resident) (fetch_edges(inputs), ...);
    if constexpr (head_steps > 0) {
      CUOPS_UNROLL
      for (int u = 0; u < head_steps; ++u) visit(At<1>{edge_at(u), u, exists});
    }
    if constexpr (Resident) {
      try_run(pass, visit, first);
      CUOPS_UNROLL
      for (int u = 0; u < steps_over<Unroll>((end - first) / step); ++u) {
        visit(At<N>{place_at(first, u, lines_are_simd || has_line(first, u)), u, exists, (u + 1) % chain == 0});
      }
    } else {
      constexpr bool in_step = !lines_are_simd && (scans<Body> || has_spans);
      u32 steps = 0;
      for (Index start = first; start < (in_step ? common_end + lane() * lane_step : end); start += Unroll * W * reach) {
        if constexpr (has_spans) bring(block, span_in_step<Op>(start)...);
        (fetch(inputs, start), ...);
        try_run(pass, visit, start);
        const bool ends_chain = ++steps % (chain / (Unroll * N / States<SumOf<float, Index>>::count)) == 0;
        CUOPS_UNROLL
        for (int u = 0; u < Unroll; ++u) {
          visit(At<N>{place_at(start, u, (u == 0 && !in_step) || has_line(start, u)), u, exists, ends_chain && u == 0});
        }
        if constexpr (has_spans) pass == Storing ? send(block, span_in_step<Op>(start)...) : block.sync();
      }
    }
    if constexpr (edge_steps > 0) {
      CUOPS_UNROLL
      for (int u = head_steps; u < edge_steps; ++u) visit(At<1>{edge_at(u), u, exists});
    }
    if constexpr (Along && Ragged) {
      static_assert(W == 1, "only a CPU's lines are ragged");
      const Place last{{args, kept, args.length - N, true}, int(N - args.length % N)};
      if (split + 1 == args.parts) visit(At<N>{last, Unroll, exists});
    }
  }

  // Every thread of the row gets the result, which is only meant if its pass has ended.
  template <class T, class Reducer>
  CUOPS_INLINE Line<T, results> finish(States<Reducer>& states, int pass, int number) const {
    using State = typename Reducer::State;
    const auto& all = states.all();
    Line<T, results> finished;
    if (Split && pass > args.pass) return fill(finished, T{}), finished;
    CUOPS_UNROLL
    for (int k = 0; k < results; ++k) {
      State state = Along ? fold(all, Merging<Reducer>{}) : all.at[k];
      char* partials = args.slots[sizeof...(Op)].pointer;
      const u64 row = (u64(kept) + k) * args.parts;
      if (Split && pass < args.pass) {
        for (Index part = lane(); part < args.parts; part += W) {
          state = Reducer::merge(state, read<State>(partials + args.partials[number], row + part));
        }
      }
      state = lanes().template share<Reducer>(state);
      if (Split && pass == args.pass && exists && lane() == 0 && k >= skipped) {
        write(partials + args.partials[number], row + split, state);
      }
      finished.at[k] = cast<T>(Reducer::finish(state, args.divisors[number]));
    }
    return finished;
  }

  // For a Split row: notes the total of this part, or once that pass has ended, merges those of the earlier parts.
  template <class Reducer>
  CUOPS_INLINE void pass_on(States<Reducer>& states, Carry<Reducer>& carry, int pass, int number) const {
    using State = typename Reducer::State;
    states.end_chain();
    CUOPS_UNROLL
    for (int k = 0; k < results; ++k) {
      State state = Along ? fold(states.earlier, Merging<Reducer>{}) : states.earlier.at[k];
      char* partials = args.slots[sizeof...(Op)].pointer + args.partials[number];
      const u64 row = (u64(kept) + k) * args.parts;
      for (Index part = lane(); pass < args.pass && part < split; part += W) state = Reducer::merge(state, read<State>(partials, row + part));
      carry.at[k] = lanes().template share<Reducer>(state);
      if (pass == args.pass && exists && lane() == 0 && k >= skipped) write(partials, row + split, carry.at[k]);
    }
  }

  // Replaces each element by the reduction of the row up to it.
  template <class Reducer, class T, int Width, bool Trial>
  CUOPS_INLINE void scan(const At<Width, Trial>& at, Carry<Reducer>& carry, Line<T, Width>& line) const {
    // Without edges, a line that is missing comes after all the others, and so spoils none.
    if (skips_line((Has != Edges::None && !at.place.exists) || (Along && at.place.skipped))) {
      CUOPS_UNROLL
      for (int k = 0; k < Width; ++k) line.at[k] = at.place.exists && k >= at.place.skipped ? line.at[k] : Reducer::nothing();
    }
    if constexpr (Along) scan_line<Reducer>(line);
    Line<T, results> before;
    CUOPS_UNROLL
    for (int k = 0; k < results; ++k) {
      const T of_line = line.at[Along ? Width - 1 : k];
      if constexpr (in_runs) {
        before.at[k] = Trial && at.u == 0 ? Reducer::nothing() : carry.run.at[k];
        carry.run.at[k] = Reducer::merge(before.at[k], of_line);
        if (Trial && at.u == Unroll - 1) carry.run.at[k] = carried<Reducer>(carry.at[k], carry.run.at[k]);
      } else {
        before.at[k] = carried<Reducer>(carry.at[k], of_line);
      }
    }
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < Width; ++k) line.at[k] = Reducer::merge(of_row(before, k), line.at[k]);
  }

  // Adds the totals of all the row's threads to `carry`, and returns what came before this thread's.
  template <class Reducer, class T>
  CUOPS_INLINE T carried(T& carry, T total) const {
    const Prefix<T> prefix = lanes().template prefix<Reducer>(total);
    const T before = W == 1 ? carry : Reducer::merge(carry, prefix.before);
    carry = Reducer::merge(carry, prefix.total);
    return before;
  }

  template <class Visit>
  CUOPS_INLINE void try_run(int pass, Visit visit, Index start) const {
    if constexpr (in_runs) {
      if (pass < Passes) return;
      CUOPS_UNROLL
      for (int u = 0; u < Unroll; ++u) visit(At<N, true>{place_at(start, u, has_line(start, u)), u, exists});
    }
  }

  CUOPS_INLINE bool runs(int pass) const { return !Split || pass == args.pass; }
  CUOPS_INLINE Lanes lanes() const { return {block}; }
  CUOPS_INLINE u32 lane() const { return lanes().lane(); }

  // A GPU unrolls a resident row just far enough, so only a thread's last line may be missing.
  CUOPS_INLINE bool has_line(Index start, int u) const {
    return (Resident && !in_runs && u + 1 < Unroll) || as_offset<Index>(end - start) > u * int(step);
  }

  CUOPS_INLINE Place place_at(Index start, int u, bool inside) const {
    return {{args, kept, start, inside, u * int(step)}, Along || !Ragged ? 0 : skipped, first_kept, Resident ? 0 : start - lane() * lane_step};
  }

  // The first part of a split row has its head, and the last its tail.
  CUOPS_INLINE Place edge_at(int u) const {
    const Index edge = lane() + (u < head_steps ? u * W : (u - head_steps) * W + (head_steps ? cut.head : 0));
    const bool has_it = !Split || split == (edge < cut.head ? 0 : args.parts - 1);
    return {{args, kept, cut.edge_at(edge), exists && has_it && edge < (u < head_steps ? cut.head : cut.edges)}, 0};
  }

  template <class O>
  static CUOPS_INLINE Span<O, BlockSize> span_of(const Args& args, Index kept, Index reduced, Index last_kept, Index last_reduced) {
    char* last = Corner{args, last_kept, last_reduced}.template address<O>(0);
    return {Corner{args, kept, reduced}.template address<O>(0), last + sizeof(typename O::Stored)};
  }

  template <class O>
  CUOPS_INLINE Span<O, BlockSize> span_in_step(Index start) const {
    const Index common = start - lane() * lane_step;
    return span_of<O>(args, first_kept, common, last_kept, lesser<Index>(common + Unroll * W * reach, common_end) - 1);
  }

  template <class... Spans>
  static CUOPS_INLINE void bring(Block<BlockSize> block, Spans... spans) {
    (spans.load(block), ...);
    (spans.offer(block), ...);
    block.sync();
  }

  template <class... Spans>
  static CUOPS_INLINE void send(Block<BlockSize> block, Spans... spans) {
    block.sync();
    (spans.store(block), ...);
  }

  // Made before a test whether the line exists, or a compiler works the address out anew for each line.
  template <class O, class Where>
  struct Addressed : Where {
    char* first;
    CUOPS_INLINE Addressed(const Where& place) : Where(place), first(place.template address<O>(0)) {}
    template <class> CUOPS_INLINE char* address(int k) const { return first + k * Where::template stride<O>(); }
  };

  static CUOPS_INLINE Place or_first_line(const Place& place) {
    return {{place.args, place.kept, place.exists ? place.reduced + place.ahead : 0, true}, 0};
  }

  // A line past the end has zeros, so that a pass computes alike on all of a thread's lines. As a body may read from
  // addresses, those are the first line's.
  template <class O, class T, int Width>
  static CUOPS_INLINE void read_line(Line<T, Width>& line, const Place& place) {
    const Addressed<O, Place> addressed(place);
    if constexpr (O::locates) load_line<O>(line, or_first_line(place));
    else if constexpr (O::counts || O::access == Access::Value) load_line<O>(line, place);
    else if (!has_room<O> && skips_line(!place.exists)) fill(line, T{});
    else load_line<O>(line, addressed);
  }

  template <class O, int Width>
  static CUOPS_INLINE auto values_of(const Line<typename O::Stored, Width>& line) {
    Line<Computed<typename O::Loop>, Width> values = cast_line<Computed<typename O::Loop>, signs>(line);
    return values;
  }

  template <class O, int Width>
  static CUOPS_INLINE auto load_at(const Place& place) {
    Line<typename O::Stored, Width> line;
    place.template look_ahead<O, Width>();
    // Zeros for a line that is used at once would be chosen element by element.
    constexpr bool is_packed = !lines_are_simd && sizeof(typename O::Stored) < 4 && O::access == Access::Forward && Along &&
                               Has != Edges::HeadAndTail && !is_spanned<O>;
    if constexpr (is_packed) load_line<O>(line, or_first_line(place));
    else read_line<O>(line, place);
    return values_of<O>(line);
  }

  template <class O, class Where, class T, int Width>
  static CUOPS_INLINE void store_at(const Where& where, const Line<T, Width>& line) {
    const Addressed<O, Where> place(where);
    if (!has_room<O> && skips_line(!place.exists)) return;
    const Line<typename O::Stored, Width> stored = cast_line<typename O::Stored, signs>(line);
    if (!skips_line(Ragged && place.skipped)) return store_line<O, NoMask>(place, stored, Line<boolean, Width>());
    CUOPS_UNROLL
    for (int k = 0; k < Width; ++k) {
      if (k >= place.skipped) cuops::store<typename O::ElementAlignment>(place.template address<O>(k), stored.at[k]);
    }
  }

  template <class O>
  CUOPS_INLINE void fetch(Held<O>& held, Index start) const {
    if constexpr (holds_inputs) {
      CUOPS_UNROLL
      for (int u = 0; u < Unroll; ++u) read_line<O>(held.lines[u], place_at(start, u, has_line(start, u)));
    }
  }

  template <class O>
  CUOPS_INLINE void fetch_edges(Held<O>& held) const {
    CUOPS_UNROLL
    for (int u = 0; u < edge_steps; ++u) read_line<O>(held.edges[u], edge_at(u));
  }

  template <class Reducer, class T, int Width>
  static CUOPS_INLINE void scan_line(Line<T, Width>& line) {
    CUOPS_UNROLL
    for (int k = 1; k < Width; ++k) line.at[k] = Reducer::merge(line.at[k - 1], line.at[k]);
  }
};

// The exponentials of doubles that stream by take many registers.
template <class Body, class Operands, class Lead, class Index, int KeptRank, int ReducedRank, int Reductions, int Passes,
          int Storing, bool Along, Edges Has, bool Ragged, bool Split, int C, int W, int BlockSize, int LineWidth, int Unroll>
constexpr int resident_blocks<RowProgram<Body, Operands, Lead, Index, KeptRank, ReducedRank, Reductions, Passes, Storing, Along,
                                         Has, Ragged, false, Split, C, W, 1, BlockSize, LineWidth, Unroll>> =
    Along && sizeof(typename Lead::Stored) == 8;

}  // namespace cuops
