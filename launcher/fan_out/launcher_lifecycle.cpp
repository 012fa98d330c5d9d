#include "launcher/fan_out/launcher_lifecycle.hpp"

#include <algorithm>
#include <utility>

#include "common/failure.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/suspension_watch.hpp"
#include "common/version.hpp"

namespace dlaunch {
namespace {

namespace step = launcher_lifecycle;

constexpr Duration first_count = 500ms;
/// The least time between counts. A count takes time in proportion to the job, so not every arrival gets its own.
constexpr Duration count_interval = 100ms;
constexpr Duration first_lasting_count = 2s;
constexpr Duration lasting_count_interval = 5s;
/// The time for an agent whose ranks have ended to send its last output, and for a starter to notice that it has
/// exited.
constexpr Duration drain_timeout = 3s;

}  // namespace

LauncherLifecycle::LauncherLifecycle(Settings settings, TimePoint now)
    : settings_{std::move(settings)},
      roll_call_{static_cast<int>(settings_.hosts.size()), settings_.spec.members, settings_.spec.recovery},
      join_deadline_{settings_.started + settings_.spec.join_timeout},
      next_count_{settings_.started + first_count},
      next_lasting_count_{settings_.started + first_lasting_count},
      next_roll_call_{std::min(next_count_, join_deadline_)},
      next_heartbeat_{now + LinkHeartbeat::interval(settings_.spec.heartbeat_timeout)} {
    for (int node = 0; const std::string& host : settings_.hosts) node_by_host_.emplace(host, node++);
}

// Gathering the agents.

/// Runs after every arrival, and every second for a terminal's live count.
void LauncherLifecycle::call_roll(TimePoint now) {
    if (now >= join_deadline_) roll_call_.deadline_passed();
    if (verdict_ || !roll_call_.gathering() || (now >= join_deadline_ && roll_call_.enough_have_come())) {
        next_roll_call_ = never;
        actions_.emplace_back(RollCall{"", true});
        return;
    }
    const bool too_early = now < std::min(next_count_, join_deadline_);
    next_roll_call_ = std::min(
        {too_early ? next_count_ : now + 1s, next_lasting_count_ > now ? next_lasting_count_ : never, join_deadline_});
    if (too_early) return;
    next_count_ = now + count_interval;

    const std::string words = settings_.starter_words();
    const std::string status =
        fmt::format("{} of {} nodes joined; missing: {}{}", roll_call_.present(), settings_.hosts.size(),
                    list_hosts(roll_call_.missing()), words.empty() ? "" : fmt::format(" ({})", words));
    if (now >= join_deadline_) {
        end_with({exit_code::deadline, fmt::format("--join-timeout passed: {}; check that {} can start a program there",
                                                   status, settings_.starter_name)},
                 now);
        return;
    }
    const bool fleeting = now < next_lasting_count_;
    if (!fleeting) next_lasting_count_ = now + lasting_count_interval;
    const Duration waited = std::chrono::round<std::chrono::seconds>(now - settings_.started);
    if (settings_.spec.verbosity >= 0)
        actions_.emplace_back(RollCall{fmt::format("waiting for {}: {}", describe(waited), status), fleeting});
}

void LauncherLifecycle::introduce(AgentLinkId link, const AgentArrival& arrival, TimePoint now) {
    // srun starts all agents with one command, so they know their hosts but not their numbers.
    const auto by_host = node_by_host_.find(arrival.node);
    const auto node = parse_integer(arrival.node).value_or(by_host != node_by_host_.end() ? by_host->second : -1);
    if (node >= 0 && node < std::ssize(settings_.hosts) && admit(link, static_cast<int>(node), arrival, now)) return;
    close(link);
    leave_if_done(now);
}

bool LauncherLifecycle::admit(AgentLinkId link, int node, const AgentArrival& arrival, TimePoint now) {
    if (verdict_ || !roll_call_.arrive(node, arrival.returning)) return false;
    if (roll_call_.missing().empty()) actions_.emplace_back(step::RemoveTicket{});
    call_roll(now);
    actions_.emplace_back(step::AgentCalled{node});
    if (!are_compatible(arrival.version, version)) {
        end_with({exit_code::cannot_run,
                  fmt::format("{} has dlaunch {} but {} has {}; install the same on every node", host_of(node),
                              printable(arrival.version), settings_.own_host, version)},
                 now);
        return false;
    }
    if (const auto earlier = arrival.returning ? links_.link_of(node) : std::nullopt) close(*earlier);
    links_.assign(link, node);
    // Just after the launcher's own deadline, which can name the hosts and quote the starter.
    const Duration left = time_until(join_deadline_, now) + 250ms;
    const AgentSpec& spec = settings_.spec;
    actions_.emplace_back(step::Admit{link, node, spec.recovery.expects_losses() ? spec.join_timeout : left,
                                      arrival.returning, progress_.attempt >= 0});
    return true;
}

void LauncherLifecycle::starter_failed(const Verdict& verdict, const std::set<int>& nodes, TimePoint now) {
    if (verdict_ || nodes.empty() || !roll_call_.can_do_without(nodes)) {
        end_with(verdict, now);
    } else if (settings_.spec.verbosity >= 0) {
        actions_.emplace_back(Note{fmt::format("warning: {}\nthe job goes on without it", verdict.reason)});
    }
}

// Following the agents.

void LauncherLifecycle::received(AgentLinkId link, std::optional<LaunchMessage> message, TimePoint now) {
    links_.heard(link);
    const std::optional<int> sender = links_.node_of(link);
    if (!message || sender.has_value() == std::holds_alternative<AgentArrival>(*message)) {
        lose(link, "it sent a message that this version of dlaunch does not know", now);
        return;
    }
    const int node = sender.value_or(0);
    std::visit(
        Overloaded{
            [&](AgentArrival& arrival) { introduce(link, arrival, now); },
            [&](Output& output) {
                links_.output_arrived();
                actions_.emplace_back(step::Print{link, std::move(output)});
            },
            [&](CallFrame& request) { actions_.emplace_back(step::Relay{link, std::move(request)}); },
            [&](Note& note) { actions_.emplace_back(Note{printable_lines(note.text)}); },
            [&](RollCall& count) { actions_.emplace_back(RollCall{printable(count.text, 1000), count.fleeting}); },
            [&](InputWanted& wish) {
                input_node_ = node;
                actions_.emplace_back(wish);
            },
            [&](RankStatus& status) { actions_.emplace_back(std::move(status)); },
            [&](AttachReply& reply) { pass_on(link, std::move(reply)); }, [&](RanksRun& news) { count_running(news); },
            [&](GpuUse& use) {
                use.node = node;
                actions_.emplace_back(std::move(use));
            },
            [&](Progress& progress) { note_progress(node, std::move(progress), now); },
            [&](Verdict& verdict) {
                close(link);
                agent_finished(node,
                               verdict.exit_code == 0 ? Verdict{.of_job = verdict.of_job, .evicted = verdict.evicted}
                                                      : sanitized_failure(verdict),
                               now);
            },
            [](auto&) {}},
        *message);
}

void LauncherLifecycle::note_progress(int node, Progress progress, TimePoint now) {
    if (progress.attempt == progress_.attempt) progress_.between_rounds |= progress.between_rounds;
    if (progress.between_rounds || progress.attempt < progress_.attempt ||
        (progress.attempt == progress_.attempt && node != 0))
        return;
    if (progress.attempt > 0 && !progress_.phases.empty()) progress.phases = progress_.phases;
    progress_ = std::move(progress);
    roll_call_.job_started();
    call_roll(now);
}

void LauncherLifecycle::count_running(const RanksRun& news) {
    if (news.attempt > running_.attempt) running_ = {news.attempt};
    if (news.attempt == running_.attempt && ++running_.nodes == news.nodes) actions_.emplace_back(news);
}

void LauncherLifecycle::attach(const AttachRequest& request) {
    // Only the daemon and the agents know which node has a rank, so all are asked until one has answered.
    if (const auto known = attached_.find(request.rank); known != attached_.end()) {
        actions_.emplace_back(step::Send{known->second, request});
        if (request.kind == AttachRequest::Kind::leave) attached_.erase(known);
    } else {
        actions_.emplace_back(step::Broadcast{request});
    }
}

void LauncherLifecycle::pass_on(AgentLinkId link, AttachReply reply) {
    if (reply.kind == AttachReply::Kind::opened) attached_[reply.rank] = link;
    if (reply.is_last()) attached_.erase(reply.rank);
    actions_.emplace_back(std::move(reply));
}

void LauncherLifecycle::input_read(const Input& input) {
    if (const auto link = links_.link_of(input_node_)) actions_.emplace_back(step::Send{*link, input});
}

bool LauncherLifecycle::ask(const Query& query) {
    const auto link = links_.most_responsive();
    if (link) actions_.emplace_back(step::Send{*link, query});
    return link.has_value();
}

void LauncherLifecycle::link_closed(AgentLinkId link, TimePoint now) {
    lose(link, "its agent exited, or its connection broke", now);
}

void LauncherLifecycle::close(AgentLinkId link) {
    links_.remove(link);
    actions_.emplace_back(step::Close{link});
    std::erase_if(attached_, [&](const auto& entry) {
        if (entry.second != link) return false;
        actions_.emplace_back(AttachReply{AttachReply::Kind::ended, entry.first, "its node has left the job"});
        return true;
    });
}

void LauncherLifecycle::lose(AgentLinkId link, const std::string& how, TimePoint now) {
    const std::optional<int> node = links_.node_of(link);
    close(link);
    if (node) {
        warn_of_lost_output({*node});
        if (!roll_call_.can_do_without({*node})) end_for_loss(*node, how, now);
    }
    leave_if_done(now);
}

void LauncherLifecycle::agent_finished(int node, const Verdict& verdict, TimePoint now) {
    // A standing daemon's verdict comes through the agents. Like an embedded one's, it replaces the launcher's own.
    if (verdict.of_job && state_.is(State::ending)) verdict_ = verdict;
    if (verdict_ || verdict.of_job || !roll_call_.can_do_without({node})) {
        end_with(verdict, now);
    } else if (verdict.exit_code < exit_code::of_signal(0)) {
        // The daemon tells of nodes that were lost or told to stop.
        actions_.emplace_back(Note{"warning: " + verdict.reason});
    }
    leave_if_done(now);
}

/// A job that has succeeded has no report that could tell of these nodes.
void LauncherLifecycle::warn_of_lost_output(const std::set<int>& nodes) {
    if (nodes.empty() || !verdict_ || verdict_->exit_code != 0) return;
    actions_.emplace_back(
        Note{fmt::format("warning: every rank succeeded, but then the agent on {} was lost; the end of its output may "
                         "be missing, so check that host",
                         list_hosts(nodes))});
}

// The end.

void LauncherLifecycle::stop_requested(const StopRequest& request, TimePoint now) {
    state_.take(Event::stop_requested);
    OwnStop& stop = stop_ ? *stop_ : stop_.emplace(OwnStop{stop_verdict(request)});
    stop.kill |= request.kill;
    actions_.emplace_back(step::Broadcast{request});
    if (roll_call_.gathering()) end_with(stop.verdict, now);
    // The agents may be cut off from a standing daemon, or silent, and then no verdict would ever come.
    if (exit_deadline_ == never || request.kill) wait_for_links(request.kill ? drain_timeout : shutdown_wait(), now);
}

void LauncherLifecycle::daemon_decided(const Verdict& verdict, TimePoint now) {
    if (state_.is(State::ending)) verdict_ = verdict;
    end_with(verdict, Event::job_ended, now);
    wait_for_links(drain_timeout, now);
}

void LauncherLifecycle::end_with(const Verdict& verdict, TimePoint now) {
    end_with(verdict, roll_call_.gathering() ? Event::launch_failed : Event::job_ended, now);
}

void LauncherLifecycle::end_with(const Verdict& verdict, Event cause, TimePoint now) {
    if (!state_.take(cause)) return;
    verdict_ = verdict;
    next_roll_call_ = never;
    actions_.emplace_back(step::CancelStarters{});
    actions_.emplace_back(step::Broadcast{verdict});
    wait_for_links(roll_call_.gathering() ? drain_timeout : shutdown_wait(), now);
    next_exit_check_ = now;
}

/// The agents leave the daemon at this verdict, so it is the launcher that must tell of ranks that are slow to end.
void LauncherLifecycle::end_for_loss(int node, const std::string& how, TimePoint now) {
    if (!verdict_ && !roll_call_.gathering()) {
        report_slow_stop_at_ = settings_.killed_after_loss ? now : now + slow_stop;
        // Nor will they hear the history that a standing daemon sends with its own verdict.
        if (!settings_.spec.rendezvous.hosts.empty()) ask({.id = report_query_id, .history = true});
    }
    end_with(loss_verdict(fmt::format("node {}, {}", node, host_of(node)), how), now);
}

void LauncherLifecycle::report_slow_stop() {
    report_slow_stop_at_ = never;
    if (const std::set<int> nodes = linked_nodes(); verdict_ && !nodes.empty() && settings_.spec.verbosity >= 0)
        actions_.emplace_back(Note{slow_stop_note(verdict_->reason, list_hosts(nodes))});
}

Duration LauncherLifecycle::shutdown_wait() const { return settings_.spec.shutdown_timeout + 3 * drain_timeout; }

void LauncherLifecycle::wait_for_links(Duration timeout, TimePoint now) {
    if (state_.is_in(step::past_verdict)) return;
    static_cast<void>(links_.take_activity());  // Only what happens from now on counts.
    exit_deadline_ = now + timeout;
}

void LauncherLifecycle::links_overdue(TimePoint now) {
    // Output that is still flowing, or waiting for its reader, is worth waiting for. After a stop that has a limit.
    const std::int64_t most_extensions = settings_.spec.shutdown_timeout / drain_timeout;
    if (links_.take_activity() && (!stop_ || (!stop_->kill && ++stop_->extensions <= most_extensions))) {
        wait_for_links(drain_timeout, now);
        return;
    }
    const std::set<int> nodes = linked_nodes();
    for (const AgentLinkId link : links_.all()) close(link);
    warn_of_lost_output(nodes);
    if (stop_) end_with(stop_->verdict, now);
    leave_if_done(now);
}

void LauncherLifecycle::starters_ended(TimePoint now) {
    starters_ = Starters::ended;
    leave_if_done(now);
}

void LauncherLifecycle::leave_if_done(TimePoint now) {
    if (!verdict_ || !links_.empty()) return;
    if (state_.take(Event::links_ended)) {
        const bool stop_wins = stop_ && stop_->verdict.exit_code != verdict_->exit_code;
        Verdict outcome = stop_wins ? stop_->verdict : *verdict_;
        outcome.evicted = verdict_->evicted;
        actions_.emplace_back(step::Announce{std::move(outcome)});
        actions_.emplace_back(step::RemoveTicket{});
        exit_deadline_ = now + drain_timeout;
    }
    if (starters_ == Starters::ended && state_.take(Event::starters_ended)) {
        exit_deadline_ = never;
        actions_.emplace_back(step::Leave{});
    }
}

/// Starters are signalled last and only if they linger: TERM to srun kills its tasks without grace.
void LauncherLifecycle::starters_overdue(TimePoint now) {
    state_.take(Event::starters_overdue);
    if (state_.is(State::terminating)) {
        exit_deadline_ = now + drain_timeout;
        actions_.emplace_back(step::TerminateStarters{});
    } else {
        exit_deadline_ = never;
        actions_.emplace_back(step::Leave{});
    }
}

// Time.

void LauncherLifecycle::postpone(Duration pause) {
    postpone_by(pause, settings_.started, join_deadline_, next_count_, next_lasting_count_, next_roll_call_,
                exit_deadline_);
}

void LauncherLifecycle::advance_to(TimePoint now) {
    if (now >= next_exit_check_) {
        next_exit_check_ = never;
        leave_if_done(now);
    }
    if (now >= next_roll_call_) call_roll(now);
    if (now >= report_slow_stop_at_) report_slow_stop();
    if (now >= next_heartbeat_) {
        const Duration timeout = settings_.spec.heartbeat_timeout;
        next_heartbeat_ = now + LinkHeartbeat::interval(timeout);
        for (const AgentLinkId link : links_.tick())
            lose(link, fmt::format("no heartbeat for {}", describe(timeout)), now);
        actions_.emplace_back(step::Broadcast{Heartbeat{}});
    }
    if (now < exit_deadline_) return;
    if (state_.is_in(step::past_verdict)) {
        starters_overdue(now);
    } else {
        links_overdue(now);
    }
}

TimePoint LauncherLifecycle::next_deadline() const {
    return std::min({next_exit_check_, next_roll_call_, next_heartbeat_, report_slow_stop_at_, exit_deadline_});
}

std::vector<step::Action> LauncherLifecycle::take_actions() { return std::exchange(actions_, {}); }

std::string_view LauncherLifecycle::state() const {
    if (!state_.is(State::supervising)) return "stopping";
    return progress_.attempt < 0 || progress_.between_rounds ? "waiting" : "running";
}

std::set<int> LauncherLifecycle::linked_nodes() const {
    std::set<int> nodes;
    for (const AgentLinkId link : links_.all()) {
        if (const auto node = links_.node_of(link)) nodes.insert(*node);
    }
    return nodes;
}

const std::string& LauncherLifecycle::host_of(int node) const {
    return settings_.hosts.at(static_cast<std::size_t>(node));
}

std::string LauncherLifecycle::list_hosts(const std::set<int>& nodes) const {
    std::vector<std::string> names;
    names.reserve(nodes.size());
    for (const int node : nodes) names.push_back(host_of(node));
    return list_some(names);
}

}  // namespace dlaunch
