// Starting a node's ranks. local_ranks_end.cpp has how they end.

#include "agent/local_ranks.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

UniqueFd duplicate(int fd) {
    UniqueFd copy{::fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    if (!copy) throw_errno("connect a rank's streams");
    return copy;
}

}  // namespace

LocalRanks::LocalRanks(EventLoop& loop, Keeper& keeper, OutputSink& sink, const AgentSpec& spec, const Survey& survey,
                       const AgentContext& context, Lifecycle& lifecycle, Handlers handlers)
    : loop_{loop},
      keeper_{keeper},
      sink_{sink},
      spec_{spec},
      survey_{survey},
      context_{context},
      lifecycle_{lifecycle},
      handlers_{std::move(handlers)},
      keeper_link_{loop, keeper.take_reports()},
      keeper_deadline_{loop},
      output_{loop, spec, sink},
      terminal_{context.terminal} {
    const auto frame = [this](std::string_view body) {
        if (const auto message = decode_keeper(body)) hear_keeper(*message);
    };
    keeper_link_.start(SIZE_MAX, {.frame = frame, .closed = [this](const Transfer&) { lose_keeper("was killed"); }});
    if (!spec.preload.empty() && !survey.fault) preloader_.emplace(loop, keeper, sink, spec, survey, spawn_order({}));
}

SpawnRank LocalRanks::spawn_order(RankPlan plan) const {
    return {.rank = plan.rank,
            .path = survey_.command.path,
            .words = std::move(plan.words),
            .environment = to_assignments(plan.environment),
            .directory = context_.directory,
            .umask = context_.umask,
            .cpus = std::move(plan.cpus)};
}

void LocalRanks::start(const Round& round, const Environment& network_variables) {
    // Or hundreds of attempts would leave their files in what may be memory.
    for (const auto& [number, rank] : ranks_) {
        ::unlink(rank.heartbeat_file.c_str());
        if (log_folder_.empty()) ::unlink(rank.error_file.c_str());
    }
    ranks_.clear();
    started_ = 0;
    ended_unaided_ = 0;
    stopping_ = false;
    output_.forget_attempt();
    memory_kills_.emplace();
    log_folder_ = output_.logs().begin_attempt(round.attempt, round.placement.first_local_rank, survey_.ranks,
                                               survey_.environment);

    std::vector<PreparedRank> prepared;
    try {
        for (RankPlan& plan :
             plan_ranks(spec_, survey_, round, network_variables, {keeper_.scratch_folder(), log_folder_})) {
            prepared.push_back(prepare(std::move(plan)));
            // Only the template needs all their descriptors at once.
            if (!preloader_) spawn(std::exchange(prepared, {}));
        }
    } catch (const Failure& failure) {
        prepared.clear();
        lifecycle_.fault({failure.code(), fmt::format("{} on {}", failure.what(), this_host())}, Clock::now());
    }
    if (keeper_lost_) {
        end();
    } else if (preloader_ && !prepared.empty()) {
        preloader_->fork(std::move(prepared), [this](std::vector<PreparedRank> unforked) {
            spawn(std::move(unforked));
            keeper_.send(AllSpawned{});
        });
    } else {
        keeper_.send(AllSpawned{});
    }
}

PreparedRank LocalRanks::prepare(RankPlan plan) {
    ranks_[plan.rank] = {plan.local_rank, plan.gpus, plan.environment.at("TORCHELASTIC_ERROR_FILE"),
                         plan.environment.at("DLAUNCH_HEARTBEAT_FILE")};
    const RankName name{plan.rank, plan.local_rank, spec_.role, this_host()};
    PreparedRank rank{std::move(plan)};
    const UniqueFd pty = connect_input(rank);

    bool errors_on_pty = false;
    std::string pty_prefix;
    for (const Channel channel : {Channel::output, Channel::errors}) {
        const bool is_errors = channel == Channel::errors;
        OutputRoute route = route_output(spec_.output, name, channel);
        UniqueFd& stream = rank.streams.at(static_cast<std::size_t>(channel));
        if (pty && terminal_ && route.to_console && !route.to_file && (!is_errors || terminal_->takes_errors)) {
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

UniqueFd LocalRanks::connect_input(PreparedRank& rank) {
    UniqueFd& stream = rank.streams[0];
    if (rank.plan.rank != spec_.stdin_rank || (!context_.want_input && context_.under_launcher)) {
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

void LocalRanks::spawn(std::vector<PreparedRank> ranks) {
    for (PreparedRank& rank : ranks)
        keeper_.send(spawn_order(std::move(rank.plan)),
                     {rank.streams[0].get(), rank.streams[1].get(), rank.streams[2].get()});
}

void LocalRanks::take_input(const Input& input) {
    if (input.resized) terminal_ = input.resized;
    if (!input_) return;
    output_.expect_echo();
    input_->take(input);
    if (input.resized) keeper_.send(SignalRanks{SIGWINCH});
}

}  // namespace dlaunch
