// The banded path of the map family: a thread takes a line along x in each of `Rows` neighbouring rows y, and works
// out an index once for all of them.
//
// In a stencil, shifted views of one array are read through one pointer, so the compiler loads what they share once.
// For a short axis, such as an image's channels, the rows are that whole axis, and are turned in registers.
#pragma once

#include "core/indexing.cuh"
#include "kernels/map.cuh"

namespace cuops {

// An operand with the strides of slot `Guide`, that starts so many rows and elements from slot `Anchor`.
template <class Op, int Guide, int Anchor, int Down, int Right>
struct Placed : Op {
  static constexpr int guide = Guide, anchor = Anchor, down = Down, right = Right;
};

// Unless Ragged, no band is cut short by either extent, and a thread may take several, a block's width apart.
template <class Operation, class Index, int Rank, bool Ragged, int Bands, int BlockSize, int LineWidth, int Rows>
struct BandedMap {
  static constexpr int block_size = BlockSize;

  struct Args {
    Slot slots[Operation::operands];
    Index count, extent_x, extent_y;
    Index strides[Operation::operands][2];
    Indexer<Index, Rank, Operation::operands> bands;
  };

  // It is its own cursor.
  template <int N, int Count>
  struct Share {
    const Args& args;
    Index band;
    int x, y;

    // Past the last band, it repeats the first one's work.
    CUOPS_INLINE Share line(int u) const {
      const Index wanted = band + u / Rows * BlockSize;
      return {args, u < Rows || wanted < args.count ? wanted : band, x, y + u % Rows};
    }

    CUOPS_INLINE bool inside() const { return true; }
    CUOPS_INLINE bool holds(int) const { return true; }
    CUOPS_INLINE bool within_row() const { return true; }
    template <class Op> CUOPS_INLINE const Slot& slot() const { return args.slots[Op::slot]; }
    template <class... Fetched> CUOPS_INLINE void arrange(Fetched&...) const {}

    template <class Op>
    CUOPS_INLINE i64 stride() const {
      constexpr i64 size = sizeof(typename Op::Stored);
      if constexpr (Op::access == Access::Forward) return size;
      else if constexpr (Op::access == Access::Interleaved) return size * Rows;
      else return as_offset(args.strides[Op::guide][0]);
    }

    template <class Op>
    CUOPS_INLINE char* address(int k) const {
      const i64 pitch = Op::access == Access::Interleaved ? sizeof(typename Op::Stored) : as_offset(args.strides[Op::guide][1]);
      char* corner = args.slots[Op::anchor].pointer + as_offset(args.bands.offset(Op::guide, band));
      return corner + (y + Op::down) * pitch + (x + k + Op::right) * stride<Op>();
    }

    template <class Op>
    CUOPS_INLINE Lines<Op, N, Count> fetch() const {
      if constexpr (Op::access == Access::Interleaved && Count >= Rows && !lines_are_simd) {
        Lines<Op, N, Count> lines;
        CUOPS_UNROLL
        for (int first = 0; first < Count; first += Rows) {
          Line<typename Op::Stored, N * Rows> all;
          load_into<typename Op::template LineAlignment<N>>(all, line(first).template address<Op>(0));
          CUOPS_UNROLL
          for (int k = 0; k < N * Rows; ++k) lines.at[first + k % Rows].at[k / Rows] = all.at[k];
        }
        return lines;
      } else {
        return load_lines<Op, N, Count>(*this);
      }
    }
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Index band = Index(block.index) * (Bands * BlockSize) + block.rank();
    if (band >= args.count) return;
    const Index columns = args.extent_x - args.bands.template coordinate<0>(band) * LineWidth;
    const Index rows = args.extent_y - args.bands.template coordinate<1>(band) * Rows;
    if (!skips_line(Ragged && (columns < LineWidth || rows < Rows))) {
      return Operation::template run<LineWidth, Bands * Rows>(Share<LineWidth, Bands * Rows>{args, band, 0, 0});
    }
    CUOPS_KEEP_LOOP
    for (int y = 0; y < Rows && y < rows; ++y) {
      CUOPS_KEEP_LOOP
      for (int x = 0; x < LineWidth && x < columns; ++x) Operation::template run<1, 1>(Share<1, 1>{args, band, x, y});
    }
  }
};

// Long lines are turned in many registers.
template <class Operation, class Index, int Rank, bool Ragged, int Bands, int BlockSize, int Rows>
constexpr int resident_blocks<BandedMap<Operation, Index, Rank, Ragged, Bands, BlockSize, 8, Rows>> = 1;

}  // namespace cuops
