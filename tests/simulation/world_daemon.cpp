// A world's daemon: the real Job, admission and held messages, and a stand-in for the disk.

#include <algorithm>

#include "rendezvousd/server/admission.hpp"
#include "tests/simulation/world.hpp"

namespace dlaunch::simulation {
namespace {

/// dlaunchctl's. Those of agents count from 1.
constexpr LinkId control_link = 0;

std::string describe_message(const JobMessage& message) {
    constexpr std::array names{"Join",      "Heartbeat",    "StoreOpened", "Probed",       "PortFreed",   "RankFailed",
                               "Ended",     "StopRequest",  "Fault",       "HeartbeatAck", "RollCall",    "Note",
                               "OpenStore", "Probe",        "FreePort",    "Round",        "Stop",        "Verdict",
                               "Forgotten", "Symptoms",     "Inquire",     "RankStatus",   "Query",       "Standby",
                               "Dismissed", "RankFinished", "Delayed",     "FenceEntry",   "FenceResult", "FenceRead"};
    static_assert(names.size() == std::variant_size_v<JobMessage>);
    std::string name = names.at(message.index());
    std::visit(
        [&](const auto& content) {
            if constexpr (requires { content.attempt; }) name += fmt::format(" {}", content.attempt);
            if constexpr (requires { content.reason; }) name += ": " + content.reason;
            if constexpr (requires { content.text; }) name += ": " + content.text;
        },
        message);
    return name;
}

}  // namespace

void World::kill_daemon(Duration silence) {
    daemon_down_ = true;
    unsaved_.clear();
    held_.clear();
    unsaved_evictions_.clear();
    for (auto& [link, connection] : connections_) {
        connection.last_to_agent = std::max(connection.last_to_agent, now_ + silence);
        close_at_daemon(link);
    }
}

void World::close_at_daemon(LinkId link) {
    Connection& connection = connections_.at(link);
    connection.open_at_daemon = false;
    to_agent(link, [this, number = connection.node](Lifecycle& agent) {
        node(number).link.reset();
        agent.disconnected("connection closed", now_);
    });
}

void World::restart_daemon(Duration outage, Duration silence) {
    if (daemon_down_) return;
    daemon_was_away_ = true;
    kill_daemon(silence);
    at(now_ + outage, [this] {
        trace("the daemon is back");
        job_ = disk_.restore(now_);
        has_job_ = !disk_.empty();
        last_round_formed_ = saved_round_formed_;
        daemon_down_ = false;
        daemon_frozen_until_ = {};
        daemon_watch_ = {};
        daemon_alarm_ = never;
        settle_daemon();
    });
}

void World::fill_disk(Duration length) {
    disk_full_until_ = std::max(disk_full_until_, now_ + length);
    at(disk_full_until_, [this] { in_daemon([] {}); });
}

void World::in_daemon(const Event& event) {
    if (daemon_down_) return;
    if (now_ <= daemon_frozen_until_) {
        at(daemon_frozen_until_ + 1ns, [this, event] { in_daemon(event); });
        return;
    }
    if (const Duration pause = daemon_watch_.woke(now_); pause > Duration::zero()) job_.postpone(pause);
    event();
    settle_daemon();
}

void World::daemon_hears(LinkId link, const JobMessage& message, TimePoint sent) {
    const Connection& connection = connections_.at(link);
    trace(fmt::format("n{} -> daemon: {}", connection.node, describe_message(message)));
    if (const auto* join = std::get_if<Join>(&message)) {
        admit_agent(link, *join, sent);
        return;
    }
    job_.receive(link, message, now_);
    if (!std::holds_alternative<Heartbeat>(message)) return;
    settle_daemon();
    if (const auto notice = connection.held.notice(unsaved_.empty() ? "" : "the disk is full", now_))
        deliver({link, *notice});
}

void World::admit_agent(LinkId link, const Join& join, TimePoint sent) {
    const Connection& connection = connections_.at(link);
    const int number = connection.node;
    const FoundJob found = has_job_ ? FoundJob{&job_, last_round_formed_} : FoundJob{};
    const Admission admission = admit(join, found, scenario_.standing_daemon, connection.opened, now_);
    if (admission == Admission::forgotten) {
        deliver({link, Forgotten{}});
    } else if (admission == Admission::wait) {
        deliver({link, Delayed{"an earlier job is out of touch"}});
        close_at_daemon(link);
    } else if (admission != Admission::join && admission != Admission::replace_gathering && has_job_) {
        // The daemon cannot know how long a Join was on its way. What a second job does is not followed.
        referee_.second_job_started(number, std::min(connection.opened, node(number).started + (now_ - sent)),
                                    !join.launch.empty());
        node(number).gone = true;
    } else {
        if (admission == Admission::replace_gathering) {
            referee_.gathering_replaced(number);
            job_ = Job{scenario_.standing_daemon};
        }
        has_job_ = true;
        referee_.joined(number);
        Route route;
        route.peer = {Address::parse(fmt::format("10.0.0.{}", number + 1)).value_or(Address{}), 1};
        job_.join(link, join, route, now_);
    }
}

void World::intervene(std::optional<int> evicted) {
    in_daemon([this, evicted] {
        if (!has_job_) return;
        const auto host = evicted ? std::optional{join_of(*evicted).host} : std::nullopt;
        // The query's id says which node it is about.
        job_.answer(control_link, {.id = evicted.value_or(-1), .intervention = Intervention{host, "login"}}, now_);
    });
}

void World::settle_daemon() {
    const int next_attempt = referee_.next_attempt();
    if (auto changes = job_.take_changes())
        std::ranges::move(entries_to_save({.serial = 1}, std::move(*changes)), std::back_inserter(unsaved_));
    if (const auto formed = job_.last_round_formed()) last_round_formed_ = formed;
    for (Envelope& envelope : job_.take_outbox()) {
        if (const auto* order = std::get_if<OpenStore>(&envelope.message)) referee_.round_formed(order->attempt, now_);
        if (envelope.link == control_link) {
            const RankStatus& answer = std::get<RankStatus>(envelope.message);
            const InterventionReply reply = answer.intervention.value_or(InterventionReply{});
            trace("daemon -> dlaunchctl: " + reply.text);
            if (!reply.accepted || answer.id < 0) continue;
            referee_.node_may_be_barred(answer.id);
            unsaved_evictions_.emplace_back(
                [this, number = answer.id, next_attempt] { referee_.node_barred(number, next_attempt); });
        } else if (needs_no_save(envelope.message)) {
            deliver(envelope);
        } else {
            connections_.at(envelope.link).held.hold(envelope.message, now_);
            held_.push_back(std::move(envelope));
        }
    }
    if (unsaved_.empty() || now_ >= disk_full_until_) commit();
    set_alarm(daemon_watch_, daemon_alarm_, job_.next_deadline(), [this] {
        in_daemon([this] {
            if (now_ >= daemon_alarm_) daemon_alarm_ = never;
            job_.advance_to(now_);
        });
    });
}

void World::commit() {
    disk_.write(std::exchange(unsaved_, {}));
    saved_round_formed_ = last_round_formed_;
    for (const Event& tell : std::exchange(unsaved_evictions_, {})) tell();
    for (const Envelope& envelope : std::exchange(held_, {})) {
        connections_.at(envelope.link).held.release(envelope.message, now_);
        deliver(envelope);
    }
    const std::optional<Verdict>& verdict = job_.verdict();
    referee_.outcome_saved(verdict);
    if (verdict && !std::exchange(decided_, true)) job_decided(*verdict);
}

void World::deliver(const Envelope& envelope) {
    const int number = connections_.at(envelope.link).node;
    if (const auto* round = std::get_if<Round>(&envelope.message)) referee_.round_ordered(number, *round);
    const auto* opening = std::get_if<OpenStore>(&envelope.message);
    for (Mishap& mishap : scenario_.mishaps) {
        if (opening == nullptr || mishap.at_attempt != opening->attempt) continue;
        mishap.at_attempt.reset();
        at(now_ + mishap.delay, [this, mishap] { happen(mishap); });
    }
    to_agent(envelope.link, [this, number, message = envelope.message](Lifecycle& agent) {
        trace(fmt::format("daemon -> n{}: {}", number, describe_message(message)));
        agent.received(message, now_);
    });
}

}  // namespace dlaunch::simulation
