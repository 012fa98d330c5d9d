#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rendezvousd/job/job_size.hpp"
#include "rendezvousd/job/member.hpp"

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
    /// An id for the place of a member that has gone.
    MemberId skip_id() { return next_id_++; }
    void remove(MemberId id);

    [[nodiscard]] std::optional<MemberId> find(const std::string& agent) const;
    [[nodiscard]] const Member& at(MemberId id) const { return members_.at(id); }
    [[nodiscard]] const std::map<MemberId, Member>& members() const { return members_; }
    [[nodiscard]] std::vector<const Member*> all() const;
    [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }

    /// The options that hold for the whole job: the first comer's, until those of the first node are settled on.
    [[nodiscard]] const Join& terms() const { return first_comer_.join; }
    void settle_terms(Member first_node);
    void set_life(MemberId id, int life) { members_.at(id).join.life = life; }
    [[nodiscard]] JobSize job_size() const;

    /// "2 of 4 nodes have joined; missing: node ranks 1,3".
    [[nodiscard]] std::string roll_call() const;

    /// Claims first; the others fill the gaps in the order of their hosts' names, and the rest follow.
    [[nodiscard]] std::vector<MemberId> in_order() const;

private:
    [[nodiscard]] int expected() const { return terms().members; }

    std::vector<std::string> expected_hosts_;
    Member first_comer_;
    bool settled_ = false;
    MemberId next_id_ = 0;
    std::map<MemberId, Member> members_;
    std::unordered_map<std::string, MemberId> by_agent_;
    std::map<int, MemberId> by_claim_;
};

}  // namespace dlaunch
