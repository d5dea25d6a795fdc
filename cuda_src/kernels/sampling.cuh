// Drawing items that a user has not seen, with no retries: a draw is a rank among the unseen, and a
// bisection of the user's sorted items finds how many of those to step over.
#pragma once

#include "core/random.cuh"
#include "kernels/for_each.cuh"

namespace cuops {

template <bool ByPopularity>
struct UnseenItems {
  // CSR; then the popularity of the items before each item, and of the entries before each entry.
  enum { starts, items, mass_before_item, mass_before_entry, slot_count };

  static CUOPS_INLINE void prefetch_for(const Slot* slots, u64 user) {
    prefetch<128>(slots[items].pointer + read<i64>(slots[starts].pointer, user) * sizeof(i32));
  }

  // -1 if there is none.
  static CUOPS_INLINE i64 draw(const Slot* slots, u64 item_count, u64 user, u64 bits) {
    const u64 start = read<i64>(slots[starts].pointer, user), seen = read<i64>(slots[starts].pointer, user + 1) - start;
    const auto mass_below = [&](u64 item) CUOPS_LAMBDA { return ByPopularity ? read<u64>(slots[mass_before_item].pointer, item) : item; };
    const auto mass_of_seen = [&](u64 count) CUOPS_LAMBDA {
      const char* masses = slots[mass_before_entry].pointer;
      return ByPopularity ? read<u64>(masses, start + count) - read<u64>(masses, start) : count;
    };
    const u64 unseen = mass_below(item_count) - mass_of_seen(seen);
    if (unseen == 0) return -1;
    const u64 rank = number_below(unseen, bits);
    const u64 place = rank + mass_of_seen(partition_point(seen, [&](u64 at) CUOPS_LAMBDA {
      return mass_below(read<i32>(slots[items].pointer, start + at)) - mass_of_seen(at) <= rank;
    }));
    if constexpr (!ByPopularity) return place;
    else return partition_point(item_count, [&](u64 item) CUOPS_LAMBDA { return mass_below(item + 1) <= place; });
  }
};

template <class User, bool ByPopularity>
struct SampleNegatives {
  using Unseen = UnseenItems<ByPopularity>;
  enum { users = Unseen::slot_count, seed, out, slot_count };
  struct Constants {
    Divisor<u64> per_user;
    i64 stride;
    u64 user_count, item_count;
  };

  static CUOPS_INLINE void run(const Slot* slots, const Constants& job, u64 item) {
    const u64 user = element_of<User>(slots[users], job.stride, job.per_user.divide(item));
    const u64 bits = philox(slots[seed].value[0], item, 0).first;
    write<i64>(slots[out].pointer, item, user < job.user_count ? Unseen::draw(slots, job.item_count, user, bits) : -1);
  }
};

}  // namespace cuops
