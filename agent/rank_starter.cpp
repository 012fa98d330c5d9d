#include "agent/rank_starter.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "agent/plan/framework_variables.hpp"
#include "agent/plan/mpi_programs.hpp"
#include "agent/watch/hook_files.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

constexpr Duration node_check_timeout = 30s;
/// A first attempt that follows the survey this soon relies on it.
constexpr Duration survey_lifetime = 2s;

/// Blocks. Mends what has been removed since the survey, or says why no rank can start. Ranks would otherwise fail
/// alike in every attempt, and use the restarts up.
std::optional<Verdict> check_node(const ScratchFolder& scratch, bool with_hook, const std::filesystem::path& directory,
                                  const Command& command, const std::filesystem::path& wrapper) {
    try {
        static_cast<void>(scratch.restore());
        if (with_hook) write_hook(scratch.path());
        if (!directory.empty() && ::access((directory / ".").c_str(), X_OK) != 0)
            throw_errno("enter the working directory {} on {} any more", quote(directory.native()), this_host());
    } catch (const Failure& failure) {
        return Verdict{failure.code(), failure.what()};
    }
    const auto check = [&](const std::filesystem::path& file, int mode) -> std::optional<Verdict> {
        if (file.empty() || ::access((directory / file).c_str(), mode) == 0) return std::nullopt;
        const int cause = errno;
        return Verdict{cause == ENOENT ? exit_code::not_found : exit_code::not_executable,
                       fmt::format("cannot run {} on {} any more: {}; leave it in place until the job has ended",
                                   quote(file.native()), this_host(), error_text(cause))};
    };
    std::optional<Verdict> fault = check(wrapper, X_OK);
    if (!fault) fault = check(command.path, X_OK);
    return fault ? fault : check(command.script, R_OK);
}

}  // namespace

RankStarter::RankStarter(EventLoop& loop, KeeperLink& keeper, OutputSink& sink, const AgentSpec& spec,
                         const Survey& survey, const AgentContext& context, RankOutput& output,
                         RankTerminals* terminals, Handlers handlers)
    : loop_{loop},
      keeper_{keeper},
      sink_{sink},
      spec_{spec},
      survey_{survey},
      context_{context},
      output_{output},
      terminals_{terminals},
      handlers_{std::move(handlers)},
      survey_holds_until_{Clock::now() + survey_lifetime},
      checking_{loop},
      check_deadline_{loop},
      terminal_{context.terminal} {
    if (!spec.preload.empty() && !survey.fault) preloader_.emplace(loop, keeper, sink, spec, survey, spawn_order({}));
}

SpawnRank RankStarter::spawn_order(RankPlan plan) const {
    return {.rank = plan.rank,
            .path = plan.wrapped ? survey_.wrapped.path : survey_.command.path,
            .words = std::move(plan.words),
            .environment = to_assignments(plan.environment),
            .directory = survey_.directory,
            .umask = context_.umask,
            .cpus = std::move(plan.cpus),
            .wrapped = plan.wrapped,
            .ignored_signals = spec_.is_service ? std::vector{SIGUSR1, SIGUSR2} : std::vector<int>{}};
}

void RankStarter::start(AttemptStart attempt, FenceClient& fences, MpiService* mpi) {
    state_ = State::checking_node;
    attempt_ = std::move(attempt);
    fences_ = &fences;
    mpi_ = mpi;
    const bool needs_wrapper = wraps_any_of(spec_.wrapper, attempt_.round.placement.first_rank, survey_.ranks);
    if (needs_wrapper && survey_.wrapped.fault) {
        fail(*survey_.wrapped.fault);
        return;
    }
    if (Clock::now() < std::exchange(survey_holds_until_, {})) {
        make_logs();
        return;
    }
    const auto check = [scratch = keeper_.scratch_folder(), watch = spec_.watch, directory = survey_.directory,
                        command = survey_.command, wrapper = needs_wrapper ? survey_.wrapped.path : ""] {
        return check_node(scratch, watch, directory, command, wrapper);
    };
    checking_.start(check, [this](const std::optional<Verdict>& fault) {
        check_deadline_.cancel();
        if (fault) {
            fail(*fault);
        } else {
            make_logs();
        }
    });
    check_deadline_.after(node_check_timeout, [this] {
        fail(Verdict{
            exit_code::cannot_run,
            fmt::format("{} has not reached the working directory, the program and {} in {}; look for a file "
                        "system that hangs there",
                        this_host(), quote(keeper_.scratch_folder().path().native()), describe(node_check_timeout))});
    });
}

void RankStarter::make_logs() {
    state_ = State::making_logs;
    const Round& round = attempt_.round;
    output_.logs().begin_attempt(round.attempt, round.placement.first_local_rank, survey_.ranks, survey_.environment,
                                 [this] { spec_.framework == Framework::none ? plan({}) : exchange_ports(); });
}

void RankStarter::exchange_ports() {
    state_ = State::exchanging_ports;
    ports_.clear();
    std::string own;
    while (std::ssize(ports_) <
           count_listening_ranks(spec_.framework, attempt_.round.placement.first_rank, survey_.ranks)) {
        std::optional<QuietPort> port = claim_quiet_port();
        if (!port) {
            fail(Verdict{exit_code::cannot_run,
                         fmt::format("{} has no free port for --framework; see `ss -ltn` there", this_host())});
            return;
        }
        own += SocketAddress{attempt_.own_address, port->number}.text() + '\n';
        ports_.push_back(std::move(*port));
    }
    const std::string protocol = fmt::format("{}{}", framework_protocol, name_of(spec_.framework));
    fences_->announce(protocol);
    fences_->enter(protocol, std::move(own), [this](const std::string& all) {
        try {
            if (state_ == State::exchanging_ports) plan(words(all));
        } catch (const Failure& failure) {
            fail(Verdict{failure.code(), failure.what()});
        }
    });
}

void RankStarter::plan(const std::vector<std::string>& listeners) {
    const Round& round = attempt_.round;
    const RankFolders folders{keeper_.scratch_folder().path(), output_.logs().attempt_folder()};
    LocalRankMap ranks;
    for (RankPlan& plan : plan_ranks(spec_, survey_, round, attempt_.network_variables, folders)) {
        if (mpi_ != nullptr) mpi_->introduce(plan.rank, plan.environment);
        add_framework_variables(spec_.framework, listeners, survey_.bindings.at(ranks.size()), plan.environment);
        if (mpi_ != nullptr) mark_as_served(plan.environment);
        ranks[plan.rank] = {plan.local_rank, plan.gpus, plan.environment.at("TORCHELASTIC_ERROR_FILE"),
                            plan.environment.at("DLAUNCH_HEARTBEAT_FILE")};
        if (wraps_any_of(spec_.wrapper, plan.rank, 1)) wrap_rank(spec_.wrapper, survey_.wrapped, folders.scratch, plan);
        unstarted_.push_back(std::move(plan));
    }
    if (const auto wrapped = std::ranges::find_if(unstarted_, &RankPlan::wrapped);
        wrapped != unstarted_.end() && round.attempt == 0) {
        const std::string warning = warn_of_unknown_variable(spec_.wrapper, wrapped->environment);
        if (!warning.empty() && spec_.verbosity >= 0) sink_.say(warning);
    }
    handlers_.planned(std::move(ranks));
    if (preloader_ && !std::ranges::all_of(unstarted_, &RankPlan::wrapped)) {
        fork_from(*preloader_);
    } else {
        state_ = State::spawning;
        proceed();
    }
}

// A rank's descriptors are made only when the keeper can take them, so that few are open at once.
void RankStarter::proceed() {
    if (state_ != State::spawning) return;
    try {
        for (; !unstarted_.empty() && !keeper_.backed_up(); unstarted_.pop_front())
            spawn(prepare(std::move(unstarted_.front())));
    } catch (const Failure& failure) {
        fail(failure);
    }
    if (unstarted_.empty()) finish();
}

void RankStarter::fork_from(Preloader& preloader) {
    state_ = State::forking;
    std::vector<PreparedRank> prepared;
    try {
        for (RankPlan& plan : std::exchange(unstarted_, {})) {
            // A wrapper starts its own Python.
            if (plan.wrapped) {
                spawn(prepare(std::move(plan)));
            } else {
                prepared.push_back(prepare(std::move(plan)));
            }
        }
    } catch (const Failure& failure) {
        fail(failure);
        return;
    }
    preloader.fork(std::move(prepared), [this](std::vector<PreparedRank> unforked) {
        for (PreparedRank& rank : unforked) spawn(std::move(rank));
        finish();
    });
}

void RankStarter::cancel() {
    if (state_ == State::making_logs) output_.logs().cancel_attempt();
    if (preloader_) preloader_->cancel();
    finish();
}

void RankStarter::finish() {
    checking_.cancel();
    check_deadline_.cancel();
    unstarted_.clear();
    if (std::exchange(state_, State::idle) != State::idle) keeper_.send(AllSpawned{});
}

void RankStarter::fail(const Failure& failure) {
    fail(Verdict{failure.code(), fmt::format("{} on {}; see `ulimit -Hn` there", failure.what(), this_host())});
}

void RankStarter::fail(const Verdict& verdict) {
    finish();
    handlers_.failed(verdict);
}

PreparedRank RankStarter::prepare(RankPlan plan) {
    const RankName name{plan.rank, plan.local_rank, spec_.role, this_host()};
    PreparedRank rank{std::move(plan)};
    if (mpi_ != nullptr) rank.pmi_socket = mpi_->open_socket(name.rank);
    const UniqueFd pty = connect_input(rank);

    bool errors_on_pty = false;
    std::string pty_prefix;
    for (const Channel channel : {Channel::output, Channel::errors}) {
        const bool is_errors = channel == Channel::errors;
        OutputRoute route = route_output(spec_.output, name, channel);
        UniqueFd& stream = rank.streams.at(static_cast<std::size_t>(channel));
        if (pty && route.to_console && !route.to_file && writes_to_pty(name.rank, channel)) {
            stream = duplicate(rank.streams[0].get());
            errors_on_pty |= is_errors;
            pty_prefix = route.prefix;
            continue;
        }
        Pipe pipe = make_pipe();
        stream = std::move(pipe.write);
        output_.add({name.rank, name.local_rank, channel, std::move(route), is_errors}, std::move(pipe.read));
    }
    // The echo of what is typed comes this way, whatever else does.
    if (pty)
        output_.add({name.rank, name.local_rank, Channel::output, {.prefix = pty_prefix}, errors_on_pty, true},
                    duplicate(pty.get()));
    return rank;
}

bool RankStarter::writes_to_pty(int rank, Channel channel) const {
    if (spec_.detached) return rank == spec_.detached->terminal_rank && channel == Channel::output;
    return terminal_ && (channel == Channel::output || terminal_->takes_errors);
}

UniqueFd RankStarter::connect_input(PreparedRank& rank) {
    UniqueFd& stream = rank.streams[0];
    const bool gets_input = rank.plan.rank == spec_.stdin_rank;
    if (auto own = terminals_ != nullptr && !gets_input ? terminals_->open(rank.plan.rank) : std::nullopt) {
        stream = std::move(own->slave);
        return std::move(own->master);
    }
    if (!gets_input || (!context_.want_input && context_.under_launcher)) {
        stream.reset(::open("/dev/null", O_RDONLY | O_CLOEXEC));
        if (!stream) throw_errno("open /dev/null");
    } else if (!context_.want_input) {
        stream = duplicate(STDIN_FILENO);
    } else if (auto pty = terminal_ ? open_pty(*terminal_) : std::nullopt) {
        stream = std::move(pty->slave);
        input_.emplace(loop_, duplicate(pty->master.get()), context_.want_input);
        return std::move(pty->master);
    } else {
        Pipe pipe = make_pipe();
        stream = std::move(pipe.read);
        input_.emplace(loop_, std::move(pipe.write), context_.want_input);
    }
    return {};
}

void RankStarter::spawn(PreparedRank rank) {
    SpawnRank order = spawn_order(std::move(rank.plan));
    std::vector descriptors{rank.streams[0].get(), rank.streams[1].get(), rank.streams[2].get()};
    order.has_pmi_socket = static_cast<bool>(rank.pmi_socket);
    if (rank.pmi_socket) descriptors.push_back(rank.pmi_socket.get());
    keeper_.send(order, descriptors);
}

void RankStarter::take_input(const Input& input) {
    if (input.resized) terminal_ = input.resized;
    if (!input_) return;
    output_.expect_echo();
    input_->take(input);
    if (input.resized) keeper_.send(SignalRanks{SIGWINCH});
}

}  // namespace dlaunch
