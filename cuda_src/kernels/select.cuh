// What the selection kernels share: a block walks its part of a row, and sees keys.
#pragma once

#include "core/keys.cuh"
#include "core/row.cuh"
#include "functors/reduce.cuh"

namespace cuops {

// Rows of X. With Excludes, each row has a list of positions, counted from `first_excluded` before
// its start, which are first overwritten with NaN.
template <class X, class Word, Order By, bool Excludes, Edges Has, int BlockSize, int LineWidth, int Unroll>
struct SelectFrom {
  static constexpr int block_size = BlockSize;
  using Stored = typename X::Stored;
  using Index = Word;
  using Task = typename RowTasks<Word>::Task;
  static constexpr bool holds_keys = is_same<Stored, Key<Word>>;

  enum { x, excluded_starts, excluded, keys, scales, workspace, slot_count };
  struct Args {
    Slot slots[slot_count];
    i64 stride;
    u64 k, first_excluded, states_offset, states_per_row, round, rounds;
    RowTasks<Word> tasks;
  };

  // A thread's lines of one step. Those from `count` on were not loaded.
  template <int N, int Count>
  struct Tile {
    static constexpr int width = N, size = Count;
    Line<Stored, N> lines[Count];
    const char* row;
    Word first;
    int count;

    CUOPS_INLINE Word position(u32 u, u32 k) const { return first + u * BlockSize * N + k; }
    CUOPS_INLINE Key<Word> key(int u, int k) const { return key_of(lines[u].at[k], position(u, k)); }

    // No better than the best of these keys, and better than any worse key of another tile.
    CUOPS_INLINE Key<Word> bound() const {
      Key<Word> best{0, 0};
      CUOPS_UNROLL
      for (int u = 0; u < Count; ++u) {
        if (skips_line(u >= count)) continue;
        Line<Word, N> ranks;
        CUOPS_EACH_ELEMENT
        for (int k = 0; k < N; ++k) ranks.at[k] = rank_of<Word, By>(lines[u].at[k]);
        const Word most = fold(ranks, [](Word a, Word b) CUOPS_LAMBDA { return greater(a, b); });
        if (u == 0 || most > best.rank) best = Key<Word>::of(most, position(u, N - 1));
      }
      return best;
    }

    CUOPS_INLINE Key<Word> key_from_memory(u32 element) const {
      const Word at = position(element / N, element % N);
      return key_of(load<Stored, typename X::ElementAlignment>(row + u64(at) * sizeof(Stored)), at);
    }
  };

  static CUOPS_INLINE Key<Word> key_of(Stored value, Word position) {
    if constexpr (holds_keys) return value;
    else return Key<Word>::of(rank_of<Word, By>(value), position);
  }

  static CUOPS_INLINE char* row_of(const Args& args, const Task& task) {
    return args.slots[X::slot].pointer + i64(task.row) * args.stride;
  }

  static CUOPS_INLINE void exclude(const Args& args, const Task& task, Block<BlockSize> block) {
    if constexpr (Excludes) {
      const i64 end = read<i64>(args.slots[excluded_starts].pointer, task.row + 1);
      for (i64 at = read<i64>(args.slots[excluded_starts].pointer, task.row) + block.rank(); at < end; at += BlockSize) {
        const u64 position = read<i32>(args.slots[excluded].pointer, at) - args.first_excluded;
        if (position < args.tasks.length) write(row_of(args, task), position, not_a_number<Stored>());
      }
      block.sync();
    }
  }

  // A task's part of its row. All threads call `visit` equally often, so it may hold barriers.
  struct Part {
    Block<BlockSize> block;
    const char* row;
    RowCut<Word, LineWidth, Has> cut;
    Word first, end;

    CUOPS_INLINE Part(const Args& args, const Task& task, Block<BlockSize> block)
        : block(block),
          row(row_of(args, task)),
          cut(decltype(cut)::template of<Stored>(row, args.tasks.length)),
          first(args.tasks.first_line(task)),
          end(args.tasks.end_line(task, cut.lines)) {}

    template <class Visit>
    CUOPS_INLINE void visit_from(Word line, Visit visit) const {
      Tile<LineWidth, Unroll> tile;
      tile.row = row;
      tile.first = cut.line_start(line);
      tile.count = 0;
      CUOPS_UNROLL
      for (int u = 0; u < Unroll; ++u) {
        if (line + u * BlockSize >= end) continue;
        load_from_row<X>(tile.lines[u], row, u64(tile.first) + u * BlockSize * LineWidth);
        tile.count = u + 1;
      }
      visit(tile);
    }

    // The first line of the tile that has this position.
    CUOPS_INLINE Word tile_of(Word position) const {
      const Word line = (position - cut.head) / LineWidth;
      return line - line % (BlockSize * Unroll) + line % BlockSize;
    }

    template <class Visit>
    CUOPS_INLINE void each_tile(Visit visit) const {
      for (Word step = first; step < end; step += BlockSize * Unroll) visit_from(step + block.rank(), visit);
    }

    template <class Visit>
    CUOPS_INLINE void each_edge(Visit visit) const {
      for (Word step = 0; Has != Edges::None && first == 0 && step < cut.edges; step += BlockSize) {
        Tile<1, 1> tile;
        tile.row = row;
        tile.first = cut.edge_at(step + block.rank());
        tile.count = step + block.rank() < cut.edges;
        if (tile.count) load_from_row<X>(tile.lines[0], row, tile.first);
        visit(tile);
      }
    }
  };
};

}  // namespace cuops
