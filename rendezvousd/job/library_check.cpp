#include "rendezvousd/job/library_check.hpp"

#include <algorithm>
#include <map>

namespace dlaunch {
namespace {

std::optional<Address> pick_of(const Member& member, std::size_t library) {
    const std::vector<std::string>& picks = member.library_addresses;
    return library < picks.size() ? Address::parse(picks[library]) : std::nullopt;
}

/// What needs no experiment, and so costs no timeout.
bool is_hopeless(const std::vector<const Member*>& members, std::size_t library) {
    std::map<Address, const Member*> holders;
    for (const Member* member : members) {
        const auto pick = pick_of(*member, library);
        if (!pick) continue;
        // A link-local IPv6 address travels with an interface number that means nothing on another host.
        if (pick->is_loopback() || (pick->is_link_local() && !pick->is_v4())) return true;
        const auto holder = holders.try_emplace(*pick, member).first;
        if (!holder->second->shares_host_with(*member) ||
            holders.begin()->first.is_v4() != holders.rbegin()->first.is_v4())
            return true;
    }
    return false;
}

}  // namespace

LibraryCheck::LibraryCheck(const std::vector<const Member*>& members) {
    const Member& first = *members.front();
    if (std::ranges::all_of(members, [&](const Member* other) { return first.shares_host_with(*other); })) return;
    for (std::size_t library = 0; library < library_count; ++library) {
        stranded_[library] = is_hopeless(members, library);
        if (const auto pick = pick_of(first, library); pick && !stranded_[library])
            first_picks_[library] = pick->text();
    }
}

std::vector<std::string> LibraryCheck::addresses_to_try() const { return {first_picks_.begin(), first_picks_.end()}; }

void LibraryCheck::record(const std::vector<int>& stranded_libraries) {
    for (const int library : stranded_libraries) {
        if (library >= 0 && library < std::ssize(stranded_)) stranded_[static_cast<std::size_t>(library)] = true;
    }
}

std::vector<int> LibraryCheck::stranded() const {
    std::vector<int> libraries;
    for (std::size_t library = 0; library < library_count; ++library) {
        if (stranded_[library]) libraries.push_back(static_cast<int>(library));
    }
    return libraries;
}

}  // namespace dlaunch
