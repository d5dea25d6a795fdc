// The tiled path of the map family, for operands that disagree on the fastest axis.
//
// x is the output's fastest axis, and y that of the staged inputs. A block takes one tile. Staged
// inputs are read in lines along y and leave shared memory in lines along x, so every access to
// global memory is contiguous. Unless Ragged, the line width divides both extents, and a line is all
// in or all out.
#pragma once

#include "core/indexing.cuh"
#include "kernels/map.cuh"

namespace cuops {

template <class Operation, class Index, int Rank, int LinesAlongX, bool Ragged, int BlockSize, int LineWidth,
          int Unroll>
struct TiledMap {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  static constexpr int tile_x = LinesAlongX * N;
  static constexpr int tile_y = BlockSize * Unroll / LinesAlongX;
  static constexpr int lines_along_y = tile_y / N;
  static_assert(lines_along_y * N * LinesAlongX == BlockSize * Unroll, "a tile is whole lines both ways");

  struct Args {
    Slot slots[Operation::operands];
    Index extent_x, extent_y;
    Index strides[Operation::operands][2];
    Indexer<Index, Rank, Operation::operands> tiles;
  };

  // The line that starts at (x, y) of a tile, and runs along x, or along y if Staged. A Whole tile checks no bound.
  template <bool Staged, bool Whole>
  struct Cursor {
    const Args& args;
    Index tile;
    u32 x, y;

    template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[Op::slot]; }
    template <class Op> CUOPS_INLINE i64 stride() const { return as_offset(args.strides[Op::slot][Staged]); }

    CUOPS_INLINE bool fits_x(u32 at) const { return Whole || at < args.extent_x - args.tiles.template coordinate<0>(tile) * tile_x; }
    CUOPS_INLINE bool fits_y(u32 at) const { return Whole || at < args.extent_y - args.tiles.template coordinate<1>(tile) * tile_y; }
    CUOPS_INLINE bool inside() const { return fits_x(x) & fits_y(y); }
    CUOPS_INLINE bool holds(int k) const { return !Ragged || (Staged ? fits_y(y + k) : fits_x(x + k)); }
    CUOPS_INLINE bool within_row() const { return holds(N - 1); }

    template <class Op>
    CUOPS_INLINE char* address(int k) const {
      const Index(&strides)[2] = args.strides[Op::slot];
      const Index start = args.tiles.offset(Op::slot, tile) + x * strides[0] + y * strides[1];
      return slot<Op>().pointer + as_offset(Index(start + k * strides[Staged]));
    }
  };

  template <bool Staged, bool Whole>
  struct Share {
    const Args& args;
    Block<BlockSize> block;
    char* tiles;

    CUOPS_INLINE Cursor<Staged, Whole> line(int u) const {
      constexpr u32 per_row = Staged ? lines_along_y : LinesAlongX;
      // Sizes are powers of two, so the thread's part and the unrolled part never carry.
      const u32 along = (block.rank() % per_row + u * BlockSize % per_row) * N;
      const u32 across = block.rank() / per_row + u * BlockSize / per_row;
      return {args, Index(block.index), Staged ? across : along, Staged ? along : across};
    }

    template <class Op>
    CUOPS_INLINE Lines<Op, N, Unroll> fetch() const {
      return load_lines<Op, N, Unroll>(Share<Op::access == Access::Staged, Whole>{args, block, tiles});
    }

    template <class... Op>
    CUOPS_INLINE void arrange(Lines<Op, N, Unroll>&... lines) const {
      (stage(Share<true, Whole>{args, block, tiles}, lines), ...);
      block.sync();
      (unstage(*this, lines), ...);
    }
  };

  // Element (x, y) of an operand's tile. The lines of each row are permuted by x, so that a warp
  // reading down the rows meets different banks.
  template <class Op>
  static CUOPS_INLINE char* staged_address(char* tiles, u32 x, u32 y) {
    char* tile = tiles + tile_x * tile_y * Operation::template staged_bytes<Op::slot>;
    return tile + (x * tile_y + (y ^ (x / N % lines_along_y * N))) * Op::staged_bytes;
  }

  template <class Op, bool Whole>
  static CUOPS_INLINE void stage(const Share<true, Whole>& share, const Lines<Op, N, Unroll>& lines) {
    if constexpr (Op::access == Access::Staged) {
      CUOPS_UNROLL
      for (int u = 0; u < Unroll; ++u) {
        const auto cursor = share.line(u);
        char* first = staged_address<Op>(share.tiles, cursor.x, cursor.y);
        if (cursor.inside()) store<Aligned<sizeof(lines.at[u])>>(first, lines.at[u]);
      }
    }
  }

  template <class Op, bool Whole>
  static CUOPS_INLINE void unstage(const Share<false, Whole>& share, Lines<Op, N, Unroll>& lines) {
    if constexpr (Op::access == Access::Staged) {
      using T = typename Op::Stored;
      CUOPS_UNROLL
      for (int u = 0; u < Unroll; ++u) {
        const auto cursor = share.line(u);
        const char* first = staged_address<Op>(share.tiles, cursor.x, cursor.y);
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) lines.at[u].at[k] = load<T, Aligned<sizeof(T)>>(first + k * tile_y * sizeof(T));
      }
    }
  }

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    alignas(32) CUOPS_SHARED char tiles[tile_x * tile_y * Operation::template staged_bytes<Operation::operands>];
    // Only narrow lines take so many checks that a second copy of the code pays.
    if constexpr (!lines_are_simd && N <= 2) {
      if (Cursor<false, false>{args, Index(block.index), tile_x - 1, tile_y - 1}.inside()) {
        return Operation::template run<N, Unroll>(Share<false, true>{args, block, tiles});
      }
    }
    Operation::template run<N, Unroll>(Share<false, false>{args, block, tiles});
  }
};

}  // namespace cuops
