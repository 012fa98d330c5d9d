#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// The most characters in the name of a host or a user.
inline constexpr std::size_t longest_name = 255;

/// Splits at commas and blanks, except inside brackets.
[[nodiscard]] std::vector<std::string> split_host_list(std::string_view list);

/// Expands Slurm's host-list grammar, as in "login,r[1-2]n[01-03,7]-ib", in Slurm's order and keeping
/// repeats. Throws a Failure that begins with `origin`.
[[nodiscard]] std::vector<std::string> expand_hosts(std::string_view list, std::string_view origin);

}  // namespace dlaunch
