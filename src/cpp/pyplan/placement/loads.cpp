#include "pyplan/placement/loads.hpp"

#include <algorithm>
#include <limits>
#include <vector>

namespace pyplan::placement {

void least_loads(const Rings& rings, std::span<const std::int32_t> sizes, std::span<const std::int32_t> lengths,
                 int peers, std::span<double> loads) {
  const std::size_t devices = rings.own.size();
  std::vector<std::int64_t> seen(sizes.size());
  std::vector<int> missing(lengths.size());
  std::vector<double> sums(lengths.size());
  for (std::size_t device = 0; device < devices; ++device) {
    const std::size_t width = rings.seconds.size() / devices, first = device * width;
    const int own = rings.own[device];
    std::ranges::fill(missing, peers);
    std::ranges::fill(sums, 0.0);
    seen[own] = 1;
    std::size_t ring = first;
    for (std::size_t filled = 0; ring < first + width && filled < lengths.size(); ++ring) {
      const int count = rings.counts[ring];
      const int home = rings.cluster[ring] < 0 && rings.reach[ring] <= sizes[own] ? own : rings.cluster[ring];
      int size = count, ahead = 0;
      if (home >= 0 && (home == own || count <= sizes[home])) {
        size = sizes[home];
        ahead = static_cast<int>(std::min<std::int64_t>(seen[home], size));
        seen[home] += count;
      }
      for (std::size_t index = filled; index < lengths.size(); ++index) {
        if (count == 0 || size < (std::int64_t{ahead} + 1) * lengths[index]) break;
        const int taken = std::min({size / lengths[index] - ahead, count, missing[index]});
        sums[index] += taken * rings.seconds[ring];
        missing[index] -= taken;
      }
      while (filled < lengths.size() && missing[filled] == 0) ++filled;
    }
    for (std::size_t index = 0; index < lengths.size(); ++index) {
      const bool possible = missing[index] == 0 && sizes[own] >= lengths[index];
      loads[index * devices + device] = possible ? sums[index] : std::numeric_limits<double>::infinity();
    }
    for (const int home : rings.cluster.subspan(first, ring - first)) seen[std::max(home, 0)] = 0;
    seen[own] = 0;
  }
}

}  // namespace pyplan::placement
