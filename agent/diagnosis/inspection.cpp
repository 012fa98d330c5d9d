#include "agent/diagnosis/inspection.hpp"

#include <algorithm>

#include "agent/evidence/tcp_connections.hpp"
#include "agent/plan/hook_variables.hpp"

namespace dlaunch {

bool Inspection::wants_evidence() const {
    const auto is_local = [&](int rank) { return ranks.contains(rank); };
    return question.depth != Depth::states ||
           (question.traces &&
            (question.traces->detailed || std::ranges::any_of(question.traces->evidence_of, is_local)));
}

bool Inspection::read_ras(const TraceRequest& request, const std::vector<RankFamily>& families,
                          RankStatus& status) const {
    if (!ras) return false;
    constexpr std::size_t most_processes = 512;
    for (const RankFamily& family : families) {
        if (!request.detailed) break;
        std::vector<int>& processes = status.ranks.at(family.index).processes = family.all;
        processes.resize(std::min(processes.size(), most_processes));
    }
    if (!request.ask_ras || families.empty() || !ras->reader->has_listeners()) return false;
    const std::vector<pid_t> processes = ras->list_processes(ranks);
    if (!ras->reader->is_served_by(processes)) return false;
    status.traces = ras->reader->read(processes, request);
    for (RankTrace& trace : status.traces) trace.rank = status.ranks.front().rank;
    status.made_at = Clock::now().time_since_epoch().count();
    return true;
}

Inspection::Result Inspection::operator()() const {
    RankStatus status = known;
    const Connections connections = question.about_store ? connections_to(master_port) : Connections{};
    std::vector<StackTarget> running;
    std::vector<HookReader::Target> hooked;
    std::vector<RankFamily> families;
    for (std::size_t index = 0; index < status.ranks.size(); ++index) {
        RankState& rank = status.ranks[index];
        if (rank.life != RankState::Life::unknown) continue;
        const ProcessView view = view_process(rank.pid);
        rank.life = view.life;
        if (question.about_store) rank.store_sockets = connections_of(view.family, connections);
        running.push_back({index, view});
        families.push_back({index, view.pid, view.family});
        hooked.push_back({index, view.pid, view.family, last_trace_file(ranks.at(rank.rank).heartbeat_file)});
    }

    std::optional<NodeExamination> examination;
    if (wants_evidence()) examination.emplace(baseline, families);
    const bool with_stacks = question.depth != Depth::states;
    if (hooks && (with_stacks || question.traces)) hooks->read(hooked, with_stacks, question.traces, status);
    const bool follows_ras = question.traces && status.traces.empty() && read_ras(*question.traces, families, status);
    if (examination) examination->finish(status);

    std::erase_if(running, [&](const StackTarget& target) {
        return !with_stacks || !status.ranks.at(target.index).stack.empty();
    });
    for (StackTarget& target : running)
        target.readers = find_stack_readers(target.process, question.depth == Depth::stacks, environment, program);
    return {std::move(status), std::move(running), follows_ras};
}

}  // namespace dlaunch
