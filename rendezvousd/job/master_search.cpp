#include "rendezvousd/job/master_search.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_candidates = 64;

}  // namespace

MasterSearch::MasterSearch(const std::vector<const Member*>& members) : master_host_{members.front()->host} {
    const Member& master = *members.front();
    const bool beside_daemon = master.route.within_host();
    const bool one_host =
        std::ranges::all_of(members, [&](const Member* other) { return master.shares_host_with(*other); });

    if (master.master_named && beside_daemon && members.size() > 1) {
        consider(std::string{address_as_given});
    } else if (members.size() == 1 || (one_host && !master.addresses_fixed)) {
        loopback_only_ = true;
        return;
    }

    // Addresses that have carried a connection come before those that merely exist.
    if (!master.addresses_fixed) {
        if (!beside_daemon) consider(master.route.peer.address.text());
        for (const Member* other : members) {
            if (!beside_daemon || other->route.within_host() || other->route.tunnelled) continue;
            seen_at_ = other->route.local.address.text();
            consider(seen_at_);
        }
    }
    for (const std::string& address : master.addresses) consider(address);
    if (candidates_.empty()) consider(master.route.peer.address.text());
}

void MasterSearch::consider(const std::string& address) {
    if (candidates_.size() < most_candidates && std::ranges::count(candidates_, address, &Candidate::address) == 0) {
        candidates_.push_back({address});
    }
}

std::vector<std::string> MasterSearch::addresses_to_try() const {
    std::vector<std::string> addresses;
    for (std::size_t index = stage_begin(); index < stage_end(); ++index)
        addresses.push_back(candidates_[index].address);
    return addresses;
}

void MasterSearch::record(const Member& prober, const std::vector<std::string>& errors) {
    for (std::size_t index = stage_begin(); index < stage_end(); ++index) {
        const std::size_t answer = index - stage_begin();
        const std::string error = answer < errors.size() ? errors[answer] : "not tried";
        Candidate& candidate = candidates_[index];
        if (error.empty() || candidate.failures++ > 0) continue;
        candidate.first_failed_host = prober.host;
        candidate.first_error = printable(error);
    }
}

std::optional<std::string> MasterSearch::reached_by_all() const {
    for (std::size_t index = stage_begin(); index < stage_end(); ++index) {
        if (candidates_[index].failures == 0) return candidates_[index].address;
    }
    return std::nullopt;
}

bool MasterSearch::next_stage() { return ++stage_ == 1 && candidates_.size() > 1; }

std::string MasterSearch::explain_failure(std::uint16_t port) const {
    constexpr std::size_t most_lines = 4;
    std::string text = fmt::format("not every node can reach the store on {}, port {}:", master_host_, port);
    for (std::size_t index = 0; index < std::min(candidates_.size(), most_lines); ++index) {
        const Candidate& candidate = candidates_[index];
        text += fmt::format("\n  from {}{} to {}", candidate.first_failed_host,
                            candidate.failures > 1 ? fmt::format(" and {} more", candidate.failures - 1) : "",
                            candidate.first_error);
    }
    if (candidates_.size() > most_lines)
        text += fmt::format("\n  and likewise to {} more of its addresses", candidates_.size() - most_lines);
    return text +
           "\nname a port that the firewall lets through with --master-port, or a network with --network; "
           "Gloo and NCCL need all other ports open between the nodes too";
}

}  // namespace dlaunch
