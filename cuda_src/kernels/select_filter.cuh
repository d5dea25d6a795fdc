// The k best keys of each row, for a small k, from one read.
//
// The k best keys lie in the k tiles with the best maxima. So those tiles are selected first, and only they are read
// again, which makes the cost nearly independent of the order of the values.
//
// In both selections, keys that reach a floor collect in shared memory. When that is full, all but the k best are
// dropped, which raises the floor. Split rows leave k keys each, and this same kernel selects from those.
#pragma once

#include "core/network.cuh"
#include "kernels/reduce_merge.cuh"
#include "kernels/select.cuh"

namespace cuops {

// Unless Scale is void, it is the reducer that also gathers what a softmax needs of the row.
// K is a power of two that is at least k.
template <class From, class Scale, int K, int Capacity>
struct FilterSelect {
  static constexpr int block_size = From::block_size;
  static constexpr bool scales = !is_same<Scale, void>;
  using Args = typename From::Args;
  using Word = typename From::Index;
  using Reducer = Either<scales, Scale, SoftmaxScaleOf<float, Word>>;
  using State = typename Reducer::State;

  struct Collector {
    Block<block_size> block;
    Key<Word>* keys;
    u32* count;
    u32 wanted;
    Key<Word> floor;

    // The few keys that may reach the floor are read again, from the cache, so that no line stays in registers.
    template <class Tile>
    CUOPS_INLINE void offer(const Tile& tile) {
      static_assert(Tile::size * Tile::width <= 32, "an element is a bit of the mask");
      u32 pending = 0;
      CUOPS_UNROLL
      for (int u = 0; u < Tile::size; ++u) {
        if (skips_line(u >= tile.count)) continue;
        CUOPS_UNROLL
        for (int k = 0; k < Tile::width; ++k) pending |= u32(tile.key(u, k).rank >= floor.rank) << (u * Tile::width + k);
      }
      take(pending, [&](u32 element) CUOPS_LAMBDA { return tile.key_from_memory(element); });
    }

    // Returns how many keys are left.
    CUOPS_INLINE u32 cut_down_if_over(u32 most) {
      const u32 held = *count;
      block.sync();
      if (held > most) floor = keep_best(block, keys, held, wanted, count);
      return held > most ? wanted : held;
    }

    template <class KeyOf>
    CUOPS_INLINE void take(u32 pending, KeyOf key_of) {
      for (;; floor = keep_best(block, keys, Capacity, wanted, count)) {
        for (; pending; pending &= pending - 1) {
          const Key<Word> key = key_of(lowest_bit(pending));
          if (key < floor) continue;
          const u32 place = shared_add(count, 1);
          if (place >= Capacity) break;
          keys[place] = key;
        }
        if (!sync_block_any(pending != 0)) return;
      }
    }
  };

  // A line at a time, so that the exponentials do not wait for each other.
  template <class Tile>
  static CUOPS_INLINE State absorb(State state, const Tile& tile) {
    using T = decltype(State::most);
    CUOPS_UNROLL
    for (int u = 0; u < Tile::size; ++u) {
      if (skips_line(u >= tile.count)) continue;
      const auto& x = cast_line<T>(tile.lines[u]);
      const T most = fold(x, [](T a, T b) CUOPS_LAMBDA { return math::larger(a, b); });
      Line<T, Tile::width> terms;
      CUOPS_UNROLL
      for (int k = 0; k < Tile::width; ++k) terms.at[k] = exp_of_gap(x.at[k] - (most == worst<T, true>() ? T(0) : most));
      state = Reducer::merge(state, {most, fold(terms, Plus{}) - 1});
    }
    return state;
  }

  static CUOPS_INLINE void run(const Args& args, Block<block_size> block) {
    CUOPS_SHARED Key<Word> keys[Capacity < block_size ? block_size : Capacity];
    CUOPS_SHARED u32 count;
    const Group<block_size> group{block};
    const auto task = args.tasks.of(group);
    const u32 k = u32(args.k);
    if (block.rank() == 0) count = 0;
    block.sync();
    From::exclude(args, task, block);

    Collector collector{block, keys, &count, k, {1, 0}};
    State state = Reducer::nothing();
    const typename From::Part part(args, task, block);
    const auto offer = [&](const auto& tile) CUOPS_LAMBDA { collector.offer(tile); };
    if constexpr (From::holds_keys) {
      part.each_tile(offer);
    } else {
      part.each_tile([&](const auto& tile) CUOPS_LAMBDA {
        if constexpr (scales) state = absorb(state, tile);
        const Key<Word> bound = tile.bound();
        collector.take(!(bound < collector.floor), [&](u32) CUOPS_LAMBDA { return bound; });
      });
      CUOPS_SHARED Word tiles[K];
      const u32 chosen = collector.cut_down_if_over(k);
      for (u32 at = block.rank(); at < chosen; at += block_size) tiles[at] = part.tile_of(keys[at].position());
      if (block.rank() == 0) count = 0;
      block.sync();
      for (u32 step = 0; step < chosen; step += block_size) {
        part.visit_from(step + block.rank() < chosen ? tiles[step + block.rank()] : part.end, offer);
      }
      part.each_edge([&](const auto& tile) CUOPS_LAMBDA {
        if constexpr (scales) state = absorb(state, tile);
        collector.offer(tile);
      });
    }

    const bool is_last = !args.tasks.is_split();
    const u32 held = collector.cut_down_if_over(is_last ? K : k);
    if (is_last) sort_keys<K>(block, keys, held);
    char* destination = args.slots[is_last ? From::keys : From::workspace].pointer;
    for (u32 at = block.rank(); at < k; at += block_size) {
      write(destination, task.number * args.k + at, at < held ? keys[at] : Key<Word>{0, 0});
    }

    if constexpr (scales) {
      char* states = args.slots[From::workspace].pointer + args.states_offset;
      if constexpr (From::holds_keys) state = merge_partials<Reducer>(RowLanes<1, block_size, block_size>{block}, states, task.row * args.states_per_row, 1, args.states_per_row);
      else state = group.reduce(state, Merging<Reducer>{});
      if (block.rank() != 0) return;
      if (is_last) write(args.slots[From::scales].pointer, task.row, Reducer::finish(state, 0));
      else write(states, task.number, state);
    }
  }
};

template <class From, class Scale, int K, int Capacity>
constexpr int resident_blocks<FilterSelect<From, Scale, K, Capacity>> = 768 / From::block_size < 24 ? 768 / From::block_size : 1;

}  // namespace cuops
