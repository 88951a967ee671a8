// Whether all of an array lies in [least, most]. NaN does not.
#pragma once

#include <cstdint>
#include <span>

namespace pyplan {

bool all_within(std::span<const std::int32_t> values, std::int32_t least, std::int32_t most);
bool all_within(std::span<const std::int64_t> values, std::int64_t least, std::int64_t most);
bool all_within(std::span<const double> values, double least, double most);

}  // namespace pyplan
