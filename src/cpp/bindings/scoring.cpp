// The placement kernels that work in seconds, on networks of any size.
#include <limits>

#include "bindings/arrays.hpp"
#include "pyplan/placement/loads.hpp"
#include "pyplan/placement/tiers.hpp"

namespace pyplan::bindings {

namespace {

using namespace placement;

constexpr int kAny = std::numeric_limits<int>::max();
constexpr int kMaxLoads = 1 << 27;

Floats loads_within_quota(const Floats& seconds, const Int32s& counts, const Int32s& reach, const Int32s& cluster,
                          const Int32s& own, const Int32s& sizes, const Int32s& lengths, int peers) {
  const int devices = length_of(counts, "counts", 0, kAny), width = length_of(counts, "counts", 1, kAny);
  const int clusters = length_of(sizes, "sizes", 0, kAny), runs = length_of(lengths, "lengths", 0, kMaxLoads / devices);
  const Rings rings{
      checked(seconds, "seconds", {devices, width}, 0.0, std::numeric_limits<double>::max()),
      checked(counts, "counts", {devices, width}, 0, kAny), checked(reach, "reach", {devices, width}, 0, kAny),
      checked(cluster, "cluster", {devices, width}, -1, clusters - 1), checked(own, "own", {devices}, 0, clusters - 1)};
  const auto members = checked(sizes, "sizes", {clusters}, 0, kAny),
             ascending = checked(lengths, "lengths", {runs}, 1, kAny);
  require(peers >= 0 && std::ranges::is_sorted(ascending), "peers must not be negative, and lengths must ascend");
  Floats loads({runs, devices});
  without_gil([&, least = writable(loads)] { least_loads(rings, members, ascending, peers, least); });
  return loads;
}

// The result has a row for each stage but the last `kRowsFewer`.
template <auto kScore, int kRowsFewer>
Floats score_on_tree(const Int32s& groups, const Floats& seconds, const Int32s& grid) {
  const int devices = length_of(groups, "groups", 0, kAny), tiers = length_of(groups, "groups", 1, kAny);
  const int stages = length_of(grid, "grid", 0, kAny), replicas = length_of(grid, "grid", 1, kAny);
  const Tree tree{checked(groups, "groups", {devices, tiers}, 0, length_of(seconds, "seconds", 0, kAny) - 1),
                  checked(seconds, "seconds", {kAnyLength}, 0.0, std::numeric_limits<double>::infinity()),
                  static_cast<std::size_t>(tiers)};
  const auto places = checked(grid, "grid", {stages, replicas}, 0, devices - 1);
  Floats result({stages - kRowsFewer, replicas});
  without_gil([&, costs = writable(result)] { kScore(tree, places, replicas, costs); });
  return result;
}

}  // namespace

void bind_scoring(py::module_& module) {
  using py::literals::operator""_a;
  module.def("least_loads", &loads_within_quota, "seconds"_a, "counts"_a, "reach"_a, "cluster"_a, "own"_a, "sizes"_a,
             "lengths"_a, "peers"_a);
  module.def("tier_loads", &score_on_tree<tier_loads, 0>, "groups"_a, "seconds"_a, "grid"_a);
  module.def("tier_hops", &score_on_tree<tier_hops, 1>, "groups"_a, "seconds"_a, "grid"_a);
}

}  // namespace pyplan::bindings
