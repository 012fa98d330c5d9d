#include "agent/diagnosis/inspection.hpp"

#include "agent/diagnosis/tcp_connections.hpp"
#include "agent/plan/hook_variables.hpp"

namespace dlaunch {

Inspection::Result Inspection::operator()() const {
    RankStatus status = known;
    const Connections connections = question.about_store ? connections_to(master_port) : Connections{};
    std::vector<StackTarget> running;
    std::vector<HookReader::Target> hooked;
    for (std::size_t index = 0; index < status.ranks.size(); ++index) {
        RankState& rank = status.ranks[index];
        if (rank.life != RankState::Life::unknown) continue;
        const ProcessView view = view_process(rank.pid);
        rank.life = view.life;
        if (question.about_store) rank.store_sockets = connections_of(view.family, connections);
        running.push_back({index, view});
        hooked.push_back({index, view.pid, view.family, last_trace_file(ranks.at(rank.rank).heartbeat_file)});
    }

    const bool with_stacks = question.depth != Depth::states;
    if (hooks && (with_stacks || question.traces)) hooks->read(hooked, with_stacks, question.traces, status);

    std::erase_if(running, [&](const StackTarget& target) {
        return !with_stacks || !status.ranks.at(target.index).stack.empty();
    });
    for (StackTarget& target : running)
        target.readers = find_stack_readers(target.process, question.depth == Depth::stacks, environment, program);
    return {std::move(status), std::move(running)};
}

}  // namespace dlaunch
