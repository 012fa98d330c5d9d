#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rendezvousd/job/job_settings.hpp"
#include "rendezvousd/job/member.hpp"

namespace dlaunch {

/// The agents that are with a job now, the settings that they must agree on, and who is still missing.
class Roster {
public:
    /// `expected_hosts` names the host of each claim, where the allocation is known.
    explicit Roster(std::vector<std::string> expected_hosts = {}) : expected_hosts_{std::move(expected_hosts)} {}
    /// For a job whose settings were settled before. `source` names the member that gave them.
    Roster(JobSettings settings, std::string source)
        : settings_{std::move(settings)}, settings_source_{std::move(source)}, settled_{true} {}

    /// Why a newcomer cannot be added, if there is a reason. `fault` is one that it has found itself.
    [[nodiscard]] std::optional<Verdict> objection_to(const Member& newcomer, const JobSettings& requested,
                                                      const std::optional<Verdict>& fault) const;

    /// `requested` matters only until the settings are settled.
    void add(MemberId id, Member member, const JobSettings& requested = {});
    Member remove(MemberId id);
    void set_life(MemberId id, int life) { members_.at(id).life = life; }

    [[nodiscard]] std::optional<MemberId> find(const std::string& agent) const;
    [[nodiscard]] bool contains(MemberId id) const { return members_.contains(id); }
    [[nodiscard]] const Member& at(MemberId id) const { return members_.at(id); }
    [[nodiscard]] std::vector<const Member*> all() const;
    [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
    [[nodiscard]] bool empty() const { return members_.empty(); }

    /// The settings of the first agent to join, until those of the first node are settled on.
    [[nodiscard]] const JobSettings& settings() const { return settings_; }
    [[nodiscard]] const std::string& settings_source() const { return settings_source_; }
    [[nodiscard]] bool settled() const { return settled_; }
    void settle_on(MemberId first_node);

    /// "2 of 4 nodes joined; missing: node ranks 1,3".
    [[nodiscard]] std::string roll_call() const;

    /// Claims first; the others fill the gaps in the order of their hosts' names, and the rest follow.
    [[nodiscard]] std::vector<MemberId> in_order() const;

private:
    [[nodiscard]] bool has_settings() const { return settled_ || !members_.empty(); }
    /// Empty if the newcomer's settings and claim fit; else why not, naming both agents.
    [[nodiscard]] std::string find_conflict(const Member& newcomer, const JobSettings& requested) const;
    /// Why a newcomer cannot run beside the others in a job that has begun: its program, or its node's checks.
    [[nodiscard]] std::optional<Verdict> find_mismatch(const Member& newcomer) const;
    [[nodiscard]] int expected() const { return settings_.members; }

    std::vector<std::string> expected_hosts_;
    JobSettings settings_;
    std::string settings_source_;
    bool settled_ = false;
    /// What each member asked for, while any of them may yet become the first node.
    std::map<MemberId, JobSettings> requested_;
    std::map<MemberId, Member> members_;
    std::unordered_map<std::string, MemberId> by_agent_;
    std::map<int, MemberId> by_claim_;
};

}  // namespace dlaunch
