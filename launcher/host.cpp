#include "launcher/host.hpp"

#include "common/text.hpp"

namespace dlaunch {

std::vector<std::string> names_of(const std::vector<Host>& hosts) {
    std::vector<std::string> names;
    names.reserve(hosts.size());
    for (const Host& host : hosts) names.push_back(host.name);
    return names;
}

std::vector<std::string> names_of(const std::vector<Host>& hosts, const std::set<int>& nodes) {
    std::vector<std::string> names;
    names.reserve(nodes.size());
    for (const int node : nodes) names.push_back(hosts.at(static_cast<std::size_t>(node)).name);
    return names;
}

bool is_same_host(const std::string& left, const std::string& right) {
    const std::string a = lower_case(left);
    const std::string b = lower_case(right);
    return a == b.substr(0, b.find('.')) || b == a.substr(0, a.find('.')) || a == b;
}

}  // namespace dlaunch
