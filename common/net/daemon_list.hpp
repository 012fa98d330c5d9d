#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/net/address.hpp"

namespace dlaunch {

inline constexpr std::size_t most_daemons = 16;

/// Reads the value of --daemon, which `origin` names: one daemon, or several with commas. Each comes once, and with its
/// port. Throws a Failure.
[[nodiscard]] std::vector<Endpoint> read_daemon_list(std::string_view text, std::string_view origin);

/// "head:29400", safe to print.
[[nodiscard]] std::string daemon_address_text(const Endpoint& daemon);
/// "a:29400,b:29400", as --daemon takes it.
[[nodiscard]] std::string daemon_list_text(const std::vector<Endpoint>& daemons);

}  // namespace dlaunch
