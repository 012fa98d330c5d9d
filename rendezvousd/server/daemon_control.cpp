// A standing daemon's side of dlaunchctl's commands on jobs.

#include <csignal>

#include "common/protocol/control_messages.hpp"
#include "common/text.hpp"
#include "rendezvousd/server/daemon.hpp"

namespace dlaunch {

void Daemon::serve_control(Client client, const User& user) {
    Connection& connection = connections_.at(adopt(client.welcome(welcome()), user, {}, client.route));
    connection.is_control = true;
    const std::int64_t now = wall_clock_ms();
    for (const auto& [serial, hosted] : jobs_) {
        if (hosted->label.user != user.name && !user.is_administrator) continue;
        const Job& job = hosted->job;
        const Duration age{std::max<std::int64_t>(now - hosted->label.started_ms, 0)};
        JobSummary summary{hosted->label.id,       std::to_string(serial), "daemon",
                           job.settings().program, job.describe_state(),   age,
                           job.progress(),         hosted->label.user};
        if (const auto& verdict = job.verdict())
            summary.verdict = {verdict->exit_code, truncated(verdict->reason, 1000)};
        connection.link->send(encode_control(summary));
    }
    connection.link->send(encode_control(EndOfSummaries{.own_jobs_only = !user.is_administrator}));
}

void Daemon::receive_control(LinkId id, std::string_view body) {
    if (is_later_control_message(body)) return;
    Connection& connection = connections_.at(id);
    const ControlMessage message = decode_control(body).value_or(EndOfSummaries{});
    if (const auto* choice = std::get_if<ChooseJob>(&message)) {
        const auto found = jobs_.find(parse_integer(choice->identity).value_or(0));
        const bool visible = found != jobs_.end() &&
                             (found->second->label.user == connection.user.name || connection.user.is_administrator);
        connection.job = visible ? found->second : nullptr;
        return;
    }

    const JobRef hosted = connection.job.lock();
    const auto* query = std::get_if<Query>(&message);
    const auto* request = std::get_if<StopRequest>(&message);
    const std::string& name = connection.user.name;
    const std::string from =
        fmt::format("{}{}{}", connection.route.peer.address.text(), name.empty() ? "" : ", as ", name);
    if (hosted && query != nullptr) {
        Query own = *query;
        if (own.intervention) own.intervention->from = from;
        hosted->job.answer(id, own, hosted->now());
    } else if (hosted && request != nullptr && hosted->job.verdict()) {
        connection.link->send(encode_control(EndOfSummaries{}));
    } else if (hosted && request != nullptr) {
        connection.deadline.cancel();
        std::erase_if(hosted->stoppers, [&](LinkId other) { return other == id || !connections_.contains(other); });
        hosted->stoppers.push_back(id);
        hosted->job.stop({.signal = SIGTERM, .kill = request->kill, .host = from, .by_command = true}, hosted->now());
    } else {
        close(id, false);
        return;
    }
    settle(hosted);
}

}  // namespace dlaunch
