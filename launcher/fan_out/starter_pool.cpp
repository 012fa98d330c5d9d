#include "launcher/fan_out/starter_pool.hpp"

#include <algorithm>

#include "agent/process/keeper_session.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

/// The most logins that are under way at once. Each costs this host a key exchange, and a jump host or a directory
/// server a slot.
constexpr std::ptrdiff_t most_starting = 64;
/// For how long dropped logins are tried again while no agent calls.
constexpr Duration retry_timeout = 15s;

/// The last lines of what a command has printed.
std::vector<std::string> last_lines(const StarterCommand& command, const std::string& text, std::size_t count) {
    std::vector<std::string> lines;
    for (const std::string& line : split(text, '\n')) {
        if (std::ranges::any_of(command.harmless_messages, [&](std::string_view part) { return contains(line, part); }))
            continue;
        if (!trim(line).empty()) lines.push_back(printable(trim(line), 600));
    }
    lines.erase(lines.begin(), lines.end() - static_cast<std::ptrdiff_t>(std::min(count, lines.size())));
    return lines;
}

std::string name_of(const StarterCommand& command) { return command.direct ? "it" : command.words.front(); }

}  // namespace

StarterPool::StarterPool(EventLoop& loop, const Plan& plan, const Environment& environment,
                         std::uint64_t descriptor_limit, Handlers handlers)
    : loop_{loop},
      plan_{plan},
      environment_{environment},
      descriptor_limit_{descriptor_limit},
      handlers_{std::move(handlers)},
      deaths_{loop, {SIGCHLD}, [this](ReceivedSignal) { reap(); }} {}

void StarterPool::start(std::vector<StarterCommand> commands,
                        std::function<std::string(const StarterCommand&)> ticket_for, LoginSupplies* supplies) {
    queued_.assign(std::move_iterator{commands.begin()}, std::move_iterator{commands.end()});
    ticket_for_ = std::move(ticket_for);
    supplies_ = supplies;
    for (const StarterCommand& command : queued_) {
        const std::string& name = command.words.front();
        if (!command.direct && !programs_.contains(name)) programs_.emplace(name, find_in_path(name, environment_));
    }
    start_more();
}

void StarterPool::start_more() {
    auto starting = std::ranges::count_if(running_, [](const Running& starter) { return !starter.awaited.empty(); });
    try {
        for (; starting < most_starting && !queued_.empty(); ++starting) {
            StarterCommand command = std::move(queued_.front());
            queued_.pop_front();
            start_one(std::move(command));
        }
    } catch (const Failure& failure) {
        handlers_.failed({failure.code(), failure.what()}, {});
    }
}

void StarterPool::start_one(StarterCommand command) {
    ChildProcess::Options options = process_options(command);
    Running& starter = command.logs_in ? start_login(std::move(command), std::move(options))
                                       : running_.emplace_back(loop_, std::move(command), std::move(options));
    starter.awaited = starter.command.nodes;
    listen(starter);
}

ChildProcess::Options StarterPool::process_options(const StarterCommand& command) const {
    ChildProcess::Options options{command.words, environment_, command.logs_in ? "" : ticket_for_(command),
                                  command.tied, descriptor_limit_};
    // Other starters stay out of the scheduler's sight: pbsdsh would pass a signal on, and exit at once.
    options.own_session = !command.direct || !scheduler_goes_by_session(environment_);
    if (!command.direct) {
        const auto& path = programs_.at(command.words.front());
        if (!path && !plan_.missing_starter.empty())
            throw Failure{exit_code::cannot_run,
                          "cannot start the other nodes, as there is no ssh either: " + plan_.missing_starter};
        if (!path) {
            throw Failure{exit_code::cannot_run,
                          fmt::format("{} is not in PATH on {}; install it, or choose another --launcher",
                                      command.words.front(), this_host())};
        }
        options.words.front() = *path;
    }
    std::erase_if(options.environment, [&](const auto& variable) {
        return std::ranges::any_of(command.unset,
                                   [&](const std::string& prefix) { return variable.first.starts_with(prefix); });
    });
    for (const auto& [name, value] : command.set) options.environment[name] = value;
    return options;
}

StarterPool::Running& StarterPool::start_login(StarterCommand command, ChildProcess::Options options) {
    const int node = *command.nodes.begin();
    Login::Target target{names_of(plan_.hosts, command.nodes).front(),
                         command.needs_copy ? Login::Program::copy : Login::Program::resident, options};
    auto [session, far_end] = make_socket_pair();
    options.words.push_back(Login::remote_command(*supplies_, node, target.program));
    options.conversation = far_end.get();
    Running& starter = running_.emplace_back(loop_, std::move(command), std::move(options));

    const auto printed = [&starter](std::string_view text) { add_to_tail(starter.tail, text); };
    const auto failed = [this, &starter](const std::string& why, const std::string& words) {
        starter.tail = words;
        starter.command.advice.clear();
        if (!starter.awaited.empty() && !starter.retry.pending()) retry_or_report(starter, why);
        starter.process.signal(SIGTERM);
    };
    starter.login.emplace(loop_, *supplies_, std::move(target), std::move(session), Login::Handlers{printed, failed});
    return starter;
}

void StarterPool::listen(Running& starter) {
    starter.watch.when_readable([this, &starter] {
        starter.output_ended = !starter.process.read_output(starter.tail);
        if (!starter.output_ended) listen(starter);
        if (starter.command.failed_hosts(starter.tail) && !starter.settling.pending()) {
            // The task's own words take another way, and may come just after the starter's.
            starter.settling.after(200ms, [this, &starter] {
                if (!starter.awaited.empty()) report(starter, name_of(starter.command) + " reports a failed task");
            });
        }
        if (starter.output_ended) reap();
    });
}

void StarterPool::reap() {
    const bool had_any = !running_.empty();
    for (auto starter = running_.begin(); starter != running_.end();) {
        if (starter->login) starter->login->child_died();
        const auto code = starter->process.exit_code();
        if (code && !starter->awaited.empty() && !starter->retry.pending()) exited_early(*starter, *code);
        // A killed agent's keeper holds the pipe until it has ended the ranks. ssh may leave a master holding it for
        // ever.
        const bool gone = code && !starter->retry.pending() && (starter->output_ended || !starter->command.direct);
        starter = gone ? running_.erase(starter) : std::next(starter);
    }
    start_more();
    if (had_any && running_.empty()) handlers_.emptied();
}

void StarterPool::exited_early(Running& starter, int exit_code) {
    starter.output_ended = !starter.process.read_output(starter.tail);
    if (starter.login) starter.login->read_rest();
    if (!cancelled_ && starter.login && starter.login->may_do_better_with_copy(exit_code)) {
        queued_.emplace_front(starter.command).needs_copy = true;
        starter.awaited.clear();
    } else {
        retry_or_report(starter, fmt::format("{} exited with code {}", name_of(starter.command), exit_code));
    }
}

void StarterPool::retry_or_report(Running& starter, const std::string& why) {
    const bool too_early = starter.command.came_too_early(starter.tail);  // --join-timeout ends those tries.
    if (cancelled_ || !(too_early || starter.command.was_dropped(starter.tail))) {
        report(starter, why);
        return;
    }
    const TimePoint now = Clock::now();
    if (!too_early) dropping_since_ = std::min(dropping_since_, now);
    if (!too_early && now - dropping_since_ >= retry_timeout) {
        starter.command.advice = "the server may be past its MaxStartups, or may bar this host; ask its administrator";
        report(starter, fmt::format("{} was dropped before it could log in, at every try for {}",
                                    name_of(starter.command), describe(retry_timeout)));
        return;
    }
    // Logins that were dropped together must not come back together.
    starter.retry.after(100ms + Duration{random_below(900)}, [this, &starter] {
        queued_.push_front(starter.command);
        forget(starter);
    });
}

void StarterPool::forget(Running& starter) {
    starter.awaited.clear();
    reap();
}

void StarterPool::report(Running& starter, const std::string& why) {
    const std::vector<std::string> hosts = names_of(plan_.hosts, starter.awaited);
    std::string text = fmt::format("cannot start the agent on {}: {}",
                                   starter.command.failed_hosts(starter.tail).value_or(list_some(hosts)), why);
    for (const std::string& line : last_lines(starter.command, starter.tail, 6)) text += "\n  " + line;
    // An agent that ran has given its own advice.
    const bool agent_spoke =
        starter.tail.starts_with("dlaunch: ") || starter.tail.find("\ndlaunch: ") != std::string::npos;
    if (!starter.command.advice.empty() && !agent_spoke) text += '\n' + starter.command.advice;
    if (!plan_.missing_starter.empty() && !starter.command.direct && !agent_spoke) text += '\n' + plan_.missing_starter;
    handlers_.failed({exit_code::cannot_run, text}, starter.awaited);
    starter.awaited.clear();
}

void StarterPool::agent_called(int node) {
    dropping_since_ = never;
    for (Running& starter : running_) {
        if (starter.awaited.erase(node) > 0 && starter.login && !starter.login->carries_tunnel()) starter.login.reset();
    }
    start_more();
}

void StarterPool::cancel_pending() {
    cancelled_ = true;
    queued_.clear();
    for (Running& starter : running_) {
        if (starter.retry.pending()) starter.retry.soon([this, &starter] { forget(starter); });
        if (starter.awaited.size() == starter.command.nodes.size()) starter.process.signal(SIGTERM);
    }
}

void StarterPool::end_disposable() {
    for (Running& starter : running_) {
        if (starter.command.disposable) starter.process.signal(SIGTERM);
    }
}

void StarterPool::signal_all(int signal) {
    for (Running& starter : running_) starter.process.signal(signal);
}

std::string StarterPool::latest_words() const {
    for (const Running& starter : running_) {
        if (starter.awaited.empty()) continue;
        if (std::string activity = starter.login ? starter.login->activity() : ""; !activity.empty()) return activity;
        const std::vector<std::string> lines = last_lines(starter.command, starter.tail, 1);
        if (!lines.empty()) return lines.front();
    }
    return {};
}

}  // namespace dlaunch
