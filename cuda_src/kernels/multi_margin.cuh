// The multi-margin loss and its gradient, from one read of each row.
//
// Every element of the gradient is written once: the other classes' as they stream by, and the
// target's when the row's slopes have been summed. A split row is summed by a second launch.
#pragma once

#include "functors/loss.cuh"
#include "kernels/reduce_merge.cuh"

namespace cuops {

// A total leaves one sum for each block, for kernels/reduce_merge.cuh.
enum class LossOutput { None, EachRow, Total };

template <class X, class Target, class Weight, class Upstream, class Gradient, LossOutput Loss, int Power, class Index,
          bool FromPartials, Edges Has, int W, int BlockSize, int LineWidth, int Unroll>
struct MultiMargin {
  static constexpr int block_size = BlockSize;
  static constexpr bool has_gradient = Gradient::access != Access::Absent;
  using Stored = typename X::Stored;
  using T = Computed<Stored>;
  // A row's loss, and the sum of its slopes.
  using Sums = SumOf<Complex<T>, Index>;

  enum { x, target, weight, upstream, margin, loss, gradient, workspace, slot_count };
  struct Args {
    Slot slots[slot_count];
    double gradient_scale;
    i64 x_stride, target_stride, weight_stride, upstream_stride;
    u64 partials_offset, partials_per_row;
    RowTasks<Index> tasks;
  };

  struct Row {
    const char* scores;
    char* slopes;
    Index label;
    T base, weight, slope_scale;

    // Lines `first`, `first + W` and so on, up to `end`.
    template <int N, int Count, class Start>
    CUOPS_INLINE Complex<T> take(Index first, Index end, Start start) const {
      Line<T, N> losses, steepness;
      fill(losses, T(0));
      fill(steepness, T(0));
      for (Index line = first; line < end; line += W * Count) {
        Line<Stored, N> raw[Count];
        CUOPS_UNROLL
        for (int u = 0; u < Count; ++u) {
          if (line + u * W < end) load_from_row<X>(raw[u], scores, start(line + u * W));
        }
        CUOPS_UNROLL
        for (int u = 0; u < Count; ++u) {
          if (!skips_line(line + u * W >= end)) take_line(cast_line<T>(raw[u]), start(line + u * W), losses, steepness);
        }
      }
      return {fold(losses, Plus{}), fold(steepness, Plus{})};
    }

    template <int N>
    CUOPS_INLINE void take_line(const Line<T, N>& line, Index first, Line<T, N>& losses, Line<T, N>& steepness) const {
      const u32 label_at = u32(lesser<Index>(label - first, N));
      Line<T, N> scaled;
      CUOPS_UNROLL
      for (int k = 0; k < N; ++k) {
        const T any = hinge(base + line.at[k]), h = u32(k) == label_at ? T(0) : any;
        const T slope = Power == 1 ? hinge_slope(h) : 2 * h;
        losses.at[k] += Power == 1 ? h : h * h;
        steepness.at[k] += slope;
        scaled.at[k] = slope * slope_scale;
      }
      if constexpr (has_gradient) {
        if (label_at == N) return store_in_row<Gradient>(slopes, first, scaled);
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) {
          if (u32(k) != label_at) write(slopes, first + k, cast<Stored>(scaled.at[k]));
        }
      }
    }
  };

  // A target that is no class makes the whole row NaN.
  static CUOPS_INLINE Row row_at(const Args& args, i64 row) {
    const Index classes = args.tasks.length;
    const char* scores = args.slots[x].pointer + row * args.x_stride;
    const u64 label = element_of<Target>(args.slots[target], args.target_stride, row);
    T base = not_a_number<T>(), share = not_a_number<T>();
    if (label < classes) {
      base = bit_cast<T>(args.slots[margin].value) - cast<T>(load<Stored, typename X::ElementAlignment>(scores + label * sizeof(Stored)));
      share = element_of<Weight>(args.slots[weight], args.weight_stride, label) / T(classes);
    }
    const T slope_scale = share * (element_of<Upstream>(args.slots[upstream], args.upstream_stride, row) * T(args.gradient_scale));
    char* slopes = has_gradient ? args.slots[gradient].pointer + u64(row) * classes * sizeof(Stored) : nullptr;
    return {scores, slopes, Index(lesser<u64>(label, classes)), base, share, slope_scale};
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Group<W, BlockSize> group{block};
    const auto task = args.tasks.of(group);
    const Row row = row_at(args, task.row);
    Complex<T> sums;
    if constexpr (FromPartials) {
      const char* partials = args.slots[workspace].pointer + args.partials_offset;
      sums = merge_partials<Sums>(RowLanes<1, W, BlockSize>{block}, partials, task.row * args.partials_per_row, 1, args.partials_per_row);
    } else {
      const auto cut = RowCut<Index, LineWidth, Has>::template of<Stored>(has_gradient ? row.slopes : row.scores, args.tasks.length);
      sums = row.template take<LineWidth, Unroll>(args.tasks.first_line(task) + group.lane(), args.tasks.end_line(task, cut.lines),
                                                  [&](Index line) CUOPS_LAMBDA { return cut.line_start(line); });
      if (Has != Edges::None && task.exists && task.split == 0) {
        sums = Sums::merge(sums, row.template take<1, 1>(group.lane(), cut.edges, [&](Index edge) CUOPS_LAMBDA { return cut.edge_at(edge); }));
      }
      sums = group.reduce(sums, Merging<Sums>{});
    }

    const bool reports = task.exists && group.lane() == 0;
    if (args.tasks.is_split()) {
      if (reports) write(args.slots[workspace].pointer + args.partials_offset, task.number, sums);
      return;
    }
    if (has_gradient && reports && row.label < args.tasks.length) {
      write(row.slopes, row.label, cast<Stored>(T(0) - sums.im * row.slope_scale));
    }
    if constexpr (Loss == LossOutput::EachRow) {
      if (reports) write(args.slots[loss].pointer, task.row, cast<Stored>(sums.re * row.weight));
    } else if constexpr (Loss == LossOutput::Total) {
      const T total = Group<BlockSize>{block}.sum(reports ? sums.re * row.weight : T(0));
      if (block.rank() == 0) write(args.slots[workspace].pointer, block.index, total);
    }
  }
};

}  // namespace cuops
