#include "pyplan/placement/tiers.hpp"

#include <algorithm>
#include <vector>

namespace pyplan::placement {

void tier_loads(const Tree& tree, std::span<const std::int32_t> grid, std::size_t replicas, std::span<double> loads) {
  std::vector<std::int64_t> members(tree.seconds.size());
  for (std::size_t first = 0; first < grid.size(); first += replicas) {
    const auto stage = grid.subspan(first, replicas);
    for (const int device : stage) {
      for (const int group : tree.groups_of(device)) ++members[group];
    }
    for (std::size_t place = first; place < first + replicas; ++place) {
      std::int64_t inner = 1;
      double load = 0;
      for (const int group : tree.groups_of(grid[place])) {
        if (members[group] <= inner) continue;
        load += tree.seconds[group] * static_cast<double>(members[group] - inner);
        inner = members[group];
      }
      loads[place] = load;
    }
    for (const int device : stage) {
      for (const int group : tree.groups_of(device)) members[group] = 0;
    }
  }
}

void tier_hops(const Tree& tree, std::span<const std::int32_t> grid, std::size_t replicas, std::span<double> hops) {
  for (std::size_t place = 0; place < hops.size(); ++place) {
    const auto upper = tree.groups_of(grid[place]), lower = tree.groups_of(grid[place + replicas]);
    const auto shared = std::ranges::mismatch(upper, lower, std::ranges::not_equal_to()).in1;
    hops[place] = shared == upper.end() ? -1.0 : tree.seconds[*shared];
  }
}

}  // namespace pyplan::placement
