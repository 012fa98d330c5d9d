#pragma once

// Which network interface NCCL and Gloo would use, and how to tell them another.

#include <vector>

#include "common/net/interfaces.hpp"
#include "common/os/environment.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// By a variable, or for NCCL also in one of its configuration files.
[[nodiscard]] bool user_chose_interface(Library library, const Environment& environment);

/// From the environment, else the user's configuration file, else the site's.
[[nodiscard]] std::optional<std::string> nccl_setting(const std::string& name, const Environment& environment);

/// The one that NCCL would bootstrap on, with or without NCCL_SOCKET_IFNAME; empty if it would find none.
[[nodiscard]] std::optional<Interface> predict_nccl_interface(const std::vector<Interface>& interfaces,
                                                              const Environment& environment);

/// Loopback where Gloo would find nothing better.
[[nodiscard]] Address predict_gloo_address(const std::vector<Interface>& interfaces,
                                           const std::vector<Address>& own_name_resolves_to);

void name_interface(Library library, const std::string& interface, Environment& environment);

/// The variables that move stranded libraries to the interface that has `source`, unless the user has chosen.
[[nodiscard]] Environment steer_libraries(const std::vector<int>& stranded, const std::vector<Interface>& interfaces,
                                          const std::vector<std::string>& library_addresses, const Address& source);

/// The variables that keep Open MPI's TCP, or the transports of every MPI, to one interface, unless the user has
/// chosen.
[[nodiscard]] Environment steer_open_mpi(const std::string& interface, const Environment& environment);
[[nodiscard]] Environment steer_mpi(const std::string& interface, const Environment& environment, bool has_infiniband);

/// Whether the ranks reach their first node by loopback.
[[nodiscard]] bool is_on_one_host(const Round& round);

/// The addresses that --network names on this node. Throws a Failure if there are none.
[[nodiscard]] std::vector<Interface> select_network(const std::vector<Interface>& interfaces,
                                                    const std::string& network);

}  // namespace dlaunch
