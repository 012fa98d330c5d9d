#include "launcher/schedulers/allocation.hpp"

#include <algorithm>
#include <set>

#include "common/failure.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/hosts/hostfile.hpp"
#include "launcher/hosts/text_file.hpp"

namespace dlaunch {

Allocation allocation_of(std::string evidence, const std::vector<std::string>& names, const std::string& own_host) {
    Allocation allocation{.evidence = std::move(evidence)};
    std::set<std::string> seen;
    for (std::size_t index = 0; index < names.size(); ++index) {
        if (!seen.insert(lower_case(names[index])).second) continue;
        check_host_name(names[index], allocation.evidence);
        check_host_count(allocation.hosts.size() + 1, allocation.evidence);
        allocation.hosts.push_back({.name = names[index], .scheduler_index = static_cast<int>(index)});
    }
    if (allocation.hosts.empty())
        reject_input("{} names no host; use --hosts, or --standalone for this node alone", allocation.evidence);

    auto own = std::ranges::find(allocation.hosts, own_host, &Host::name);
    if (own == allocation.hosts.end()) {
        own =
            std::ranges::find_if(allocation.hosts, [&](const Host& host) { return is_same_host(host.name, own_host); });
    }
    if (own != allocation.hosts.end()) allocation.own_node = static_cast<int>(own - allocation.hosts.begin());
    return allocation;
}

std::vector<std::string> read_first_column(const std::filesystem::path& path, std::string_view variable) {
    std::vector<std::string> names;
    const std::string text = read_text(path, variable,
                                       "check the path. If this is a container, run dlaunch outside it, with --wrap "
                                       "'CONTAINER ...'; or use --standalone for this node alone");
    for (std::string_view rest = text; !rest.empty();) {
        const std::string_view line = trim(take_line(rest));
        if (!line.empty()) names.emplace_back(line.substr(0, line.find_first_of(" \t\v\f")));
    }
    return names;
}

}  // namespace dlaunch
