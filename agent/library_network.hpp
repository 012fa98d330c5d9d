#pragma once

// Which network interface NCCL and Gloo would use, and how to tell them another.

#include <vector>

#include "agent/survey.hpp"

namespace dlaunch {

/// By a variable, or for NCCL also in one of its configuration files.
[[nodiscard]] bool user_chose_interface(Library library, const Environment& environment);

/// Both give loopback where the library would find nothing better.
[[nodiscard]] Address predict_nccl_address(const std::vector<Interface>& interfaces, const Environment& environment);
[[nodiscard]] Address predict_gloo_address(const std::vector<Interface>& interfaces,
                                           const std::vector<Address>& own_name_resolves_to);

void name_interface(Library library, const std::string& interface, Environment& environment);

/// The variables that move stranded libraries to the interface that has `source`, unless the user has chosen.
[[nodiscard]] Environment steer_libraries(const std::vector<int>& stranded, const Survey& survey,
                                          const Address& source);

/// The addresses that --network names on this node. Throws a Failure if there are none.
[[nodiscard]] std::vector<Interface> select_network(const std::vector<Interface>& interfaces,
                                                    const std::string& network);

}  // namespace dlaunch
