#include "agent/rendezvous/control_port.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/net/user_socket.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/random.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_clients = 16;
/// It leaves room for `dlaunchctl stop`.
constexpr std::size_t most_attachments = most_clients / 2;
/// A client that is suspended must not hold the job up, nor fill its memory.
constexpr std::size_t most_unsent_bytes = 4U << 20U;

std::string name_prefix() { return fmt::format("dlaunch-job-{}-", ::geteuid()); }

}  // namespace

std::string summarize(const Program& program) {
    return truncated(fmt::format("{} {}", program.name, join(program.arguments, " ")), 1000);
}

ControlPort::ControlPort(EventLoop& loop, const AgentSpec& spec, std::string role, std::string identity,
                         Handlers handlers)
    : loop_{loop},
      spec_{spec},
      summary_{.job_id = spec.job_id,
               .identity = std::move(identity),
               .role = std::move(role),
               .program = summarize(spec.program),
               .detached_on = spec.detached ? spec.detached->host : ""},
      handlers_{std::move(handlers)} {
    UniqueFd socket = listen_abstract(
        fmt::format("{}{}-{}-{:08x}", name_prefix(), random_hex(8), summary_.role, stable_hash(summary_.identity)),
        static_cast<int>(most_clients));
    if (!socket) return;
    listener_.emplace(loop, std::move(socket),
                      Listener::Handlers{[this](UniqueFd client) { accept(std::move(client)); }});
}

ControlPort::Handlers ControlPort::while_waiting(std::function<void(const StopRequest&)> stop) {
    return {.describe = [](JobSummary& summary) { summary.state = "waiting"; },
            .ask = [](const Query&) { return false; },
            .stop = std::move(stop)};
}

void ControlPort::accept(UniqueFd socket) {
    if (!pid_of_own_peer(socket.get()) || clients_.size() == most_clients) return;
    // A launcher's queries pass through an agent, beside that one's own.
    const int id = summary_.role == "launcher" ? --last_id_ : ++last_id_;
    Link& link = *(clients_[id] = std::make_unique<Link>(loop_, std::move(socket)));
    link.start(job_frame_limit, {.frame = [this, id](std::string_view body) { receive(id, body); },
                                 .closed = [this, id](const Transfer&) { drop(id); }});
    link.send(encode_control(summary()));
}

void ControlPort::drop(int id) {
    clients_.erase(id);
    std::vector<int> ranks;
    for (const auto& [rank, attachment] : attachments_) {
        if (attachment.client == id) ranks.push_back(rank);
    }
    for (const int rank : ranks) {
        attachments_.erase(rank);
        handlers_.attach({AttachRequest::Kind::leave, rank});
    }
}

JobSummary ControlPort::summary() const {
    JobSummary summary = summary_;
    summary.age = time_until(Clock::now(), started_);
    handlers_.describe(summary);
    return summary;
}

void ControlPort::receive(int id, std::string_view body) {
    if (is_later_control_message(body)) return;
    const auto message = decode_control(body);
    if (!message) {
        drop(id);
    } else if (const auto* query = std::get_if<Query>(&*message)) {
        ask(id, *query);
    } else if (const auto* request = std::get_if<StopRequest>(&*message)) {
        handlers_.stop({.signal = SIGTERM, .kill = request->kill, .host = this_host(), .by_command = true});
    } else if (const auto* wish = std::get_if<AttachRequest>(&*message)) {
        attach(id, *wish);
    }
}

void ControlPort::ask(int id, Query query) {
    query.id = id;
    if (query.intervention) query.intervention->from = this_host();
    if (handlers_.ask(query)) return;
    RankStatus status{.id = id, .state = summary().state};
    if (query.intervention)
        status.intervention = {.text = "no node here is in touch with the job's daemon; try again once it runs"};
    pass_on(status);
}

void ControlPort::attach(int id, const AttachRequest& request) {
    const int rank = request.rank;
    Link& link = *clients_.at(id);
    if (request.kind != AttachRequest::Kind::open) {
        if (attachments_.contains(rank) && attachments_.at(rank).client == id) handlers_.attach(request);
    } else if (const std::string reason = why_not_attach(rank); !reason.empty()) {
        link.send(encode_control(AttachReply{AttachReply::Kind::refused, rank, reason}));
    } else {
        attachments_[rank] = {id, pid_of_own_peer(link.stream().socket()).value_or(0)};
        if (!handlers_.attach || !handlers_.attach(request)) pass_on(AttachReply{AttachReply::Kind::elsewhere, rank});
    }
}

std::string ControlPort::why_not_attach(int rank) const {
    if (!spec_.detached) return "the job was not started with --detach";
    if (!spec_.detached->terminals) return "the job was started with --stdin-rank none, so its ranks have no terminals";
    if (rank == spec_.stdin_rank) return "it reads the file that was dlaunch's standard input";
    if (const auto held = attachments_.find(rank); held != attachments_.end()) {
        return fmt::format("another dlaunchctl has its terminal; leave that one, or end it with `kill {}` on {}",
                           held->second.pid, this_host());
    }
    if (attachments_.size() < most_attachments) return {};
    return fmt::format("{} ranks of the job are attached to, which is the limit; leave one", most_attachments);
}

void ControlPort::pass_on(const AttachReply& reply) {
    const auto held = attachments_.find(reply.rank);
    if (held == attachments_.end()) return;
    Attachment& attachment = held->second;
    Link& link = *clients_.at(attachment.client);
    const bool is_repeated = reply.kind == AttachReply::Kind::output || reply.kind == AttachReply::Kind::waits;
    if (is_repeated && link.stream().unsent() > most_unsent_bytes) {
        if (std::exchange(attachment.behind, true)) return;
        link.send(encode_control(AttachReply{AttachReply::Kind::output, reply.rank,
                                             "\ndlaunch: this terminal fell behind, and misses some output here\n"}));
        return;
    }
    attachment.behind = false;
    link.send(encode_control(reply));
    if (reply.is_last()) attachments_.erase(held);
}

bool ControlPort::pass_on(const RankStatus& status) {
    const auto client = clients_.find(status.id);
    if (client != clients_.end()) client->second->send(encode_control(status));
    return client != clients_.end();
}

std::vector<ControlConnection> connect_to_own_jobs() {
    std::vector<ControlConnection> connections;
    for (const std::string& name : list_abstract(name_prefix())) {
        UniqueFd socket = connect_abstract(name);
        const auto pid = socket ? pid_of_own_peer(socket.get()) : std::nullopt;
        if (!pid) continue;
        std::vector<std::string> parts = split(name.substr(name_prefix().size()), '-');
        parts.resize(3);
        connections.push_back({std::move(socket), *pid, parts[1], parts[2]});
    }
    return connections;
}

}  // namespace dlaunch
