// The exact ALS step. A block forms a row's matrix, with the right-hand side as one more column, and
// solves it by Cholesky's elimination without square roots. Only the upper triangle is used.
//
// The matrix lies in shared memory if it fits, and in the workspace if not. A first launch forms the
// matrices of split rows' pieces, and the second adds them in order.
#pragma once

#include "kernels/als.cuh"

namespace cuops {

template <class T, class Rating, int D, bool IsOnChip, int Batch, int BlockSize, int LineWidth>
struct AlsCholesky {
  static constexpr int block_size = BlockSize;
  static constexpr int N = LineWidth;
  static constexpr int pitch = (D + N) / N * N;
  static constexpr u64 matrix_size = u64(D) * pitch;
  static constexpr int across = least<BlockSize, 16>;
  using Args = AlsArgs;
  using Part = Line<T, N>;
  enum Stage { Rows, Pieces };

  static CUOPS_INLINE void load_part(Part& part, const T* from) { load_into<Aligned<sizeof(Part)>>(part, reinterpret_cast<const char*>(from)); }

  // Calls `change(part, row, column)` on each line that reaches the upper triangle, from row `first` on.
  template <class Change>
  static CUOPS_INLINE void update(T* matrix, Block<BlockSize> block, u32 first, Change change) {
    for (u32 row = first + block.rank() / across; row < D; row += BlockSize / across) {
      for (u32 column = (row / N + block.rank() % across) * N; column < pitch; column += across * N) {
        Part part;
        load_part(part, matrix + row * pitch + column);
        change(part, row, column);
        store<Aligned<sizeof(Part)>>(reinterpret_cast<char*>(matrix + row * pitch + column), part);
      }
    }
    block.sync();
  }

  static CUOPS_INLINE void add_scaled(Part& part, T scale, const T* from) {
    Part other;
    load_part(other, from);
    CUOPS_UNROLL
    for (int k = 0; k < N; ++k) part.at[k] = math::fma(scale, other.at[k], part.at[k]);
  }

  static CUOPS_INLINE void add_entries(T* matrix, const Args& args, Block<BlockSize> block, const AlsTask& task) {
    alignas(32) CUOPS_SHARED T plain[Batch][D];
    alignas(32) CUOPS_SHARED T weighted[Batch][pitch];
    for (u64 first = task.first; first < task.end; first += Batch) {
      const u32 count = u32(lesser<u64>(Batch, task.end - first));
      for (u32 entry = block.rank() / across; entry < count; entry += BlockSize / across) {
        const auto weight = Confidence<T>::template of<Rating>(args, first + entry);
        const T* y = reinterpret_cast<const T*>(args.slots[Args::factors].pointer) + args.item(first + entry) * D;
        for (u32 column = block.rank() % across; column < D; column += across) {
          weighted[entry][column] = weight.extra * (plain[entry][column] = y[column]);
        }
        for (u32 column = D + block.rank() % across; column < pitch; column += across) weighted[entry][column] = weight.target;
      }
      block.sync();
      update(matrix, block, 0, [&](Part& part, u32 row, u32 column) CUOPS_LAMBDA {
        // Summed apart, so that small terms are not lost one by one against a large total.
        Part batch;
        fill(batch, T(0));
        for (u32 entry = 0; entry < count; ++entry) add_scaled(batch, plain[entry][row], &weighted[entry][column]);
        CUOPS_UNROLL
        for (int k = 0; k < N; ++k) part.at[k] += batch.at[k];
      });
    }
  }

  // Leaves the solution in the last column. Returns whether every pivot stood clear of rounding errors.
  static CUOPS_INLINE bool solve(T* matrix, const Args& args, Block<BlockSize> block) {
    CUOPS_SHARED T least_pivot[D];
    for (u32 row = block.rank(); row < D; row += BlockSize) least_pivot[row] = T(args.tolerance) * matrix[row * pitch + row];
    block.sync();
    bool is_regular = true;
    for (u32 step = 0; step < D; ++step) {
      const T* pivot_row = matrix + step * pitch;
      is_regular &= pivot_row[step] > least_pivot[step];
      const T reciprocal = -1 / pivot_row[step];
      update(matrix, block, step + 1, [&](Part& part, u32 row, u32 column) CUOPS_LAMBDA {
        add_scaled(part, pivot_row[row] * reciprocal, pivot_row + column);
      });
    }
    for (u32 step = D - 1; step > 0; --step) {
      const T known = matrix[step * pitch + D] / matrix[step * pitch + step];
      for (u32 row = block.rank(); row < step; row += BlockSize) {
        matrix[row * pitch + D] = math::fma(-known, matrix[row * pitch + step], matrix[row * pitch + D]);
      }
      block.sync();
    }
    return is_regular;
  }

  static CUOPS_INLINE void solve_row(T* matrix, const Args& args, Block<BlockSize> block, u64 number) {
    const AlsTask task = args.task(number);
    const bool is_empty = task.first == task.end;
    bool is_regular = true;
    if (!is_empty) {
      const T* gram = reinterpret_cast<const T*>(args.slots[Args::gram].pointer);
      for (u32 row = block.rank() / across; row < D; row += BlockSize / across) {
        for (u32 column = block.rank() % across; column < D; column += across) matrix[row * pitch + column] = gram[row * D + column];
        for (u32 column = D + block.rank() % across; column < pitch; column += across) matrix[row * pitch + column] = 0;
      }
      block.sync();
      for (u32 row = block.rank(); row < D; row += BlockSize) matrix[row * pitch + row] += args.number<T>(Args::regularization);
      block.sync();
      if (number < args.whole_rows) add_entries(matrix, args, block, task);
      for (u64 piece = task.first; number >= args.whole_rows && piece < task.end; ++piece) {
        const T* of_piece = reinterpret_cast<const T*>(args.slots[Args::workspace].pointer) + piece * matrix_size;
        update(matrix, block, 0, [&](Part& part, u32 row, u32 column) CUOPS_LAMBDA { add_scaled(part, 1, of_piece + row * pitch + column); });
      }
      is_regular = solve(matrix, args, block);
    }
    for (u32 row = block.rank(); row < D; row += BlockSize) {
      write(args.slots[Args::out].pointer, task.owner * D + row, is_empty ? T(0) : matrix[row * pitch + D] / matrix[row * pitch + row]);
    }
    if (block.rank() == 0) write(args.slots[Args::failures].pointer, task.owner, boolean{!is_regular});
    block.sync();
  }

  // The workspace has a matrix for each piece, and then one for each block.
  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    alignas(32) CUOPS_SHARED T on_chip[IsOnChip ? matrix_size : 1];
    T* workspace = reinterpret_cast<T*>(args.slots[Args::workspace].pointer);
    if (args.stage == Pieces) {
      T* matrix = workspace + block.index * matrix_size;
      for (u32 at = block.rank(); at < matrix_size; at += BlockSize) matrix[at] = 0;
      add_entries(matrix, args, block, args.task(args.whole_rows + args.split_rows + block.index));
      return;
    }
    T* matrix = IsOnChip ? on_chip : workspace + (args.pieces + block.index) * matrix_size;
    for (u64 number = block.index; number < args.whole_rows + args.split_rows; number += args.blocks) solve_row(matrix, args, block, number);
  }
};

}  // namespace cuops
