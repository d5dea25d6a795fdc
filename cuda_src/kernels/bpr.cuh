// The BPR loss of (user, positive, negative) triples, and its gradients. A group takes a triple.
#pragma once

#include "core/factors.cuh"
#include "kernels/sampling.cuh"

namespace cuops {

// One that does not exist has no loss and no gradient, and points at the first rows.
struct Triple {
  u64 user, positive, negative;
  bool exists;
};

// With this, an epoch ran 1.4 times as fast on an EPYC, and 1.7 times with 180 MB of factors. 4 was no better.
constexpr int triples_ahead = 2;

struct TripleConstants {
  u64 user_count, item_count, choices;
  i64 strides[3];
};

// Triples that are read in order, which the processor foresees.
struct InOrder {
  static constexpr bool may_lose_updates = false;
  static CUOPS_INLINE void prefetch_after(const Slot*, const TripleConstants&, u64) {}
};

// Triple i is row i of each table.
struct SameRows : InOrder {
  static constexpr int slot_count = 0;
  static CUOPS_INLINE Triple at(const Slot*, const TripleConstants&, u64 index) { return {index, index, index, true}; }
};

template <class User, class Positive, class Negative>
struct GivenTriples : InOrder {
  static constexpr int slot_count = 3;

  static CUOPS_INLINE Triple at(const Slot* slots, const TripleConstants& from, u64 index) {
    const u64 user = element_of<User>(slots[0], from.strides[0], index);
    const u64 positive = element_of<Positive>(slots[1], from.strides[1], index);
    const u64 negative = element_of<Negative>(slots[2], from.strides[2], index);
    if (user >= from.user_count || greater(positive, negative) >= from.item_count) return {};
    return {user, positive, negative, true};
  }
};

// Draws one of `choices` positive pairs, or with ByUser one of that many users' runs of pairs first.
template <bool ByUser, bool ByPopularity>
struct DrawnTriples {
  using Unseen = UnseenItems<ByPopularity>;
  enum { pair_users = Unseen::slot_count, pair_items, run_starts, seed, first_number, slot_count };
  // A lost update is only a draw that did not count. A CPU adds atomically one number at a time, which takes longer than
  // all the rest, and its few threads rarely write to one row at once.
  static constexpr bool may_lose_updates = lines_are_simd;

  static CUOPS_INLINE RandomBits bits_of(const Slot* slots, u64 index, u64 stream) {
    return philox(slots[seed].value[0], read<u64>(slots[first_number].pointer, 0) + index, stream);
  }

  static CUOPS_INLINE u64 pair_of(const Slot* slots, const TripleConstants& from, u64 index) {
    const u64 choice = number_below(from.choices, bits_of(slots, index, 1).first);
    if constexpr (!ByUser) return choice;
    const u64 start = read<u64>(slots[run_starts].pointer, choice), end = read<u64>(slots[run_starts].pointer, choice + 1);
    return start + number_below(end - start, bits_of(slots, index, 2).first);
  }

  // Each read of a draw depends on the one before, so each is fetched for a nearer triple.
  static CUOPS_INLINE void prefetch_after(const Slot* slots, const TripleConstants& from, u64 index) {
    const u64 later = pair_of(slots, from, index + 2 * triples_ahead);
    prefetch(slots[pair_users].pointer + later * sizeof(i32));
    prefetch(slots[pair_items].pointer + later * sizeof(i32));
    Unseen::prefetch_for(slots, read<i32>(slots[pair_users].pointer, pair_of(slots, from, index + triples_ahead)));
  }

  static CUOPS_INLINE Triple at(const Slot* slots, const TripleConstants& from, u64 index) {
    const u64 pair = pair_of(slots, from, index), user = read<i32>(slots[pair_users].pointer, pair);
    const i64 negative = Unseen::draw(slots, from.item_count, user, bits_of(slots, index, 1).second);
    if (negative < 0) return {};
    return {user, u64(read<i32>(slots[pair_items].pointer, pair)), u64(negative), true};
  }
};

// Written puts each gradient in a row of its own. Applied adds them to the tables at once: other triples may or may
// not see an update, but none is lost, unless their source allows that.
enum class Gradients { None, Written, Applied };

template <class Stored, class Triples, Gradients Are, bool ListsRows, int D, int W, int BlockSize, int LineWidth>
struct Bpr {
  static constexpr int block_size = BlockSize;
  using T = Computed<Stored>;
  using Row = Factors<T, D, W, LineWidth>;

  // `rows` lists the triples' users, then their positives and their negatives, with items numbered after all users.
  enum { users, positives, negatives, regularization, rate, losses, d_users, d_positives, d_negatives, rows, source };
  struct Args {
    Slot slots[source + Triples::slot_count];
    u64 count;
    TripleConstants from;
  };

  static CUOPS_INLINE void run(const Args& args, Block<BlockSize> block) {
    const Group<W, BlockSize> group{block};
    const u32 lane = group.lane();
    const u64 wanted = group.template number<u64>(), index = lesser(wanted, args.count - 1);
    const Triple triple = Triples::at(args.slots + source, args.from, index);
    if constexpr (looks_ahead) {
      constexpr int row_bytes = D * sizeof(Stored);
      Triples::prefetch_after(args.slots + source, args.from, index + triples_ahead);
      const Triple later = Triples::at(args.slots + source, args.from, lesser(index + triples_ahead, args.count - 1));
      prefetch<row_bytes>(args.slots[users].pointer + later.user * row_bytes);
      prefetch<row_bytes>(args.slots[positives].pointer + later.positive * row_bytes);
      prefetch<row_bytes>(args.slots[negatives].pointer + later.negative * row_bytes);
    }
    Row u, p, n;
    u.template load_row<Stored>(args.slots[users].pointer, triple.user, lane);
    p.template load_row<Stored>(args.slots[positives].pointer, triple.positive, lane);
    n.template load_row<Stored>(args.slots[negatives].pointer, triple.negative, lane);
    if (!triple.exists) u.clear(), p.clear(), n.clear();
    Row gap = p;
    gap.add(-1, n);
    const auto sums = group.sum(Several<T, 2>{{u.partial_dot(gap), u.partial_dot(u) + p.partial_dot(p) + n.partial_dot(n)}});
    if (wanted >= args.count) return;

    // -log(sigmoid(score)) and sigmoid(-score), by an exponential that cannot overflow.
    const T penalty = bit_cast<T>(args.slots[regularization].value), score = sums.at[0];
    const T small = math::exp(-math::fabs(score)), push = (score > 0 ? small : T(1)) / (1 + small);
    if (lane == 0) {
      const T loss = (score < 0 ? -score : T(0)) + math::log1p(small) + (penalty == 0 ? T(0) : penalty / 2 * sums.at[1]);
      write(args.slots[losses].pointer, index, cast<Stored>(triple.exists ? loss : T(0)));
      if constexpr (ListsRows) {
        write(args.slots[rows].pointer, index, triple.user);
        write(args.slots[rows].pointer, args.count + index, args.from.user_count + triple.positive);
        write(args.slots[rows].pointer, 2 * args.count + index, args.from.user_count + triple.negative);
      }
    }

    p.blend(penalty, -push, u);
    n.blend(penalty, push, u);
    u.blend(penalty, -push, gap);
    if constexpr (Are == Gradients::Written) {
      u.template store_row<Stored>(args.slots[d_users].pointer, index, lane);
      p.template store_row<Stored>(args.slots[d_positives].pointer, index, lane);
      n.template store_row<Stored>(args.slots[d_negatives].pointer, index, lane);
    } else if constexpr (Are == Gradients::Applied) {
      constexpr bool is_atomic = !Triples::may_lose_updates;
      const T step = -bit_cast<T>(args.slots[rate].value);
      u.template add_to_row<is_atomic>(args.slots[users].pointer, triple.user, lane, step);
      p.template add_to_row<is_atomic>(args.slots[positives].pointer, triple.positive, lane, step);
      n.template add_to_row<is_atomic>(args.slots[negatives].pointer, triple.negative, lane, step);
    }
  }
};

}  // namespace cuops
