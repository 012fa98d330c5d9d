#pragma once

#include <string>
#include <vector>

#include "rendezvousd/job/member.hpp"

namespace dlaunch {

/// Finds MASTER_ADDR: an address of the first member that every member has reached.
///
/// The likeliest address is tried alone, since it nearly always works and the others may take a timeout
/// to fail. The rest are tried together in a second stage.
class MasterSearch {
public:
    MasterSearch() = default;
    explicit MasterSearch(const std::vector<const Member*>& members);

    /// Whether no rank needs to cross a network, so the store need not be offered to one.
    [[nodiscard]] bool loopback_only() const { return loopback_only_; }

    /// The address at which other hosts have reached the first member's, if they have.
    [[nodiscard]] const std::string& seen_at() const { return seen_at_; }

    [[nodiscard]] int stage() const { return stage_; }
    [[nodiscard]] std::vector<std::string> addresses_to_try() const;

    void record(const Member& prober, const std::vector<std::string>& errors);

    /// An address of this stage that nobody failed to reach. Ask once every member has reported.
    [[nodiscard]] std::optional<std::string> reached_by_all() const;
    /// Returns false when no address is left.
    bool next_stage();
    [[nodiscard]] std::string explain_failure(std::uint16_t port) const;

private:
    struct Candidate {
        std::string address;
        int failures = 0;
        std::string first_failed_host;
        std::string first_error;
    };

    void consider(const std::string& address);
    [[nodiscard]] std::size_t stage_begin() const { return stage_ == 0 ? 0 : 1; }
    [[nodiscard]] std::size_t stage_end() const { return stage_ == 0 ? 1 : candidates_.size(); }

    std::string master_host_;
    std::string seen_at_;
    bool loopback_only_ = false;
    std::vector<Candidate> candidates_;
    int stage_ = 0;
};

}  // namespace dlaunch
