#pragma once

#include <string>
#include <vector>

#include "rendezvousd/job/member.hpp"

namespace dlaunch {

struct JobFinding {
    bool is_error = false;
    /// The nodes at fault.
    std::vector<std::string> hosts;
    /// A sentence that names them.
    std::string text;
    std::string fix;
};

/// Gathers what the nodes found by themselves, and compares them. Errors come first.
[[nodiscard]] std::vector<JobFinding> check_nodes(const std::vector<const Member*>& members);

/// A line for each of the first few findings.
[[nodiscard]] std::string describe(const std::vector<JobFinding>& findings, std::string_view prefix);

/// The errors among the findings; empty if there are none, or if a member has --no-checks.
[[nodiscard]] std::string describe_fatal(std::vector<JobFinding> findings, const std::vector<const Member*>& members);

}  // namespace dlaunch
