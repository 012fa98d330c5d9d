#include "rendezvousd/server/daemon.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "common/failure.hpp"
#include "common/protocol/control_messages.hpp"

namespace dlaunch {
namespace {

constexpr Duration join_wait = 30s;
/// After which an agent that has to wait for its admission calls again.
constexpr Duration admission_pause = 500ms;
constexpr Duration verdict_delivery_timeout = 2s;
/// The most that may wait for a caller to read it. The RankStatus of the largest job fits.
constexpr std::size_t most_unsent_bytes = 32U << 20U;
constexpr std::size_t longest_job_id = 1024;

std::string describe_job(const std::string& id) {
    return id.empty() ? "a job with no id" : fmt::format("job {}", quote(id));
}

}  // namespace

TimePoint Daemon::HostedJob::now() {
    const TimePoint time = Clock::now();
    if (const Duration pause = watch.woke(time); pause > Duration::zero()) job.postpone(pause);
    return time;
}

void Daemon::serve(Client client, const User& user) {
    const std::string job_id = client.hello.job;
    if (!standing() && !jobs_.empty()) {
        // The next job of a script may call while this one is on its way out. Unanswered, it calls again.
        const Job& job = jobs_.begin()->second->job;
        if (job.verdict() && !job.expects_latecomers()) return;
    }
    if (!standing() && job_id != options_.only_job) {
        client.refuse(
            fmt::format("this port of {} belongs to another job, not to {}; give each job its own port, and all of a "
                        "job's nodes one --rdzv-id",
                        this_host(), describe_job(job_id)));
    } else if (standing() && (job_id.empty() || job_id.size() > longest_job_id)) {
        client.refuse(fmt::format("rendezvousd on {} serves many jobs, so yours needs an --rdzv-id of 1 to {} bytes",
                                  this_host(), longest_job_id));
    } else {
        adopt(client.welcome(welcome()), user, job_id, client.route);
        if (options_.on_client) options_.on_client();
    }
}

std::unique_ptr<Link> Daemon::connect_within_process() {
    auto [near_end, far_end] = make_socket_pair();
    adopt(std::make_unique<Link>(loop_, std::move(near_end)), {}, options_.only_job.value_or(""), Route{});
    return std::make_unique<Link>(loop_, std::move(far_end));
}

LinkId Daemon::adopt(std::unique_ptr<Link> link, const User& user, std::string job_id, const Route& route) {
    const LinkId id = ++last_link_;
    Connection& connection = connections_.try_emplace(id, loop_).first->second;
    connection.link = std::move(link);
    connection.user = user;
    connection.job_id = std::move(job_id);
    connection.route = route;
    connection.deadline.after(join_wait, [this, id] { close(id, false); });
    // A tunnel also ends when ssh does, which says nothing about the ranks.
    const auto closed = [this, id, tunnelled = route.tunnelled](const Transfer& why) {
        close(id, why.status == Transfer::Status::ended && !tunnelled);
    };
    connection.link->start(job_frame_limit,
                           {.frame = [this, id](std::string_view body) { receive(id, body); }, .closed = closed});
    return id;
}

void Daemon::receive(LinkId id, std::string_view body) {
    Connection& connection = connections_.at(id);
    // A caller that sends without reading must not fill the daemon's memory with answers.
    if (connection.link->stream().unsent() > most_unsent_bytes) {
        close(id, false);
        return;
    }
    if (connection.is_control) {
        receive_control(id, body);
        return;
    }
    auto message = decode_job(body);
    if (!message && is_later_job_message(body)) return;
    if (!message || connection.joined == std::holds_alternative<Join>(*message)) {
        close(id, false);
    } else if (!connection.joined) {
        join(id, std::get<Join>(std::move(*message)));
    } else if (const auto hosted = connection.job.lock()) {
        if (!make_room(hosted->label.user) && !cut_to_essentials(*message)) return;
        hosted->memory.add(*message);
        hosted->job.receive(id, *message, hosted->now());
        settle(hosted);
        if (std::holds_alternative<Heartbeat>(*message)) explain_delay(id);
    }
}

void Daemon::join(LinkId id, Join join) {
    Connection& connection = connections_.at(id);
    const std::string& user = connection.user.name;
    connection.joined = true;
    connection.deadline.cancel();
    join.report.clock_ms = std::max<std::int64_t>(join.report.clock_ms, 0) - wall_clock_ms();

    const bool has_room = make_room(user);
    JobRef hosted = find_job(connection, join);
    const bool is_member = hosted && hosted->job.has_member(join.agent);
    if (!has_room && !is_member) {
        send(id, Verdict{exit_code::cannot_run,
                         fmt::format("your jobs are at the limit of {} bytes (job_bytes) of rendezvousd on {}; see "
                                     "`dlaunchctl jobs --daemon`",
                                     most_job_bytes_, this_host())});
        return;
    }
    const FoundJob found = hosted ? FoundJob{&hosted->job, hosted->last_round_formed} : FoundJob{};
    switch (admit(join, found, standing(), connection.opened, Clock::now())) {
        case Admission::forgotten:
            send(id, Forgotten{});
            return;
        case Admission::wait:
            send(id, Delayed{"an earlier job of this id is out of touch, and has --heartbeat-timeout to call again"});
            connection.deadline.after(admission_pause, [this, id] { close(id, false); });
            return;
        case Admission::replace_job:
            hosted->job.abandon("a new job took its id");
            settle(hosted);
            hosted = start_job(id, join);
            break;
        case Admission::replace_gathering:
            forget(hosted->label.serial);
            hosted = start_job(id, join);
            break;
        case Admission::start_job:
            hosted = start_job(id, join);
            break;
        case Admission::join:
            break;
    }
    if (!hosted) return;
    connection.job = hosted;
    hosted->job.join(id, join, connection.route, hosted->now());
    if (!is_member && hosted->job.has_member(join.agent)) hosted->memory.add_member(join);
    index_by_launch(*hosted);
    settle(hosted);
}

void Daemon::index_by_launch(const HostedJob& hosted) {
    const std::string& launch = hosted.job.launch();
    if (!launch.empty()) users_[hosted.label.user].by_launch.emplace(launch, hosted.label.serial);
}

Daemon::JobRef Daemon::find_job(const Connection& connection, const Join& join) {
    const UsersJobs& own = users_[connection.user.name];
    if (const auto launched = own.by_launch.find(join.launch); launched != own.by_launch.end())
        return jobs_.at(launched->second);
    const auto latest = own.by_id.find(connection.job_id);
    JobRef hosted = latest == own.by_id.end() ? nullptr : jobs_.at(latest->second);
    if (!join.resuming || (hosted && hosted->job.knows(join.agent))) return hosted;
    // Its job has ended, and a later one has the id.
    const auto earlier =
        std::ranges::find_if(own.finished, [&](JobSerial serial) { return jobs_.at(serial)->job.knows(join.agent); });
    return earlier == own.finished.end() ? hosted : jobs_.at(*earlier);
}

Daemon::JobRef Daemon::start_job(LinkId id, const Join& join) {
    const Connection& connection = connections_.at(id);
    const std::string& user = connection.user.name;
    // A job that nobody has joined would have no deadline.
    const std::string flaw = find_flaw(join);
    if (std::string objection = flaw.empty() ? objection_to_new_job(user) : flaw; !objection.empty()) {
        send(id, Verdict{exit_code::cannot_run, std::move(objection)});
        return nullptr;
    }
    return host({last_serial_ + 1, user, connection.job_id, wall_clock_ms()},
                Job{standing(), options_.expected_hosts, wall_offset()});
}

std::string Daemon::objection_to_new_job(const std::string& user) const {
    if (options_.journal != nullptr && !options_.journal->trouble().empty()) return options_.journal->trouble();
    if (live_jobs(user) < most_jobs_) return {};
    return fmt::format("you are at the limit of {} jobs of rendezvousd on {}; see `dlaunchctl jobs --daemon`",
                       most_jobs_, this_host());
}

std::size_t Daemon::live_jobs(const std::string& user) const {
    const auto found = users_.find(user);
    return found == users_.end() ? 0 : found->second.live.size();
}

Daemon::JobRef Daemon::host(const JobLabel& label, Job job) {
    JobRef hosted = jobs_[label.serial] = std::make_shared<HostedJob>(loop_, label, std::move(job));
    last_serial_ = std::max(last_serial_, label.serial);
    UsersJobs& own = users_[label.user];
    own.by_id[label.id] = std::max(own.by_id[label.id], label.serial);
    own.live.insert(label.serial);
    return hosted;
}

void Daemon::send(LinkId id, const JobMessage& message) {
    const auto found = connections_.find(id);
    if (found == connections_.end()) return;
    const auto* status = found->second.is_control ? std::get_if<RankStatus>(&message) : nullptr;
    found->second.link->send(status != nullptr ? encode_control(*status) : encode_job(message));
    if (std::holds_alternative<Verdict>(message) || std::holds_alternative<Forgotten>(message) ||
        std::holds_alternative<Dismissed>(message)) {
        // The agent hangs up first, which proves that it has heard.
        found->second.deadline.after(join_wait, [this, id] { close(id, false); });
    }
    if (std::holds_alternative<Dismissed>(message)) {
        // The keeper of a suspended node cannot read the message, but sees the link end, and kills the ranks.
        found->second.link->stream().flush();
        ::shutdown(found->second.link->stream().socket(), SHUT_WR);
    }
}

void Daemon::send_when_saved(Envelope envelope) {
    if (!connections_.contains(envelope.link)) return;
    connections_.at(envelope.link).held.hold(envelope.message, Clock::now());
    when_saved([this, held = std::move(envelope)] {
        if (!connections_.contains(held.link)) return;
        connections_.at(held.link).held.release(held.message, Clock::now());
        send(held.link, held.message);
    });
}

void Daemon::explain_delay(LinkId id) {
    if (options_.journal == nullptr || !connections_.contains(id)) return;
    if (const auto notice = connections_.at(id).held.notice(options_.journal->trouble(), Clock::now()))
        send(id, *notice);
}

void Daemon::close(LinkId id, bool deliberately) {
    const auto entry = connections_.extract(id);
    if (const JobRef hosted = entry ? entry.mapped().job.lock() : nullptr) {
        hosted->job.link_closed(id, deliberately, hosted->now());
        settle(hosted);
    }
}

void Daemon::settle(const JobRef& hosted) {
    const auto& verdict = hosted->job.verdict();
    const bool has_just_ended = verdict && hosted->label.ended_ms == 0;
    if (has_just_ended) hosted->label.ended_ms = wall_clock_ms();
    if (const auto formed = hosted->job.last_round_formed(); formed > hosted->last_round_formed) {
        hosted->last_round_formed = formed;
        hosted->label.round_formed_ms = wall_clock_ms() - (Clock::now() - formed.value_or(TimePoint{})) / 1ms;
    }
    count_memory(*hosted);
    save(hosted);
    for (Envelope& envelope : hosted->job.take_outbox()) {
        if (options_.journal == nullptr || needs_no_save(envelope.message)) {
            send(envelope.link, envelope.message);
        } else {
            send_when_saved(std::move(envelope));
        }
    }

    if (has_just_ended) {
        users_[hosted->label.user].counts += counts_of(hosted->job, Clock::now());
        if (options_.on_verdict) options_.on_verdict(hosted->label.user, hosted->label.id, *verdict);
        retire(hosted);
    } else if (!verdict) {
        const Job& job = hosted->job;
        const Duration timeout = job.settings().heartbeat_timeout;
        const TimePoint alarm =
            hosted->watch.alarm_for(job.next_deadline(), timeout > 0s ? timeout : join_wait, Clock::now());
        hosted->timer.at(alarm, [this, own = std::weak_ptr{hosted}] {
            const auto alive = own.lock();
            alive->job.advance_to(alive->now());
            settle(alive);
        });
    }
    check_verdict_delivered();
}

void Daemon::when_verdict_delivered(Callback done) {
    verdict_delivered_ = std::move(done);
    delivery_deadline_.after(verdict_delivery_timeout, [this] { std::exchange(verdict_delivered_, nullptr)(); });
    check_verdict_delivered();
}

void Daemon::check_verdict_delivered() {
    if (!verdict_delivered_) return;
    for (const auto& [id, hosted] : jobs_) {
        const Job& job = hosted->job;
        // Without a verdict there is nothing to hear: the agents learn more from the daemon's going.
        if (job.verdict() && (job.live_links() > 0 || job.expects_latecomers())) return;
    }
    delivery_deadline_.soon([this] { std::exchange(verdict_delivered_, nullptr)(); });
}

}  // namespace dlaunch
