#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/hosts/host.hpp"

namespace dlaunch {

/// For a count of slots that may have been meant as a port.
constexpr std::string_view port_advice =
    "the number after a host counts its ranks. For ssh's port write --launcher-arg=-pPORT, or port=PORT in a hostfile";

// Both take the dialects of Open MPI, MPICH, DeepSpeed and Horovod, even mixed. A host that is named
// again keeps its first place and adds to its slots. Both throw a Failure that names the place and the token.

[[nodiscard]] std::vector<Host> parse_hostfile(std::string_view text, std::string_view path);

/// Parses a list such as "a:8,b:8" or "gpu[01-16]".
[[nodiscard]] std::vector<Host> parse_host_list(std::string_view list);

/// Throws a Failure if no job can have that many hosts.
void check_host_count(std::size_t hosts, std::string_view origin);

/// Throws a Failure unless the name could be a host's, and could not be taken for an option.
void check_host_name(const std::string& name, std::string_view origin);

}  // namespace dlaunch
