#include "launcher/hosts/host.hpp"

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

HostIndex::HostIndex(const std::vector<Host>& hosts) {
    for (std::size_t place = 0; place < hosts.size(); ++place) {
        const std::string name = lower_case(hosts[place].name);
        by_name_.emplace(name, place);
        by_name_without_domain_.emplace(name.substr(0, name.find('.')), place);
    }
}

std::optional<std::size_t> HostIndex::find(std::string_view name) const {
    const auto found = by_name_.find(lower_case(name));
    return found == by_name_.end() ? std::nullopt : std::optional{found->second};
}

std::optional<std::size_t> HostIndex::find_same(std::string_view name) const {
    if (const auto place = find(name)) return place;
    const auto found = by_name_without_domain_.find(lower_case(name));
    return found != by_name_without_domain_.end() ? found->second : find(name.substr(0, name.find('.')));
}

}  // namespace dlaunch
