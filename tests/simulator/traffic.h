// Counts the sectors and bank conflicts of a block's memory accesses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <vector>

class Traffic {
 public:
  struct Totals { uint64_t sector_bytes, used_bytes, worst_conflict; };

  void record(unsigned thread, const void* instruction, uintptr_t address, size_t size, bool writes, bool shared) {
    // The nth time that each lane runs an instruction is one request. L1 merges a warp's global
    // loads, so those count as one; stores go through to L2 request by request.
    const bool merged = !writes && !shared;
    const unsigned visit = merged ? 0 : visits_[{thread, instruction}]++;
    // Shared memory serves 128 bytes at a time, so wide accesses go by half or quarter warps.
    const unsigned lanes = shared ? std::clamp<unsigned>(128 / size, 1, 32) : 32;
    requests_[{shared, thread / lanes, merged ? nullptr : instruction, visit}].push_back({address, size});
  }

  void finish_block(Totals& totals) {
    for (const auto& [key, accesses] : requests_) {
      std::set<uintptr_t> bytes, sectors, banks[32];
      for (const auto& [address, size] : accesses) {
        for (uintptr_t byte = address; byte < address + size; ++byte) {
          bytes.insert(byte);
          sectors.insert(byte / 32);
          banks[byte / 4 % 32].insert(byte / 4);
        }
      }
      if (std::get<0>(key)) {
        for (const auto& words : banks) totals.worst_conflict = std::max<uint64_t>(totals.worst_conflict, words.size());
      } else {
        totals.sector_bytes += 32 * sectors.size();
        totals.used_bytes += bytes.size();
      }
    }
    *this = {};
  }

 private:
  std::map<std::pair<unsigned, const void*>, unsigned> visits_;
  std::map<std::tuple<bool, unsigned, const void*, unsigned>, std::vector<std::pair<uintptr_t, size_t>>> requests_;
};
