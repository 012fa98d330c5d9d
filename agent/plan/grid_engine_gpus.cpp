#include "agent/plan/grid_engine_gpus.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "common/text.hpp"

namespace dlaunch {

GpuGrant keep_to_grid_engine_grant(GpuGrant grant, const Environment& environment, NodeReport& report) {
    // The site names the resource.
    constexpr std::array variables{"SGE_HGR_gpu", "SGE_HGR_gpu_card", "SGE_HGR_gpus", "SGE_HGR_GPU"};
    const auto* const variable =
        std::ranges::find_if(variables, [&](const char* name) { return lookup(environment, name).has_value(); });
    if (variable == variables.end() || grant.source.ends_with("_VISIBLE_DEVICES")) return grant;
    const std::string& list = environment.at(*variable);
    const std::vector<std::string> listed = words(list);
    const std::set<std::string> names{listed.begin(), listed.end()};
    if (names.size() >= grant.gpus.size()) return grant;  // The whole node, or a cgroup hides the others.

    GpuShare share;
    for (const std::string& name : names) {
        // Not GPU1, which some sites count from 1.
        const auto index = parse_integer(name.starts_with("gpu") ? name.substr(3) : name);
        if (!index || *index < 0 || *index >= std::ssize(grant.gpus)) {
            report.findings.push_back({Severity::warning,
                                       fmt::format("{} is {}, but dlaunch cannot tell which GPUs those are, and uses "
                                                   "all {}, which may be other jobs'",
                                                   *variable, quote(list), grant.gpus.size()),
                                       "set CUDA_VISIBLE_DEVICES to the granted ones"});
            return grant;
        }
        share.positions.push_back(static_cast<int>(*index));
    }
    std::ranges::sort(share.positions);
    grant.source = *variable;
    return take_share(std::move(grant), share);
}

}  // namespace dlaunch
