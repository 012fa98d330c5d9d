#include "agent/agent.hpp"

#include <csignal>
#include <utility>

#include "agent/library_network.hpp"
#include "agent/mpi_programs.hpp"
#include "agent/rank_plan.hpp"
#include "common/failure.hpp"
#include "common/overloaded.hpp"
#include "common/verdicts.hpp"

namespace dlaunch {
namespace {

/// Well beyond the time for which the keeper itself waits on processes that SIGKILL does not end.
constexpr Duration keeper_patience = 15s;

}  // namespace

Agent::Agent(EventLoop& loop, Keeper& keeper, Outlet& outlet, AgentSpec spec, AgentContext context,
             std::function<void(const Verdict&)> done)
    : loop_{loop},
      keeper_{keeper},
      outlet_{outlet},
      spec_{std::move(spec)},
      context_{std::move(context)},
      done_{std::move(done)},
      survey_{survey_node(spec_, context_.environment)},
      lifecycle_{make_join(spec_, survey_), describe_daemon(spec_.meeting), spec_.shutdown_timeout, Clock::now()},
      finder_{loop,
              spec_,
              context_.key,
              {.found = [this](std::unique_ptr<Link> link, bool standing) { connected(std::move(link), standing); },
               .failed =
                   [this](const std::string& why, bool for_good) {
                       lifecycle_.dial_failed(why, for_good);
                       act();
                   },
               .warn = [this](const std::string& line) { outlet_.say(line); }}},
      keeper_link_{loop, keeper.take_reports()},
      output_{loop, outlet},
      clock_{loop},
      keeper_deadline_{loop} {
    keeper_link_.start(SIZE_MAX, {.frame =
                                      [this](std::string_view body) {
                                          if (const auto message = decode_keeper(body)) hear_keeper(*message);
                                      },
                                  .closed = [this](const Transfer&) { lose_keeper("was killed"); }});
    act();
}

void Agent::stop(const StopRequest& request) {
    lifecycle_.stop_requested(request, Clock::now());
    act();
}

void Agent::abort(const Verdict& verdict, Duration grace) {
    lifecycle_.abort(verdict, grace);
    act();
}

bool Agent::speaks_for_job() const {
    if (context_.under_launcher) return spec_.node_rank == 0;
    return !spec_.task || spec_.task->local_rank.value_or(0) == 0;
}

void Agent::when_free_to_exit(Callback done) {
    if (EmbeddedDaemon* embedded = finder_.embedded()) {
        embedded->daemon().when_farewells_said(std::move(done));
    } else {
        done();
    }
}

void Agent::connected(std::unique_ptr<Link> link, bool standing) {
    const auto closed = [this](const Transfer& why) {
        daemon_link_.reset();
        lifecycle_.disconnected(why.error, Clock::now());
        act();
    };
    const auto frame = [this, closed](std::string_view body) {
        const auto message = decode_job(body);
        if (!message) {
            closed({.error = "it sent a message that this version of dlaunch does not know"});
            return;
        }
        lifecycle_.received(*message, Clock::now());
        act();
    };
    daemon_link_ = std::move(link);
    daemon_link_->start(job_frame_limit, {.frame = frame, .closed = closed});
    lifecycle_.connected(standing, Clock::now());
    act();
}

void Agent::hear_keeper(const KeeperMessage& message) {
    const TimePoint now = Clock::now();
    std::visit(
        Overloaded{
            [&](const RankExited& exit) {
                output_.hurry(exit.rank);
                if (exit.provoked || (exit.exit_code == 0 && exit.signal == 0)) return;
                const bool lost_peer = speaks_of_lost_peer(output_.last_words(exit.rank));
                lifecycle_.rank_failed({0, exit.rank, exit.pid, exit.exit_code, exit.signal, lost_peer}, now);
            },
            [&](const SpawnFailed& failure) {
                lifecycle_.fault({exit_code::cannot_run, cat("cannot start a rank on ", this_host(), ": ",
                                                             error_text(failure.error), "; see `ulimit -a` there")},
                                 now);
            },
            [&](const LeaseRanOut&) { lifecycle_.lease_ran_out(); },
            [&](const Cleared& cleared) {
                if (!cleared.unkillable.empty()) {
                    const Verdict stuck{exit_code::cannot_run,
                                        cat("SIGKILL did not end pid ", number_ranges(cleared.unkillable), " on ",
                                            this_host(), "; look for a stuck driver or file system there")};
                    outlet_.say(stuck.reason);
                    lifecycle_.fault(stuck, now);
                }
                ranks_ended();
            },
            [](const auto&) {}},
        message);
    act();
}

void Agent::lose_keeper(const std::string& how) {
    if (std::exchange(keeper_lost_, true)) return;
    keeper_link_.stream().pause();
    lifecycle_.fault({exit_code::cannot_run, cat("the keeper of the ranks on ", this_host(), ' ', how)}, Clock::now());
    act();  // The other nodes hear of it first, and so do not blame the ranks that now vanish.
    keeper_.kill();
    ranks_ended();
    act();
}

void Agent::ranks_ended() {
    keeper_deadline_.cancel();
    output_.close_all();
    lifecycle_.ranks_ended(Clock::now());
}

void Agent::act() {
    for (auto actions = lifecycle_.take_actions(); !actions.empty(); actions = lifecycle_.take_actions()) {
        for (const Action& action : actions) std::visit([this](const auto& step) { perform(step); }, action);
    }
    clock_.at(lifecycle_.next_deadline(), [this] {
        lifecycle_.advance_to(Clock::now());
        act();
    });
}

void Agent::perform(const action::Send& send) {
    JobMessage message = send.message;
    if (auto* join = std::get_if<Join>(&message)) join->report.clock_ms = wall_clock_ms();
    if (daemon_link_) daemon_link_->send(encode_job(message));
}

void Agent::perform(const action::Dial& /*dial*/) {
    // An orderly close would tell the daemon that this agent has exited.
    if (daemon_link_) reset_on_close(daemon_link_->stream().socket());
    daemon_link_.reset();
    finder_.find();
}

void Agent::perform(const action::Say& say) {
    if (spec_.verbosity >= 0 && (context_.under_launcher || speaks_for_job())) outlet_.say(say.text);
}

void Agent::perform(const RollCall& roll_call) {
    if (!context_.under_launcher) perform(Note{roll_call.text});
}

void Agent::perform(const Note& note) {
    if (spec_.verbosity >= 0 && speaks_for_job()) outlet_.say(printable_lines(note.text));
}

void Agent::perform(const action::Exit& exit) {
    finder_.stop();
    if (daemon_link_) daemon_link_->stream().flush();
    daemon_link_.reset();
    prober_.reset();
    store_.reset();
    keeper_link_.stream().pause();
    keeper_.dismiss();
    done_(exit.verdict);
}

void Agent::perform(const OpenStore& order) {
    store_.reset();
    try {
        EmbeddedDaemon* embedded = finder_.embedded();
        store_.emplace(loop_, spec_, order, embedded != nullptr ? embedded->server() : nullptr,
                       [this](const std::string& line) { outlet_.say(line); });
        lifecycle_.answer(store_->opened());
    } catch (const Failure& failure) {
        lifecycle_.fault({failure.code(), failure.what()}, Clock::now());
    }
}

void Agent::perform(const Probe& order) {
    prober_.emplace(loop_, order, finder_.reached(), survey_, [this](const Probed& probed) {
        lifecycle_.answer(probed);
        act();
    });
}

void Agent::perform(const FreePort& order) {
    if (store_) store_->free_port();
    lifecycle_.answer(PortFreed{order.attempt});
}

void Agent::perform(const Round& round) {
    if (round.attempt == 0 && round.placement.first_rank == 0) introduce(round.placement);
    try {
        spawn_ranks(round);
    } catch (const Failure& failure) {
        lifecycle_.fault({failure.code(), cat(failure.what(), " on ", this_host())}, Clock::now());
    }
    keeper_.send(AllSpawned{});
    if (keeper_lost_) ranks_ended();
}

void Agent::introduce(const Placement& placement) {
    const bool surprising = survey_.ranks > 1 && !survey_.ranks_source.empty();
    if (spec_.verbosity + (surprising ? 1 : 0) > 0) {
        outlet_.say(cat(count_of(placement.world_size, "rank"), " on ", count_of(placement.nodes, "node"), "; ",
                        this_host(), " runs ", placement.local_world_size,
                        surprising ? cat(" (", survey_.ranks_source, ')') : ""));
    }
    const bool one_rank_per_task = !context_.under_launcher && has_mpi_identity(survey_.environment);
    if (placement.world_size > 1 && !one_rank_per_task && spec_.verbosity >= 0 && links_mpi(survey_.command.path)) {
        outlet_.say(cat(quote(spec_.program.name),
                        " links MPI, and its MPI_Init will find each rank alone. To give it one world, start ",
                        "one task per rank: mpirun -n ", placement.world_size, " dlaunch ",
                        printable(spec_.program.name)));
    }
}

void Agent::spawn_ranks(const Round& round) {
    auto source = prober_ ? prober_->source_towards(round.master_address) : std::nullopt;
    if (!source || source->is_loopback()) source = Address::parse(round.master_seen_at);
    const Environment network_variables =
        source ? steer_libraries(round.stranded_libraries, survey_, *source) : Environment{};
    if (spec_.verbosity > 0 && !network_variables.empty()) {
        outlet_.say(cat(this_host(), " sets ", join(to_assignments(network_variables), " "),
                        ", since the default would not reach the other nodes"));
    }
    for (RankPlan& plan : plan_ranks(spec_, survey_, round, network_variables, keeper_.scratch_folder())) {
        const UniqueFd output = output_.open(plan.rank, Channel::output);
        const UniqueFd errors = output_.open(plan.rank, Channel::errors);
        keeper_.spawn({.rank = plan.rank,
                       .path = survey_.command.path,
                       .words = std::move(plan.words),
                       .environment = to_assignments(plan.environment),
                       .directory = context_.directory,
                       .umask = context_.umask,
                       .inherit_input = plan.rank == 0 && !context_.under_launcher,
                       .cpus = std::move(plan.cpus)},
                      output.get(), errors.get());
    }
}

void Agent::perform(const StopRanks& order) {
    keeper_.send(order);
    if (order.signal != SIGKILL && keeper_deadline_.pending()) return;
    keeper_deadline_.after((order.signal == SIGKILL ? Duration::zero() : order.grace) + keeper_patience,
                           [this] { lose_keeper("stopped answering"); });
}

}  // namespace dlaunch
