#include "agent/rank_watch.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "agent/diagnosis/tcp_connections.hpp"

namespace dlaunch {

RankWatch::RankWatch(EventLoop& loop, const AgentSpec& spec, const Survey& survey, const Round& round,
                     LocalRanks& ranks, const StoreService* store, std::function<void(const JobMessage&)> send)
    : loop_{loop},
      survey_{survey},
      round_{round},
      ranks_{ranks},
      store_{store},
      send_{std::move(send)},
      tracker_{round.attempt, spec.stall_warning, spec.hang_timeout, Clock::now()},
      next_review_{loop} {
    next_review_.at(tracker_.next_review(), [this] { review(); });
}

SymptomTracker::Sample RankWatch::take_sample() const {
    SymptomTracker::Sample sample;
    for (const auto& [number, rank] : ranks_.ranks()) {
        // Time that --preload spends importing is not the rank's silence.
        const auto output = rank.pid == 0 ? Clock::now() : ranks_.output().last_output(number).value_or(rank.started);
        sample.last_output = std::max(sample.last_output, output);
        struct stat file{};
        if (!rank.exit && ::stat(rank.heartbeat_file.c_str(), &file) == 0)
            sample.heartbeats[number] = file.st_ctim.tv_sec * 1'000'000'000 + file.st_ctim.tv_nsec;
    }
    if (store_ != nullptr) {
        const int world_size = round_.placement.world_size;
        sample.oldest_store_wait = store_->oldest_wait();
        sample.store_unmet = world_size > 1 && store_->clients() + store_->departed_clients() < world_size;
    }
    return sample;
}

void RankWatch::review() {
    const SymptomTracker::Sample sample = take_sample();
    const Symptoms symptoms = tracker_.review(sample, Clock::now());
    next_review_.at(tracker_.next_review(), [this] { review(); });
    if (symptoms.silent || symptoms.hung)
        ranks_.output().on_next_output([this] { next_review_.soon([this] { review(); }); });
    std::function{send_}(symptoms);
}

void RankWatch::answer(const Inquire& question) {
    RankStatus status{.id = question.id};
    const Connections connections = question.about_store ? connections_to(round_.master_port) : Connections{};
    if (question.about_store && store_ != nullptr) {
        status.waits = store_->waits();
        status.departed_clients = store_->departed_clients();
    }
    std::vector<ProcessView> views;
    for (const auto& [number, rank] : ranks_.ranks()) {
        const ProcessView& view =
            views.emplace_back(rank.pid != 0 && !rank.exit ? view_process(rank.pid) : ProcessView{});
        RankState state{.rank = number,
                        .life = rank.pid == 0 ? RankState::Life::starting : view.life,
                        .pid = rank.pid,
                        .gpus = rank.gpus};
        if (rank.exit) {
            state.life = RankState::Life::exited;
            state.exit_code = rank.exit->exit_code;
            state.signal = rank.exit->signal;
        }
        if (const auto output = ranks_.output().last_output(number))
            state.since_output = time_until(Clock::now(), *output);
        if (question.about_store) state.store_sockets = connections_of(view.family, connections);
        status.ranks.push_back(std::move(state));
    }
    if (question.depth == Depth::states) {
        send_status(std::move(status));
        return;
    }
    const auto slot = collections_.emplace(collections_.end());
    slot->emplace(loop_, survey_, std::move(status), views, question.depth == Depth::stacks,
                  [this, slot](RankStatus whole) {
                      collections_.erase(slot);
                      send_status(std::move(whole));
                  });
}

void RankWatch::send_status(RankStatus status) const {
    const auto send = send_;
    for (const RankStatus& part : split_status(std::move(status))) send(part);
}

}  // namespace dlaunch
