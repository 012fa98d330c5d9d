#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The latest Symptoms of the members whose ranks still run, and what they add up to.
class JobSymptoms {
public:
    /// A timeout is a rank's own, and shows in its failure instead of in symptoms. Collectives are looked at with none.
    enum class Trouble { hang, waits, silence, timeout, collectives };

    /// A rank whose attempt to connect gets no answer.
    struct Unanswered {
        int member = 0;
        int rank = 0;
        std::string target;
    };

    void record(int member, bool is_first, const Symptoms& symptoms);
    void ranks_ended(int member);

    [[nodiscard]] bool hung(std::size_t running_members) const;
    [[nodiscard]] std::optional<int> stopped_beating() const;
    [[nodiscard]] bool meet_elsewhere() const { return of_first_.meets_elsewhere; }
    /// What should be looked into now, if anything.
    [[nodiscard]] std::optional<Trouble> trouble(std::size_t running_members) const;
    /// Silence is explained once in an attempt. So is each wait in the store, up to a few: the first may be harmless.
    void explained(Trouble trouble);
    /// The first that a member has reported in this attempt, once.
    [[nodiscard]] std::optional<Unanswered> take_unanswered() { return std::exchange(unanswered_, std::nullopt); }

private:
    std::set<int> silent_;
    std::set<int> hung_;
    /// Rank by member.
    std::map<int, int> stopped_beating_;
    Symptoms of_first_;
    bool waits_explained_ = false;
    int waits_to_explain_ = 3;
    bool silence_explained_ = false;
    std::optional<Unanswered> unanswered_;
    bool has_had_unanswered_ = false;
};

}  // namespace dlaunch
