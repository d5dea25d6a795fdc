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
// Very short rows are taken across, with W = 1, so that a thread has several. Their arrays are then Interleaved.
//
// Lines that do not divide their axis are Ragged, which along a row only a CPU's are. The last line starts early, so
// that it is whole, and skips the elements that the line before it has.
#pragma once

#include "core/interleaved.cuh"
#include "core/row_lanes.cuh"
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

template <class Body, class Operands, class Index, int KeptRank, int ReducedRank, int Reductions, int Passes, bool Along,
          bool Ragged, bool Resident, bool Split, int C, int W, int BlockSize, int LineWidth, int Unroll>
struct RowProgram;

template <class Body, class... Op, class Index, int KeptRank, int ReducedRank, int Reductions, int Passes, bool Along,
          bool Ragged, bool Resident, bool Split, int C, int W, int BlockSize, int LineWidth, int Unroll>
struct RowProgram<Body, List<Op...>, Index, KeptRank, ReducedRank, Reductions, Passes, Along, Ragged, Resident, Split, C,
                  W, BlockSize, LineWidth, Unroll> {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  static constexpr int results = Along ? 1 : N;
  // How far apart a thread's lines lie along the row.
  static constexpr Index step = Along ? W * N : W;
  // An accumulator takes this many values in a row, so that the error of a sum barely grows with its length.
  static constexpr int chain = 256;
  // A CPU's cache holds the row for it.
  static constexpr bool holds_inputs = !lines_are_simd;
  static constexpr bool signs = keeps_signs<Body>;
  static constexpr bool is_split = Split;
  using Position = Index;

  struct Args {
    Slot slots[sizeof...(Op) + 1];
    double divisors[Reductions + 1];
    u64 partials[Reductions + 1];
    Divisor<Index> splits, lines_in_row;
    Index lines, length, length_per_split, pass, rows;
    ReduceAxes<Index, sizeof...(Op), KeptRank, ReducedRank> axes;
  };

  struct Place : ReducePlace<Args, Index, Along> {
    int skipped;
  };

  template <class O>
  struct Held {
    Line<typename O::Stored, N> lines[holds_inputs ? Unroll : 1];
  };

  template <class T>
  struct Kept {
    Line<T, N> lines[Unroll + (Along && Ragged)];
  };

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
    CUOPS_INLINE Carry() { fill(*this, Reducer::nothing()); }
  };

  // One of a thread's lines.
  struct At {
    static constexpr int width = N;
    Place place;
    int u;
    bool ends_chain;

    template <class O> CUOPS_INLINE auto load() const { return load_at<O, N>(place); }
    template <class T> CUOPS_INLINE Line<T, N>& kept(Kept<T>& kept) const { return kept.lines[u]; }

    template <class O>
    CUOPS_INLINE auto load(const Held<O>& held) const {
      if constexpr (holds_inputs) return values_of<O>(held.lines[u]);
      else return load<O>();
    }

    template <class O, class T>
    CUOPS_INLINE void store(const Line<T, N>& line) const {
      if constexpr (O::access == Access::Interleaved && !lines_are_simd) {
        const char* start = place.template address<O>(0) - u * sizeof(typename O::Stored);
        const auto& stored = cast_line<typename O::Stored, signs>(line);
        Turntable<O, BlockSize, N>::shared().store(stored, u, start, place.exists ? place.skipped : N, {});
      } else {
        store_at<O>(place, line);
      }
    }

    template <class T>
    CUOPS_INLINE void add(Kept<T>& sums, const Line<T, N>& line) const {
      if (skips_line(!place.exists)) return;
      CUOPS_EACH_ELEMENT
      for (int k = 0; k < N; ++k) sums.lines[u].at[k] += line.at[k];
    }

    template <class Reducer, class T>
    CUOPS_INLINE void feed(States<Reducer>& states, const Line<T, N>& line) const {
      if (skips_line(!place.exists)) return;
      if constexpr (adds_lines<Reducer> && !lines_are_simd && Along && N >= 4) {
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
        for (int k = 0; k < N; ++k) {
          auto& state = states.recent.at[States<Reducer>::count == 1 ? 0 : k];
          const auto own = Reducer::of(cast<ReducedValue<Reducer>>(line.at[k]), place.position(k));
          state = Reducer::merge(state, Along && k < place.skipped ? Reducer::nothing() : own);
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
  // The group's first row, and how far it has gone from there.
  Index part, gone = 0;

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index task = Index(block.index) * (BlockSize / (C * W)) + block.rank() / (C * W);
    const Index tile = Split ? args.splits.divide(task) : task, split = task - tile * args.splits.value;
    // Threads without a row still take part in every exchange, and store nothing.
    const Index wanted = tile * C + block.rank() % C, line = lesser<Index>(wanted, args.lines - 1);
    Index kept = line, skipped = 0;
    if constexpr (!Along) {
      const Index row = args.lines_in_row.divide(line), row_length = args.axes.kept.extents[0].value;
      const Index in_row = (line - row * args.lines_in_row.value) * N;
      if constexpr (Ragged) skipped = N - lesser<Index>(N, row_length - in_row);
      kept = row * row_length + in_row - skipped;
    }
    const Index start = Split ? split * args.length_per_split : 0;
    const Index whole = Along && Ragged ? args.length - args.length % N : args.length;
    const bool exists = wanted < args.lines;
    const Index end = lesser<Index>(start + args.length_per_split, whole);
    RowProgram rows{args, block, kept, Split ? split : 0, start + block.rank() / C % W * (Along ? N : 1), exists ? end : 0, end, int(skipped), exists, wanted};
    Body::template run<RowProgram, Op...>(rows);
  }

  template <class O>
  CUOPS_INLINE Held<O> hold() const {
    Held<O> held;
    if constexpr (Resident) fetch(held, first);
    return held;
  }

  template <class T>
  CUOPS_INLINE Kept<T> zeros() const {
    Kept<T> sums;
    each(0, [&](At at) CUOPS_LAMBDA { fill(at.kept(sums), T(0)); });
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
    each(0, [&](At at) CUOPS_LAMBDA { store_at<O>(Shifted<Place>{at.place, offset}, at.kept(sums)); });
  }

  template <class O> CUOPS_INLINE auto load() const { return load_at<O, results>(place_at(0, 0, true)); }

  template <class O, class T>
  CUOPS_INLINE void store(const Line<T, results>& line) const {
    if (runs(Passes) && split == 0 && lane() == 0) store_at<O>(place_at(0, 0, exists), line);
  }

  template <class Visit, class... Inputs>
  CUOPS_INLINE void each(int pass, Visit visit, Inputs&... inputs) const {
    if (!runs(pass)) return;
    if constexpr (Resident) {
      CUOPS_UNROLL
      for (int u = 0; u < steps_over<Unroll>((end - first) / step); ++u) {
        visit(At{place_at(first, u, lines_are_simd || has_line(first, u)), u, (u + 1) % chain == 0});
      }
    } else {
      u32 steps = 0;
      const Index last = scans<Body> ? common_end + lane() * (Along ? N : 1) : end;
      for (Index start = first; start < last; start += Unroll * step) {
        (fetch(inputs, start), ...);
        const bool ends_chain = ++steps % (chain / (Unroll * N / States<SumOf<float, Index>>::count)) == 0;
        CUOPS_UNROLL
        for (int u = 0; u < Unroll; ++u) {
          const bool inside = (u == 0 && (lines_are_simd || !scans<Body>)) || has_line(start, u);
          visit(At{place_at(start, u, inside), u, ends_chain && u == 0});
        }
      }
    }
    if constexpr (Along && Ragged) {
      static_assert(W == 1, "only a CPU has tails");
      const Place last{{args, kept, args.length - N, true}, int(N - args.length % N)};
      if (split + 1 == args.splits.value) visit(At{last, Unroll, false});
    }
  }

  // Every thread of the row gets the result, which is only meant if its pass has ended.
  template <class T, class Reducer>
  CUOPS_INLINE Line<T, results> finish(States<Reducer>& states, int pass, int number) const {
    using State = typename Reducer::State;
    const auto& all = states.all();
    Line<T, results> finished;
    CUOPS_UNROLL
    for (int k = 0; k < results; ++k) {
      State state = Along ? fold(all, Merging<Reducer>{}) : all.at[k];
      char* partials = args.slots[sizeof...(Op)].pointer;
      const u64 row = (u64(kept) + k) * args.splits.value;
      if (Split && pass < args.pass) {
        for (Index part = lane(); part < args.splits.value; part += W) {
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
      const u64 row = (u64(kept) + k) * args.splits.value;
      for (Index part = lane(); pass < args.pass && part < split; part += W) state = Reducer::merge(state, read<State>(partials, row + part));
      carry.at[k] = lanes().template share<Reducer>(state);
      if (pass == args.pass && exists && lane() == 0 && k >= skipped) write(partials, row + split, carry.at[k]);
    }
  }

  // Replaces each element by the reduction of the row up to it.
  template <class Reducer, class T>
  CUOPS_INLINE void scan(const At& at, Carry<Reducer>& carry, Line<T, N>& line) const {
    if (skips_line(!at.place.exists || (Along && at.place.skipped))) {
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) line.at[k] = at.place.exists && k >= at.place.skipped ? line.at[k] : Reducer::nothing();
    }
    if constexpr (Along) scan_line<Reducer>(line);
    Line<T, results> before;
    CUOPS_UNROLL
    for (int k = 0; k < results; ++k) {
      const Prefix<T> own = lanes().template prefix<Reducer>(line.at[Along ? N - 1 : k]);
      before.at[k] = W == 1 ? carry.at[k] : Reducer::merge(carry.at[k], own.before);
      carry.at[k] = Reducer::merge(carry.at[k], own.total);
    }
    CUOPS_EACH_ELEMENT
    for (int k = 0; k < N; ++k) line.at[k] = Reducer::merge(of_row(before, k), line.at[k]);
  }

  CUOPS_INLINE bool runs(int pass) const { return !Split || pass == args.pass; }
  CUOPS_INLINE RowLanes<C, W, BlockSize> lanes() const { return {block}; }
  CUOPS_INLINE u32 lane() const { return block.rank() / C % W; }

  CUOPS_INLINE bool has_line(Index start, int u) const { return as_offset<Index>(end - start) > u * int(step); }

  CUOPS_INLINE Place place_at(Index start, int u, bool inside) const {
    return {{args, kept, start, inside, u * int(step)}, Along || !Ragged ? 0 : skipped};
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
    using Single = Operand<O::slot, T, typename O::Loop, Access::Strided, O::ElementAlignment::template word<0, sizeof(T)>()>;
    constexpr bool is_wide = !lines_are_simd && (O::access == Access::Forward || O::access == Access::Backward);
    const Addressed<O, Place> own(place);
    if constexpr (O::locates) load_line<O>(line, or_first_line(place));
    else if constexpr (O::counts || O::access == Access::Value) load_line<O>(line, place);
    else if (skips_line(!place.exists)) fill(line, T{});
    else if (is_wide && Ragged && place.skipped) load_line<Single>(line, own);
    else load_line<O>(line, own);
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
    constexpr bool is_packed = !lines_are_simd && sizeof(typename O::Stored) < 4 && O::access == Access::Forward && Along;
    if constexpr (is_packed) load_line<O>(line, or_first_line(place));
    else read_line<O>(line, place);
    return values_of<O>(line);
  }

  template <class O, class Where, class T, int Width>
  static CUOPS_INLINE void store_at(const Where& where, const Line<T, Width>& line) {
    const Addressed<O, Where> place(where);
    if (skips_line(!place.exists)) return;
    const Line<typename O::Stored, Width> stored = cast_line<typename O::Stored, signs>(line);
    if (!skips_line(Ragged && place.skipped)) return store_line<O, NoMask>(place, stored, Line<boolean, Width>());
    CUOPS_UNROLL
    for (int k = 0; k < Width; ++k) {
      if (k >= place.skipped) cuops::store<typename O::ElementAlignment>(place.template address<O>(k), stored.at[k]);
    }
  }

  template <class O>
  CUOPS_INLINE void fetch(Held<O>& held, Index start) const {
    if constexpr (holds_inputs && O::access == Access::Interleaved) {
      const char* start = place_at(0, 0, true).template address<O>(0);
      if constexpr (N > 1) load_interleaved<O>(held.lines, start);
      else Turntable<O, BlockSize, N>::shared().load(held.lines, start, block);
    } else if constexpr (holds_inputs) {
      CUOPS_UNROLL
      for (int u = 0; u < Unroll; ++u) read_line<O>(held.lines[u], place_at(start, u, has_line(start, u)));
    }
  }

  template <class Reducer, class T>
  static CUOPS_INLINE void scan_line(Line<T, N>& line) {
    CUOPS_UNROLL
    for (int k = 1; k < N; ++k) line.at[k] = Reducer::merge(line.at[k - 1], line.at[k]);
  }
};

}  // namespace cuops
