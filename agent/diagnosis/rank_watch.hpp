#pragma once

#include <list>

#include "agent/diagnosis/inspection.hpp"
#include "agent/diagnosis/symptom_tracker.hpp"
#include "agent/node/scratch_folder.hpp"
#include "agent/plan/survey.hpp"
#include "common/os/blocking_call.hpp"
#include "rendezvousd/store/store_service.hpp"

namespace dlaunch {

/// Watches one attempt on one node, and answers the daemon's inquiries.
class RankWatch {
public:
    struct Handlers {
        /// When the rank last wrote, if it has.
        std::function<std::optional<TimePoint>(int rank)> last_output;
        /// Asks to be called back once. An empty callback withdraws that.
        std::function<void(Callback)> on_next_output;
        /// Whether the ranks meet through MPI or a --framework.
        std::function<bool()> meets_elsewhere;
        /// Takes Symptoms and RankStatus.
        std::function<void(const JobMessage&)> send;
    };

    /// `store` is null on every node but the first.
    RankWatch(EventLoop& loop, const AgentSpec& spec, const Survey& survey, const Round& round,
              const LocalRankMap& ranks, ScratchFolder scratch, const StoreService* store, Handlers handlers);
    ~RankWatch() { handlers_.on_next_output(nullptr); }
    RankWatch(const RankWatch&) = delete;
    RankWatch& operator=(const RankWatch&) = delete;

    void answer(const Inquire& question);

private:
    /// An inquiry that is being answered.
    struct Answer {
        explicit Answer(EventLoop& loop) : inspecting{loop} {}
        BlockingCall inspecting;
        std::optional<StackCollection> stacks;
    };

    void read_heartbeats();
    [[nodiscard]] SymptomTracker::Sample take_sample() const;
    void review();
    /// Looks for a rank whose connection gets no answer, and reports what it finds.
    void look_for_unanswered();
    /// Looks again and again until a rank has collectives, and then reports that.
    void search_for_collectives(TimePoint began);
    /// Adds to the baseline the links that the survey does not list, such as InfiniBand's.
    void read_links();
    [[nodiscard]] Inspection inspection(const Inquire& question) const;
    /// What is known without a look at the processes.
    [[nodiscard]] RankStatus known_status(const Inquire& question) const;

    EventLoop& loop_;
    const Survey& survey_;
    Round round_;
    const LocalRankMap& ranks_;
    ScratchFolder scratch_;
    const StoreService* store_;
    Handlers handlers_;
    SymptomTracker tracker_;
    /// The time stamps of the heartbeat files, by rank, as last read.
    std::map<int, std::int64_t> heartbeats_;
    /// When a heartbeat file or their folder was last found removed, which may have hidden a touch.
    TimePoint last_removal_;
    BlockingCall reading_heartbeats_;
    /// As last sent.
    Symptoms symptoms_;
    BlockingCall looking_for_unanswered_;
    Timer next_review_;
    /// Null under --watch off.
    std::shared_ptr<HookReader> hooks_;
    Timer next_search_;
    BlockingCall searching_;
    /// Empty under --watch off, and where the ranks' variables turn RAS off.
    std::optional<RasWatch> ras_;
    NodeBaseline baseline_;
    Timer links_due_;
    BlockingCall reading_links_;
    std::list<Answer> answers_;
};

}  // namespace dlaunch
