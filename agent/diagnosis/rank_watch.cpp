#include "agent/diagnosis/rank_watch.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "agent/diagnosis/gpu_fault_check.hpp"
#include "agent/evidence/process_status.hpp"
#include "agent/evidence/tcp_connections.hpp"
#include "agent/watch/hook_files.hpp"
#include "common/failure.hpp"

namespace dlaunch {

namespace {

/// After this long, a review goes ahead with the heartbeats that were read before.
constexpr Duration heartbeat_read_timeout = 1s;
/// Between two searches for a rank that has collectives. They grow rare in a job that has none.
constexpr Duration shortest_search_pause = 1s;
constexpr Duration longest_search_pause = 15s;
/// The history counts a restart as lost time until a search succeeds, and under --preload it takes a fraction of a
/// second.
constexpr Duration shortest_search_pause_after_restart = 100ms;
/// After the ranks' start, which it must not slow.
constexpr Duration links_read_delay = 1s;

struct HeartbeatFiles {
    /// By rank.
    std::map<int, std::int64_t> stamps;
    bool folder_restored = false;
};

/// Blocks.
HeartbeatFiles read_heartbeat_files(const LocalRankMap& ranks, const ScratchFolder& scratch, bool with_hook) {
    HeartbeatFiles files;
    try {
        files.folder_restored = scratch.restore();
        if (with_hook) write_hook(scratch.path());
    } catch (const Failure&) {
        return files;  // Whatever has the folder's name is not ours. The next attempt says so.
    }
    for (const auto& [number, rank] : ranks) {
        struct stat file{};
        if (::stat(rank.heartbeat_file.c_str(), &file) == 0)
            files.stamps[number] = file.st_ctim.tv_sec * 1'000'000'000 + file.st_ctim.tv_nsec;
    }
    return files;
}

bool are_all_stopped(const LocalRankMap& ranks) {
    bool any_stopped = false;
    for (const auto& [number, rank] : ranks) {
        if (rank.pid == 0 || rank.exit) continue;
        if (state_of(rank.pid) != 'T') return false;
        any_stopped = true;
    }
    return any_stopped;
}

struct Unanswered {
    std::optional<int> rank;
    std::string target;
};

/// Blocks.
Unanswered find_unanswered(const LocalRankMap& ranks) {
    const Connections connections = unanswered_connections();
    if (connections.empty()) return {};
    for (const auto& [number, rank] : ranks) {
        if (rank.pid == 0 || rank.exit) continue;
        const std::vector<std::string> targets = connections_of(view_process(rank.pid).family, connections);
        if (!targets.empty()) return {number, targets.front()};
    }
    return {};
}

NodeBaseline baseline_of(const Survey& survey, const Round& round) {
    NodeBaseline baseline{.began = Clock::now(), .gpus = gpus_of_ranks(survey)};
    if (round.placement.nodes > 1) baseline.links = link_states_of(survey.interfaces);
    return baseline;
}

/// The shorter of the two times after which a standstill matters. Zero turns either off.
Duration shortest_patience(const AgentSpec& spec) {
    const auto or_never = [](Duration time) { return time > Duration::zero() ? time : longest_duration; };
    return std::min(or_never(spec.stall_warning), or_never(spec.hang_timeout));
}

}  // namespace

RankWatch::RankWatch(EventLoop& loop, const AgentSpec& spec, const Survey& survey, const Round& round,
                     const LocalRankMap& ranks, ScratchFolder scratch, const StoreService* store, Handlers handlers)
    : loop_{loop},
      survey_{survey},
      round_{round},
      ranks_{ranks},
      scratch_{std::move(scratch)},
      store_{store},
      handlers_{std::move(handlers)},
      tracker_{round.attempt, spec.stall_warning, spec.hang_timeout, Clock::now()},
      reading_heartbeats_{loop},
      looking_for_unanswered_{loop},
      next_review_{loop},
      hooks_{spec.watch ? std::make_shared<HookReader>() : nullptr},
      next_search_{loop},
      searching_{loop},
      baseline_{baseline_of(survey, round)},
      links_due_{loop},
      reading_links_{loop} {
    symptoms_.attempt = round.attempt;
    next_review_.at(tracker_.next_review(), [this] { read_heartbeats(); });
    if (hooks_) search_for_collectives(Clock::now());
    if (const auto port = hooks_ ? ras_port(survey.environment) : std::nullopt)
        ras_.emplace(loop, RasAccess{std::make_shared<RasReader>(*port, shortest_patience(spec)), spec.tasks_here > 1},
                     ranks);
    if (baseline_.links) links_due_.after(links_read_delay, [this] { read_links(); });
}

void RankWatch::read_links() {
    reading_links_.start([] { return read_link_states("/"); },
                         [this](LinkStates links) {
                             if (baseline_.links) baseline_.links->merge(links);
                         });
}

void RankWatch::read_heartbeats() {
    next_review_.after(heartbeat_read_timeout, [this] { review(); });
    if (reading_heartbeats_.pending()) return;
    const auto read = [ranks = ranks_, scratch = scratch_, with_hook = hooks_ != nullptr] {
        return read_heartbeat_files(ranks, scratch, with_hook);
    };
    reading_heartbeats_.start(read, [this](HeartbeatFiles files) {
        const auto is_gone = [&](const auto& beat) { return !files.stamps.contains(beat.first); };
        if (files.folder_restored || std::ranges::any_of(heartbeats_, is_gone)) last_removal_ = Clock::now();
        heartbeats_ = std::move(files.stamps);
        review();
    });
}

SymptomTracker::Sample RankWatch::take_sample() const {
    SymptomTracker::Sample sample;
    sample.suspended = must_stay_awake() && are_all_stopped(ranks_);
    sample.last_output = last_removal_;
    // Time spent on making log folders, or on --preload's imports, is not the ranks' silence.
    if (ranks_.empty()) sample.last_output = Clock::now();
    for (const auto& [number, rank] : ranks_) {
        const auto output = rank.pid == 0 ? Clock::now() : handlers_.last_output(number).value_or(rank.started);
        sample.last_output = std::max(sample.last_output, output);
        if (!rank.exit && heartbeats_.contains(number)) sample.heartbeats[number] = heartbeats_.at(number);
    }
    if (store_ != nullptr) {
        const int world_size = round_.placement.world_size;
        sample.oldest_store_wait = store_->oldest_wait();
        sample.store_unmet =
            (world_size > 1 || round_.hosted_store) && store_->clients() + store_->departed_clients() < world_size;
    }
    return sample;
}

void RankWatch::review() {
    Symptoms symptoms = tracker_.review(take_sample(), Clock::now());
    symptoms.meets_elsewhere = symptoms.silent && handlers_.meets_elsewhere();
    // What has been found stays, so that it is reported once.
    symptoms.unanswered_rank = symptoms_.unanswered_rank;
    symptoms.unanswered_target = symptoms_.unanswered_target;
    symptoms.has_collectives = symptoms_.has_collectives;
    symptoms_ = symptoms;
    if (symptoms.silent && !symptoms.unanswered_rank && round_.placement.nodes > 1) look_for_unanswered();
    next_review_.at(tracker_.next_review(), [this] { read_heartbeats(); });
    if (symptoms.silent || symptoms.hung)
        handlers_.on_next_output([this] { next_review_.soon([this] { read_heartbeats(); }); });
    std::function{handlers_.send}(symptoms);
}

void RankWatch::look_for_unanswered() {
    if (looking_for_unanswered_.pending()) return;
    looking_for_unanswered_.start([ranks = ranks_] { return find_unanswered(ranks); },
                                  [this](Unanswered found) {
                                      if (!found.rank || !symptoms_.silent) return;
                                      symptoms_.unanswered_rank = found.rank;
                                      symptoms_.unanswered_target = std::move(found.target);
                                      std::function{handlers_.send}(symptoms_);
                                  });
}

void RankWatch::search_for_collectives(TimePoint began) {
    const auto searched = [this, began](const Inspection::Result& found) {
        if (found.status.traces.empty()) {
            search_for_collectives(began);
            return;
        }
        symptoms_.has_collectives = true;
        std::function{handlers_.send}(symptoms_);
    };
    const Duration shortest = round_.attempt > 0 ? shortest_search_pause_after_restart : shortest_search_pause;
    next_search_.after(
        std::clamp(time_until(Clock::now(), began) / 16, shortest, longest_search_pause),
        [this, searched] { searching_.start(inspection({.traces = TraceRequest{.ask_ras = true}}), searched); });
}

Inspection RankWatch::inspection(const Inquire& question) const {
    return {question,
            known_status(question),
            ranks_,
            round_.master_port,
            survey_.environment,
            survey_.command.path,
            hooks_,
            ras_ ? std::optional{ras_->access()} : std::nullopt,
            baseline_};
}

RankStatus RankWatch::known_status(const Inquire& question) const {
    RankStatus status{.id = question.id};
    if (question.about_store && store_ != nullptr) {
        status.waits = store_->waits();
        status.departed_clients = store_->departed_clients();
    }
    for (const auto& [number, rank] : ranks_) {
        RankState state{.rank = number,
                        .life = rank.pid == 0 ? RankState::Life::starting : RankState::Life::unknown,
                        .pid = rank.pid,
                        .gpus = rank.gpus,
                        .waits_for_input = rank.waits_for_input};
        if (rank.exit) {
            state.life = RankState::Life::exited;
            state.exit_code = rank.exit->exit_code;
            state.signal = rank.exit->signal;
        }
        if (const auto output = handlers_.last_output(number)) state.since_output = time_until(Clock::now(), *output);
        status.ranks.push_back(std::move(state));
    }
    return status;
}

void RankWatch::answer(const Inquire& question) {
    const auto slot = answers_.emplace(answers_.end(), loop_);
    const auto finish = [this, slot](RankStatus whole) {
        const auto send = handlers_.send;  // A copy, since it may destroy the watch.
        answers_.erase(slot);
        for (const RankStatus& part : split_status(std::move(whole))) send(part);
    };
    slot->inspecting.start(inspection(question), [this, slot, finish, question](Inspection::Result found) {
        if (ras_ && question.traces) ras_->set_wanted(found.follows_ras);
        slot->stacks.emplace(loop_, survey_.environment, std::move(found.status), found.targets,
                             question.depth == Depth::stacks, finish);
    });
}

}  // namespace dlaunch
