#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rendezvousd/member.hpp"

namespace dlaunch {

/// Grows with each agent that joins a job, and is never reused in it.
using MemberId = int;

/// Empty if the numbers in a Join are within bounds.
[[nodiscard]] std::string find_flaw(const Join& join);

/// Who has joined a job, and who has not.
class Roster {
public:
    /// `expected_hosts` names the host of each claim, where the allocation is known.
    explicit Roster(std::vector<std::string> expected_hosts = {}) : expected_hosts_{std::move(expected_hosts)} {}

    /// Empty if the newcomer fits; else why not, naming both agents.
    [[nodiscard]] std::string find_conflict(const Member& newcomer) const;

    MemberId add(Member member);
    void remove(MemberId id);

    [[nodiscard]] std::optional<MemberId> find(const std::string& agent) const;
    [[nodiscard]] const Member& at(MemberId id) const { return members_.at(id); }
    [[nodiscard]] const std::map<MemberId, Member>& members() const { return members_; }
    [[nodiscard]] bool complete() const { return !members_.empty() && std::ssize(members_) == expected(); }

    /// "2 of 4 nodes have joined; missing: node ranks 1,3".
    [[nodiscard]] std::string roll_call() const;

    /// Claims first; the others fill the gaps in the order of their hosts' names.
    [[nodiscard]] std::vector<MemberId> in_order() const;

private:
    [[nodiscard]] const Member& first() const { return members_.begin()->second; }
    [[nodiscard]] int expected() const { return first().join.members; }

    std::vector<std::string> expected_hosts_;
    MemberId next_id_ = 0;
    std::map<MemberId, Member> members_;
    std::unordered_map<std::string, MemberId> by_agent_;
    std::map<int, MemberId> by_claim_;
};

}  // namespace dlaunch
