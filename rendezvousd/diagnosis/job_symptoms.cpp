#include "rendezvousd/diagnosis/job_symptoms.hpp"

#include <utility>

namespace dlaunch {

void JobSymptoms::record(int member, bool is_first, const Symptoms& symptoms) {
    ranks_ended(member);
    if (symptoms.silent) silent_.insert(member);
    if (symptoms.hung) hung_.insert(member);
    if (symptoms.stopped_beating) stopped_beating_[member] = *symptoms.stopped_beating;
    if (symptoms.unanswered_rank && !std::exchange(has_had_unanswered_, true))
        unanswered_ = Unanswered{member, *symptoms.unanswered_rank, symptoms.unanswered_target};
    if (is_first) of_first_ = symptoms;
    if (!of_first_.store_stalled && waits_to_explain_ > 0) waits_explained_ = false;
}

void JobSymptoms::ranks_ended(int member) {
    silent_.erase(member);
    hung_.erase(member);
    stopped_beating_.erase(member);
}

bool JobSymptoms::hung(std::size_t running_members) const {
    return hung_.size() == running_members || !stopped_beating_.empty();
}

std::optional<int> JobSymptoms::stopped_beating() const {
    return stopped_beating_.empty() ? std::nullopt : std::optional{stopped_beating_.begin()->second};
}

std::optional<JobSymptoms::Trouble> JobSymptoms::trouble(std::size_t running_members) const {
    if (hung(running_members)) return Trouble::hang;
    if (of_first_.store_stalled && !waits_explained_) return Trouble::waits;
    if (of_first_.store_unmet && silent_.size() == running_members && !silence_explained_) return Trouble::silence;
    return std::nullopt;
}

void JobSymptoms::explained(Trouble trouble) {
    if (trouble == Trouble::waits && !std::exchange(waits_explained_, true)) --waits_to_explain_;
    silence_explained_ |= trouble != Trouble::hang;
}

}  // namespace dlaunch
