#pragma once

#include <string>

#include "agent/io/output_sink.hpp"
#include "agent/plan/spec.hpp"

namespace dlaunch {

/// Where one stream of one rank goes.
struct OutputRoute {
    bool to_console = true;
    bool to_file = false;
    /// Its lines that match the filters also go to the attempt's filtered log.
    bool filtered = false;
    std::string prefix;
};

struct RankName {
    int rank = 0;
    int local_rank = 0;
    std::string role;
    std::string host;
};

[[nodiscard]] OutputRoute route_output(const OutputPolicy& policy, const RankName& name, Channel channel);

/// Whether any rank's output, or only its error file, is to be kept.
[[nodiscard]] bool wants_folder(const OutputPolicy& policy);

}  // namespace dlaunch
