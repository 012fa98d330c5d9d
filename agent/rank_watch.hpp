#pragma once

#include <list>

#include "agent/diagnosis/stack_collection.hpp"
#include "agent/diagnosis/symptom_tracker.hpp"
#include "agent/local_ranks.hpp"
#include "rendezvousd/store/store_service.hpp"

namespace dlaunch {

/// Watches one attempt on one node, and answers the daemon's inquiries.
class RankWatch {
public:
    /// `store` is null on every node but the first. `send` takes Symptoms and RankStatus.
    RankWatch(EventLoop& loop, const AgentSpec& spec, const Survey& survey, const Round& round, LocalRanks& ranks,
              const StoreService* store, std::function<void(const JobMessage&)> send);
    ~RankWatch() { ranks_.output().on_next_output(nullptr); }
    RankWatch(const RankWatch&) = delete;
    RankWatch& operator=(const RankWatch&) = delete;

    void answer(const Inquire& question);

private:
    [[nodiscard]] SymptomTracker::Sample take_sample() const;
    void review();
    void send_status(RankStatus status) const;

    EventLoop& loop_;
    const Survey& survey_;
    Round round_;
    LocalRanks& ranks_;
    const StoreService* store_;
    std::function<void(const JobMessage&)> send_;
    SymptomTracker tracker_;
    Timer next_review_;
    std::list<std::optional<StackCollection>> collections_;
};

}  // namespace dlaunch
