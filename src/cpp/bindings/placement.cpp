#include <vector>

#include "bindings/arrays.hpp"
#include "pyplan/placement/anneal.hpp"
#include "pyplan/placement/arrange.hpp"
#include "pyplan/placement/breed.hpp"
#include "pyplan/placement/open_path.hpp"
#include "pyplan/placement/soft_grid.hpp"

namespace pyplan::bindings {

namespace {

using namespace placement;
using Slots = std::span<const std::int32_t>;

constexpr std::int64_t kMaxMovesPerCall = 1 << 24;

Matrix square(const Int32s& array, const std::string& name, int most, std::int32_t least = 0) {
  const int size = length_of(array, name, 0, most);
  return {checked(array, name, {size, size}, least, kMaxCost).data(), size};
}

Grid grid_of(const Int32s& links, const Int32s& pins, int stages, int replicas) {
  const int devices = length_of(links, "links", 1, kMaxDevices), plane = devices * devices;
  const std::int32_t* costs = checked(links, "links", {3, devices, devices}, 0, kMaxCost).data();
  require(stages > 0 && replicas > 0 && stages <= devices / replicas, "the grid does not fit the devices");
  return {{costs, devices},
          {costs + plane, devices},
          {costs + 2 * plane, devices},
          checked(pins, "pins", {devices}, -1, stages - 1),
          stages,
          replicas};
}

// Rows that each hold every device once, with the pinned ones in their stages.
Slots answers(const Grid& grid, const Int32s& array, const std::string& name,
              std::initializer_list<py::ssize_t> shape) {
  const Slots slots = checked(array, name, shape, 0, grid.devices() - 1);
  std::vector<std::size_t> seen_in(grid.devices());
  bool valid = true;
  for (std::size_t start = 0; start < slots.size(); start += grid.devices()) {
    for (int slot = 0; slot < grid.devices(); ++slot) {
      const int device = slots[start + slot], pin = grid.pins[device];
      valid &= seen_in[device] <= start && (pin < 0 || pin == slot / grid.replicas);
      seen_in[device] = start + 1;
    }
  }
  require(valid, name + " repeats a device or breaks a pin");
  return slots;
}

GainRule rule_of(int rule, GainRule least) {
  require(rule >= static_cast<int>(least) && rule <= static_cast<int>(GainRule::kKernighanLin), "unknown gain rule");
  return static_cast<GainRule>(rule);
}

Int32s copy_of(const Int32s& array) {
  return Int32s(std::vector<py::ssize_t>(array.shape(), array.shape() + array.ndim()), array.data());
}

py::tuple match(const Int32s& costs) {
  const Matrix matrix = square(costs, "costs", kMaxDevices);
  Matcher matcher(matrix.size);
  const std::int32_t bottleneck = without_gil([&] { return matcher.solve(matrix); });
  return py::make_tuple(bottleneck, Int32s(matrix.size, matcher.columns().data()));
}

template <bool kExact>
py::tuple open_path(const Int32s& costs, const Int32s& fixed) {
  const Matrix matrix = square(costs, "costs", kExact ? kMaxExactNodes : kMaxDevices);
  const Slots flags = checked(fixed, "fixed", {matrix.size}, 0, 1);
  Int32s order(matrix.size);
  std::vector<std::int32_t> table;
  const std::int64_t length = without_gil([&, path = writable(order)] {
    return kExact ? shortest_open_path(matrix, flags, path, table) : improve_open_path(matrix, flags, path);
  });
  return py::make_tuple(length, order);
}

Partition partition_of(const Int32s& weights, int rule, int groups, Int32s& group_of, const Int32s& locked) {
  const Matrix matrix = square(weights, "weights", kMaxDevices, -kMaxCost);
  require(groups > 0 && groups <= matrix.size, "groups is out of range");
  checked(group_of, "group_of", {matrix.size}, 0, groups);
  group_of = copy_of(group_of);
  return {matrix, rule_of(rule, GainRule::kCheapestLink), groups, writable(group_of),
          checked(locked, "locked", {matrix.size}, 0, 1)};
}

Ints move_gains(const Int32s& weights, int rule, int groups, Int32s group_of, const Int32s& locked) {
  Partition partition = partition_of(weights, rule, groups, group_of, locked);
  Ints gains({group_of.size(), py::ssize_t{groups}});
  std::ranges::fill(writable(gains), kNoMove);
  for (int group = 0; group < groups; ++group) partition.offer(group, writable(gains));
  return gains;
}

py::tuple cyclic_partition(const Int32s& weights, int rule, int groups, Int32s group_of, const Int32s& locked) {
  Partition partition = partition_of(weights, rule, groups, group_of, locked);
  const std::int64_t gain = without_gil([&] { return partition.improve(); });
  return py::make_tuple(gain, group_of);
}

py::tuple arrange_grids(const Int32s& links, const Int32s& pins, int stages, int replicas, const Int32s& slots,
                        int exact_stages) {
  const Grid grid = grid_of(links, pins, stages, replicas);
  answers(grid, slots, "slots", {kAnyLength, grid.devices()});
  require(exact_stages <= kMaxExactNodes, "exact_stages is out of range");
  Int32s arranged = copy_of(slots);
  Ints costs(slots.shape(0));
  without_gil([&, rows = writable(arranged), totals = writable(costs)] {
    Arranger arranger(grid, exact_stages);
    for (std::size_t row = 0; row < totals.size(); ++row) {
      totals[row] = arranger.arrange(rows.subspan(row * grid.devices(), grid.devices()));
    }
  });
  return py::make_tuple(costs, arranged);
}

Int32s breed_grids(const Int32s& links, const Int32s& pins, int stages, int replicas, const Int32s& weights, int rule,
                   const Int32s& firsts, const Int32s& seconds, std::int64_t seed, int task) {
  const Grid grid = grid_of(links, pins, stages, replicas);
  const int devices = grid.devices();
  const GainRule gain_rule = rule_of(rule, GainRule::kNone);
  const Matrix matrix = square(weights, "weights", kMaxDevices, -kMaxCost);
  require(matrix.size == devices, "weights has the wrong shape");
  const Slots first = answers(grid, firsts, "firsts", {kAnyLength, devices});
  const Slots second = answers(grid, seconds, "seconds", {firsts.shape(0), devices});
  Int32s children = copy_of(firsts);
  without_gil([&, rows = writable(children)] {
    for (std::size_t start = 0; start < rows.size(); start += devices) {
      breed(grid, matrix, gain_rule, first.subspan(start, devices), second.subspan(start, devices),
            Random(seed, task + static_cast<std::int64_t>(start / devices)), rows.subspan(start, devices));
    }
  });
  return children;
}

py::tuple anneal_grid(const Int32s& links, const Int32s& pins, int stages, int replicas, const Int32s& kinds,
                      const Int32s& nearest, const Int32s& slots, const Int32s& emphasis, const Ints& sharpness,
                      int coldness, int moves, std::int64_t seed, std::int64_t task) {
  const Grid grid = grid_of(links, pins, stages, replicas);
  const int devices = grid.devices();
  const Hints hints{checked(kinds, "kinds", {devices}, 0, devices),
                    checked(nearest, "nearest", {devices, length_of(nearest, "nearest", 1, devices)}, 0, devices - 1)};
  const Cooling cooling{checked(emphasis, "emphasis", {stages}, 0, kMaxEmphasis),
                        checked(sharpness, "sharpness", {kAnyLength}, 1, kMaxSharpness), coldness, moves};
  require(coldness > 0 && moves >= 0 && sharpness.size() * (std::int64_t{moves} + devices) <= kMaxMovesPerCall,
          "coldness or moves is out of range");
  answers(grid, slots, "slots", {devices});
  Int32s last = copy_of(slots), best(devices);
  const std::int64_t cost = without_gil([&, current = writable(last), kept = writable(best)] {
    return anneal(grid, hints, cooling, Random(seed, task), current, kept);
  });
  return py::make_tuple(cost, best, last);
}

}  // namespace

void bind_placement(py::module_& module) {
  using py::literals::operator""_a;
  module.def("bottleneck_matching", &match, "costs"_a);
  module.def("shortest_open_path", &open_path<true>, "costs"_a, "fixed"_a);
  module.def("improve_open_path", &open_path<false>, "costs"_a, "fixed"_a);
  module.def("move_gains", &move_gains, "weights"_a, "rule"_a, "groups"_a, "group_of"_a, "locked"_a);
  module.def("cyclic_partition", &cyclic_partition, "weights"_a, "rule"_a, "groups"_a, "group_of"_a, "locked"_a);
  module.def("arrange_grids", &arrange_grids, "links"_a, "pins"_a, "stages"_a, "replicas"_a, "slots"_a,
             "exact_stages"_a);
  module.def("breed_grids", &breed_grids, "links"_a, "pins"_a, "stages"_a, "replicas"_a, "weights"_a, "rule"_a,
             "firsts"_a, "seconds"_a, "seed"_a, "task"_a);
  module.def("anneal_grid", &anneal_grid, "links"_a, "pins"_a, "stages"_a, "replicas"_a, "kinds"_a, "nearest"_a,
             "slots"_a, "emphasis"_a, "sharpness"_a, "coldness"_a, "moves"_a, "seed"_a, "task"_a);
}

}  // namespace pyplan::bindings
