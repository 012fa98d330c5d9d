#include "launcher/hosts/host_filter.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/failure.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {
namespace {

/// The slots that a filter names, by position in the host list. No slots means the whole host.
using Selection = std::map<std::size_t, std::set<int>>;

Selection parse_selection(const std::vector<Host>& hosts, const std::string& text, std::string_view flag) {
    const HostIndex index{hosts};
    Selection selection;
    for (const std::string& item : split(text, '@')) {
        // An IPv6 address has colons of its own.
        const std::size_t colon = index.find(trim(item)) ? std::string::npos : item.rfind(':');
        const auto place = index.find(trim(item.substr(0, colon)));
        if (!place) {
            reject_input("{} names {}, which is not among the hosts: {}", flag, quote(item.substr(0, colon)),
                         list_some(names_of(hosts)));
        }
        const auto [entry, is_new] = selection.try_emplace(*place);
        if (colon == std::string::npos) entry->second.clear();
        if (colon == std::string::npos || (!is_new && entry->second.empty())) continue;

        const Host& host = hosts[*place];
        const int slots = host.slots.value_or(most_ranks_per_member);
        for (const std::string& piece : split(item.substr(colon + 1), ',')) {
            const auto slot = parse_integer(trim(piece));
            if (!slot || *slot < 0 || *slot >= slots) {
                reject_input("{}: {} has no slot {}; its slots are 0 to {}", flag, host.name, quote(piece), slots - 1);
            }
            entry->second.insert(static_cast<int>(*slot));
        }
    }
    return selection;
}

std::vector<int> other_slots(const Host& host, const std::set<int>& excluded) {
    if (!host.slots)
        reject_input("--exclude cannot tell which slots of {} are left; give it slots=N, or use --include", host.name);
    std::vector<int> kept;
    for (int slot = 0; slot < *host.slots; ++slot) {
        if (!excluded.contains(slot)) kept.push_back(slot);
    }
    return kept;
}

}  // namespace

std::vector<Host> filter_hosts(const std::vector<Host>& hosts, const std::string& include, const std::string& exclude) {
    if (include.empty() && exclude.empty()) return hosts;
    if (!include.empty() && !exclude.empty()) reject_input("--include and --exclude exclude each other; give one");
    const bool including = !include.empty();
    const Selection selection =
        parse_selection(hosts, including ? include : exclude, including ? "--include" : "--exclude");

    std::vector<Host> kept;
    for (std::size_t index = 0; index < hosts.size(); ++index) {
        Host host = hosts[index];
        const auto named = selection.find(index);
        if (named == selection.end() || named->second.empty()) {
            if (including == (named != selection.end())) kept.push_back(std::move(host));
            continue;
        }
        host.gpus =
            including ? std::vector<int>{named->second.begin(), named->second.end()} : other_slots(host, named->second);
        host.slots = static_cast<int>(host.gpus.size());
        if (!host.gpus.empty()) kept.push_back(std::move(host));
    }
    if (kept.empty()) reject_input("--exclude leaves no host to run on");
    return kept;
}

}  // namespace dlaunch
