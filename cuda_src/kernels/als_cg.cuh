// The ALS step by conjugate gradients. No row's matrix is ever formed: each round multiplies it by
// one vector, from the row's entries.
//
// A group solves a whole row in its registers. A split row takes two launches a round, in which
// groups sum over its pieces, and one group then adds those sums, in order, and takes the step.
#pragma once

#include "core/factors.cuh"
#include "kernels/als.cuh"

namespace cuops {

template <class T, class Rating, bool HasStart, int D, int W, int BlockSize, int LineWidth, int Unroll>
struct AlsConjugateGradients {
  static_assert(W == warp_size || W == BlockSize, "groups take different paths, so each must synchronise alone");
  static constexpr int block_size = BlockSize;
  using Args = AlsArgs;
  using Row = Factors<T, D, W, LineWidth>;
  using Lanes = Group<W, BlockSize>;
  // Later rounds find a row's factors in the cache. Past its last entry come, as a rule, the next task's.
  static constexpr int entries_ahead = 16;
  enum Stage { WholeRows, Pieces, SplitRows };

  static CUOPS_INLINE void load_start(Row& x, const Args& args, u64 row, u32 lane) {
    if constexpr (HasStart) x.load_row(args.slots[Args::start].pointer, row, lane);
    else x.clear();
  }

  // Adds the entries' part of the product with `v`. Round 0 also takes away the right-hand side.
  template <int Count>
  static CUOPS_INLINE void add_entries(Row& sum, const Row& v, const Args& args, Lanes group, u64 at, u64 end, u64 round) {
    for (; at + Count <= end; at += Count) {
      Row y[Count];
      Several<T, Count> dots;
      for (int u = 0; looks_ahead && round == 0 && u < Count; ++u) {
        prefetch<D * sizeof(T)>(args.slots[Args::factors].pointer + args.item(lesser(at + u + entries_ahead, args.entries - 1)) * (D * sizeof(T)));
      }
      CUOPS_UNROLL
      for (int u = 0; u < Count; ++u) y[u].load_row(args.slots[Args::factors].pointer, args.item(at + u), group.lane());
      CUOPS_UNROLL
      for (int u = 0; u < Count; ++u) dots.at[u] = y[u].partial_dot(v);
      dots = group.sum(dots);
      CUOPS_UNROLL
      for (int u = 0; u < Count; ++u) {
        const auto weight = Confidence<T>::template of<Rating>(args, at + u);
        sum.add(math::fma(weight.extra, dots.at[u], round == 0 ? -weight.target : T(0)), y[u]);
      }
    }
    if constexpr (Count > 1) add_entries<1>(sum, v, args, group, at, end, round);
  }

  struct Solver {
    // `direction` is the vector to multiply by next: the start in round 0.
    Row x, residual, direction;
    Several<T, 2> norms;  // the residual's square, and the square at which it has converged

    // Takes the entries' part of the product.
    CUOPS_INLINE void advance(Row& product, const Args& args, Lanes group, u64 round) {
      alignas(32) CUOPS_SHARED T spread[Lanes::per_block][D];
      direction.store_row(reinterpret_cast<char*>(spread), group.place_in_block(), group.lane());
      group.sync();
      for (int column = 0; column < D; ++column) {
        Row of_gram;
        of_gram.load_row(args.slots[Args::gram].pointer, column, group.lane());
        product.add(spread[group.place_in_block()][column], of_gram);
      }
      group.sync();
      product.add(args.number<T>(Args::regularization), direction);

      T step = 1;
      if (round == 0) {
        residual.clear();
      } else {
        const T curvature = group.sum(direction.partial_dot(product));
        // Past convergence, a step would only magnify rounding errors. NaN is let through.
        step = norms.at[0] <= norms.at[1] || curvature <= 0 ? T(0) : norms.at[0] / curvature;
        x.add(step, direction);
      }
      residual.add(-step, product);
      const T norm = group.sum(residual.partial_dot(residual));
      direction.blend(round == 0 || step == 0 ? T(0) : norm / norms.at[0], 1, residual);
      norms = {{norm, round == 0 ? norm * T(args.tolerance) : norms.at[1]}};
    }
  };

  // The workspace has a row for each piece's sum, three for each split row, and then their norms.
  static CUOPS_INLINE void advance_split_row(Solver& solver, const Args& args, Lanes group, u64 number) {
    const u32 lane = group.lane();
    const AlsTask task = args.task(args.whole_rows + number);
    char* workspace = args.slots[Args::workspace].pointer;
    const u64 saved = args.pieces + 3 * number;
    char* saved_norms = workspace + (args.pieces + 3 * args.split_rows) * (D * sizeof(T));
    if (args.round == 0) {
      load_start(solver.x, args, task.owner, lane);
      solver.direction = solver.x;
    } else {
      solver.direction.load_row(workspace, saved, lane);
      solver.x.load_row(workspace, saved + 1, lane);
      solver.residual.load_row(workspace, saved + 2, lane);
      solver.norms = read<Several<T, 2>>(saved_norms, number);
    }
    Row product, part;
    product.clear();
    for (u64 piece = task.first; piece < task.end; ++piece) {
      part.load_row(workspace, piece, lane);
      product.add(1, part);
    }
    solver.advance(product, args, group, args.round);
    solver.direction.store_row(workspace, saved, lane);
    solver.x.store_row(workspace, saved + 1, lane);
    solver.residual.store_row(workspace, saved + 2, lane);
    if (lane == 0) write(saved_norms, number, solver.norms);
    solver.x.store_row(args.slots[Args::out].pointer, task.owner, lane);
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Lanes group{block};
    const u64 number = group.template number<u64>();
    Solver solver;
    Row product;
    if (args.stage == WholeRows && number < args.whole_rows) {
      const AlsTask task = args.task(number);
      load_start(solver.x, args, task.owner, group.lane());
      solver.direction = solver.x;
      if (task.first == task.end) solver.x.clear();
      for (u64 round = 0; round < args.rounds && task.first < task.end; ++round) {
        product.clear();
        add_entries<Unroll>(product, solver.direction, args, group, task.first, task.end, round);
        solver.advance(product, args, group, round);
      }
      solver.x.store_row(args.slots[Args::out].pointer, task.owner, group.lane());
    } else if (args.stage == Pieces && number < args.pieces) {
      const AlsTask task = args.task(args.whole_rows + args.split_rows + number);
      if (args.round == 0) load_start(solver.direction, args, args.task(args.whole_rows + task.owner).owner, group.lane());
      else solver.direction.load_row(args.slots[Args::workspace].pointer, args.pieces + 3 * task.owner, group.lane());
      product.clear();
      add_entries<Unroll>(product, solver.direction, args, group, task.first, task.end, args.round);
      product.store_row(args.slots[Args::workspace].pointer, number, group.lane());
    } else if (args.stage == SplitRows && number < args.split_rows) {
      advance_split_row(solver, args, group, number);
    }
  }
};

}  // namespace cuops
