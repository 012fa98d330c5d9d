#include "agent/agent.hpp"

#include <algorithm>
#include <csignal>

#include "agent/node/descriptor_needs.hpp"
#include "agent/node/library_network.hpp"
#include "agent/rendezvous/wait_advice.hpp"
#include "agent/report/report.hpp"
#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

Lifecycle make_lifecycle(const AgentSpec& spec, const Survey& survey, TimePoint started) {
    Join join = make_join(spec, survey);
    const TimePoint now = Clock::now();
    join.age = std::chrono::floor<Duration>(now - started);
    Lifecycle lifecycle{std::move(join), describe_daemon(spec.rendezvous), spec.shutdown_timeout, now};
    if (!spec.rendezvous.daemons.empty()) lifecycle.send_heartbeats_at_least_every(leader_heartbeat_interval);
    return lifecycle;
}

}  // namespace

Agent::Agent(EventLoop& loop, Keeper& keeper, OutputSink& sink, AgentSpec spec, Survey survey, AgentContext context,
             Handlers handlers)
    : loop_{loop},
      sink_{sink},
      spec_{std::move(spec)},
      context_{std::move(context)},
      handlers_{std::move(handlers)},
      survey_{std::move(survey)},
      lifecycle_{make_lifecycle(spec_, survey_, context_.started)},
      clock_{loop, spec_.heartbeat_timeout, [this](Duration pause, TimePoint now) { lifecycle_.resumed(pause, now); }},
      finder_{
          loop,
          spec_,
          context_.key,
          context_.tunnel,
          {.found = [this](std::unique_ptr<Link> link, const Welcome& welcome) { connected(std::move(link), welcome); },
           .failed =
               [this](const std::string& why, DialFailure failure) {
                   lifecycle_.dial_failed(why, failure);
                   act();
               },
           .warn = [this](const std::string& line) { sink_.say(line); },
           .superseded = [this](const std::string& why) { disconnected(why); }}},
      ranks_{loop,
             keeper,
             sink,
             spec_,
             survey_,
             context_,
             lifecycle_,
             clock_,
             {[this] { act(); }, [this] { logs_ready(); }, [this] { ranks_started(); },
              std::bind_front(&Agent::send_to_daemon, this)}},
      progress_{.phases = context_.phases},
      phase_began_{context_.started} {
    end_phase("survey");
    act();
}

void Agent::stop(StopRequest request) {
    // The daemon cannot leave its job.
    request.may_leave &= finder_.embedded() == nullptr;
    lifecycle_.stop_requested(request, clock_.now());
    act();
}

void Agent::abort(const Verdict& verdict, Duration grace) {
    lifecycle_.abort(verdict, grace);
    act();
}

bool Agent::ask(const Query& query) {
    const bool sent = lifecycle_.send(query);
    act();
    return sent;
}

void Agent::fill_in(JobSummary& summary) const {
    summary.state = lifecycle_.state();
    summary.progress = progress_;
}

void Agent::connected(std::unique_ptr<Link> link, const Welcome& welcome) {
    const auto closed = [this](const Transfer& why) {
        finder_.stop();
        disconnected(why.error);
    };
    const auto frame = [this](std::string_view body) {
        finder_.heard_from_daemon();
        if (const auto message = decode_job(body)) {
            lifecycle_.received(*message, clock_.now());
            act();
        } else if (!is_later_job_message(body)) {
            // Connecting again would only bring the same message.
            abort({exit_code::cannot_run,
                   fmt::format("{} sent a message that dlaunch on {} does not know; upgrade dlaunch there",
                               describe_daemon(spec_.rendezvous), this_host())},
                  spec_.shutdown_timeout);
        }
    };
    daemon_link_ = std::move(link);
    daemon_link_->start(job_frame_limit, {.frame = frame, .closed = closed});
    if (lifecycle_.ranks_run()) let_keeper_hold_link();
    end_phase("connect");
    lifecycle_.connected(welcome, clock_.now());
    act();
}

void Agent::disconnected(const std::string& why) {
    reset_on_close(daemon_link_->stream().socket());
    daemon_link_.reset();
    lifecycle_.disconnected(why, clock_.now());
    act();
}

void Agent::let_keeper_hold_link() {
    if (daemon_link_) ranks_.keeper().send(HoldLink{}, {daemon_link_->stream().socket()});
}

void Agent::end_phase(std::string_view name) {
    std::vector<Phase>& phases = progress_.phases;
    if (std::ranges::any_of(phases, [&](const Phase& phase) { return phase.name == name || phase.name == "spawn"; }))
        return;
    const TimePoint now = Clock::now();
    phases.push_back({std::string{name}, (now - std::exchange(phase_began_, now)) / 1us});
}

void Agent::logs_ready() {
    const std::filesystem::path& folder = ranks_.output().logs().job_folder();
    if (!folder.empty()) progress_.logs = fmt::format("{}:{}", this_host(), folder.native());
}

void Agent::ranks_started() {
    const bool first_time = std::ranges::count(progress_.phases, "spawn", &Phase::name) == 0;
    end_phase("spawn");
    if (first_time && is_first_node_ && spec_.verbosity > 0) sink_.say("the launch took " + describe(progress_.phases));
    if (context_.on_progress) context_.on_progress(progress_);
    if (spec_.detached && !ranks_.start_failed()) context_.on_running(progress_);
}

void Agent::act() {
    for (auto actions = lifecycle_.take_actions(); !actions.empty(); actions = lifecycle_.take_actions()) {
        for (const Action& action : actions) std::visit([this](const auto& step) { perform(step); }, action);
    }
    clock_.wake_by(lifecycle_.next_deadline(), [this] {
        lifecycle_.advance_to(clock_.now());
        act();
    });
}

void Agent::perform(const action::Send& send) {
    JobMessage message = send.message;
    auto* join = std::get_if<Join>(&message);
    if (join != nullptr) join->report.clock_ms = wall_clock_ms();
    send_to_daemon(message);
    // Before the news that the ranks have ended, or the daemon would take them to have left the others waiting.
    if (join != nullptr && ranks_.fences() != nullptr) ranks_.fences()->repeat();
}

void Agent::perform(const FenceResult& piece) {
    if (ranks_.fences() != nullptr) ranks_.fences()->receive(piece);
}

void Agent::send_to_daemon(const JobMessage& message) {
    if (daemon_link_) daemon_link_->send(encode_job(message));
}

void Agent::perform(const action::Dial& /*dial*/) {
    // An orderly close would tell the daemon that this agent has exited.
    if (daemon_link_) reset_on_close(daemon_link_->stream().socket());
    daemon_link_.reset();
    if (has_run()) ranks_.keeper().send(ReleaseLink{});
    finder_.find();
}

void Agent::perform(const action::StopRanks& order) {
    action::StopRanks own = order;
    // XCPU would dump core and skip a handler for TERM. A program that expects it has it in --signals-to-handle.
    if (own.signal == SIGXCPU && std::ranges::count(spec_.stop_signals, SIGXCPU) == 0) own.signal = SIGTERM;
    ranks_.stop(own);
}

void Agent::perform(const action::Say& say) {
    if (spec_.verbosity < 0 || !speaks_for_node()) return;
    sink_.say(say.text);
    if (!daemon_link_) advise_once();
}

void Agent::perform(const RollCall& roll_call) {
    // A launcher calls the first roll itself, and can say more.
    const bool is_mine = context_.under_launcher ? is_first_node_ : speaks_for_node();
    if (!is_mine || spec_.verbosity < 0) return;
    sink_.show_count(printable(roll_call.text, 1000), roll_call.fleeting);
    advise_once();
}

std::string Agent::wait_advice() const {
    if (has_run() || is_spare_) return {};
    return daemon_link_ ? advise_on_missing_nodes(spec_)
                        : advise_on_unreached_daemon(spec_, finder_.endpoint_is_here());
}

void Agent::advise_once() {
    const std::string advice = has_advised_ ? "" : wait_advice();
    if (advice.empty()) return;
    has_advised_ = true;
    sink_.say("if this wait goes on: " + advice);
}

void Agent::perform(const Note& note) {
    const bool is_mine = note.lead || (!spec_.shares_output && speaks_for_node());
    if (is_mine && spec_.verbosity >= 0) sink_.say(printable_lines(note.text));
}

void Agent::perform(const action::Exit& exit) {
    Verdict verdict = exit.verdict;
    if (const std::string advice = verdict.exit_code == exit_code::deadline ? wait_advice() : ""; !advice.empty())
        verdict.reason += "; " + advice;
    finder_.stop();
    if (daemon_link_) daemon_link_->stream().flush();
    daemon_link_.reset();
    watch_.reset();
    prober_.reset();
    store_.reset();
    ranks_.dismiss([this, verdict] { handlers_.done(verdict); });
}

void Agent::perform(const OpenStore& order) {
    end_phase("gather");
    watch_.reset();
    store_.reset();
    try {
        EmbeddedDaemon* embedded = finder_.embedded();
        require_descriptors({.own_ranks = survey_.ranks,
                             .ranks_have_terminals = spec_.detached && spec_.detached->terminals,
                             .store_clients = spec_.hosted_store ? order.world_size : 0,
                             .for_agents = embedded != nullptr ? embedded->daemon().links() - 1 : 0});
        store_.emplace(loop_, spec_, survey_.store_keys, order, embedded != nullptr ? embedded->server() : nullptr,
                       [this](const std::string& line) { sink_.say(line); });
        lifecycle_.answer(store_->opened());
    } catch (const Failure& failure) {
        lifecycle_.store_failed({failure.code(), failure.what()}, clock_.now());
    }
}

void Agent::perform(const Probe& order) {
    end_phase("gather");
    prober_.emplace(loop_, order, finder_.reached(), survey_, [this](const Probed& probed) {
        lifecycle_.answer(probed);
        act();
    });
}

void Agent::perform(const FreePort& order) {
    if (store_) store_->free_port();
    lifecycle_.answer(PortFreed{order.attempt});
}

void Agent::perform(const Standby& standby) {
    watch_.reset();
    prober_.reset();
    store_.reset();
    if (standby.spare && !standby.evicted && !is_spare_)
        perform(action::Say{
            fmt::format("{} waits as a spare{}", this_host(),
                        spec_.recovery.expects_losses() ? "" : "; for a job of its own, give it another --rdzv-id")});
    is_spare_ = standby.spare;
    progress_.between_rounds = true;
    if (is_spare_ && context_.on_spare) context_.on_spare();
    if (has_run() && !is_spare_ && context_.on_progress) context_.on_progress(progress_);
}

void Agent::perform(const Round& round) {
    end_phase("gather");
    end_phase("network");
    sink_.show_count("", true);
    const Placement& placement = round.placement;
    is_spare_ = false;
    is_first_node_ = placement.first_rank == 0;
    AttemptStart attempt = prepare_attempt(round);
    if (round.attempt == 0 && is_first_node_) introduce(attempt);
    if (round.fenced) let_keeper_hold_link();

    watch_.reset();
    if (!is_first_node_) store_.reset();
    ranks_.start(std::move(attempt));
    const auto send = [this](const JobMessage& message) {
        if (const auto* symptoms = std::get_if<Symptoms>(&message)) {
            lifecycle_.observe(*symptoms);
        } else {
            lifecycle_.send(message);
        }
        act();
    };
    watch_.emplace(
        loop_, spec_, survey_, round, ranks_.ranks(), ranks_.keeper().scratch_folder(),
        store_ ? &store_->service() : nullptr,
        RankWatch::Handlers{
            .last_output = [this](int rank) { return ranks_.output().last_output(rank); },
            .on_next_output = [this](Callback call) { ranks_.output().on_next_output(std::move(call)); },
            .meets_elsewhere = [this] { return spec_.framework != Framework::none || ranks_.has_begun_mpi(); },
            .send = send});
    progress_ = {round.attempt,
                 round.restarts,
                 placement.world_size,
                 placement.nodes,
                 std::move(progress_.phases),
                 std::move(progress_.logs)};
}

void Agent::perform(const Inquire& question) {
    if (watch_) {
        watch_->answer(question);
    } else {
        lifecycle_.send(RankStatus{question.id});
    }
}

void Agent::introduce(const AttemptStart& attempt) {
    const Placement& placement = attempt.round.placement;
    const bool surprising = survey_.ranks > 1 && !survey_.ranks_source.empty();
    if (spec_.verbosity + (surprising ? 1 : 0) > 0) {
        sink_.say(fmt::format("{} on {}; {} runs {}{}", count_of(placement.world_size, "rank"),
                              count_of(placement.nodes, "node"), this_host(), placement.local_world_size,
                              surprising ? fmt::format(" ({})", survey_.ranks_source) : ""));
    }
    if (spec_.verbosity < 0) return;
    if (spec_.stdin_rank >= placement.world_size)
        sink_.say(fmt::format("warning: the job has no rank {} for --stdin-rank, so none gets input",
                              spec_.stdin_rank.value_or(0)));
    if (const std::string warning = warn_of_absent_ranks(spec_.wrapper, placement.world_size); !warning.empty())
        sink_.say(warning);
    const bool is_served = attempt.mpi.any() || spec_.mpi == MpiChoice::none ||
                           outer_launcher_serves_mpi(spec_, survey_, placement, context_.under_launcher);
    if (placement.world_size > 1 && !is_served && survey_.links_mpi) {
        sink_.say(
            fmt::format("warning: {} links MPI, and its MPI_Init will find each rank alone, since {} is of an older "
                        "release; upgrade it",
                        quote(spec_.program.name), describe_daemon(spec_.rendezvous)));
    }
}

AttemptStart Agent::prepare_attempt(const Round& round) {
    auto source = prober_ ? prober_->source_towards(round.master_address) : std::nullopt;
    if (!source || source->is_loopback() || is_on_one_host(round)) source = Address::parse(round.master_seen_at);
    const Address own_address = source.value_or(
        Address::parse(is_on_one_host(round) ? round.master_address : "").value_or(Address::loopback()));
    const MpiOffer mpi = choose_mpi_offer(spec_, survey_, round, context_.under_launcher);
    Environment variables =
        steer_libraries(round.stranded_libraries, survey_.interfaces, survey_.library_addresses, own_address);
    if (spec_.verbosity > 0 && !variables.empty()) {
        sink_.say(fmt::format("{} sets {}, since the default would not reach the other nodes", this_host(),
                              join(to_assignments(variables), " ")));
    }
    variables.merge(choose_mpi_network(mpi, spec_, survey_, round, own_address));
    return {round, std::move(variables), own_address, mpi};
}

}  // namespace dlaunch
