#include "launcher/ctl/store_commands.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <thread>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/net/key.hpp"
#include "common/net/socket.hpp"
#include "common/os/random.hpp"
#include "common/protocol/store_tls.hpp"

namespace dlaunch {
namespace {

/// How long a store may take beyond the wait that it was asked for.
constexpr Duration daemon_timeout = 5s;
/// How often a long wait is asked for again, since a daemon whose host has died says nothing.
constexpr Duration longest_silence = 30s;

bool waits(const StoreRequest& request) { return request.op == StoreOp::wait || request.op == StoreOp::barrier; }

StoreRequest make_request(const StoreCommand& command) {
    using enum StoreOp;
    const std::map<std::string, StoreOp> operations{{"set", set},        {"get", get},      {"add", add},
                                                    {"wait", wait},      {"delete", erase}, {"list", list},
                                                    {"barrier", barrier}};
    StoreRequest request{.op = operations.at(command.name), .keys = command.keys, .member = command.member};
    if (request.keys.empty()) request.keys.emplace_back();
    if (request.op == set) {
        const auto value = command.value ? command.value : read_all(STDIN_FILENO, store_limit::value_bytes + 1);
        if (!value) throw_errno("read standard input");
        request.values = {*value};
    }
    const auto number = parse_integer(command.number);
    if (!number || (request.op == barrier && *number < 1))
        reject_input("{} takes a whole number, not {}", command.name, quote(command.number));
    request.number = *number;

    const Duration usual = waits(request) ? Duration{10min} : Duration{1min};
    const auto timeout = command.timeout.empty() ? usual : parse_duration(command.timeout);
    if (!timeout) reject_input("--timeout takes a time such as 30, 500ms or 5m, not {}", quote(command.timeout));
    request.timeout = *timeout;
    if (request.op != get && request.op != list && request.op != wait) request.token = random_hex(16);
    return request;
}

/// Why a daemon holds back its reply to a change, if that is because it cannot save. It then refuses any new request
/// with the reason, even to read a key that nobody has.
std::optional<std::string> ask_why_unanswered(const DaemonAddress& daemon) {
    const TimePoint deadline = Clock::now() + daemon_timeout;
    try {
        BlockingLink link = daemon.connect(Service::store, deadline);
        const StoreReply reply = ask_store(link, {.op = StoreOp::get, .keys = {random_hex(16)}}, deadline);
        return reply.status == StoreStatus::refused ? std::optional{printable(reply.reason, 1000)} : std::nullopt;
    } catch (const LinkError&) {
        return std::nullopt;
    }
}

/// Repeats a request until it has an answer. The request's token keeps it from being applied twice.
StoreReply ask_daemon(const DaemonAddress& daemon, StoreRequest request) {
    const TimePoint start = Clock::now();
    const TimePoint deadline = start + request.timeout;
    bool told = false;
    bool sent = false;
    for (Duration pause = 10ms;; pause = std::min<Duration>(2 * pause, 500ms)) {
        bool greeted = false;
        try {
            BlockingLink link = daemon.connect(Service::store, Clock::now() + daemon_timeout);
            request.timeout = time_until(deadline, Clock::now());
            sent = greeted = true;
            return ask_store(link, request, std::min(deadline + daemon_timeout, Clock::now() + longest_silence));
        } catch (const LinkError& error) {
            const bool is_held = greeted && error.kind == LinkError::Kind::timed_out && !request.token.empty();
            const std::optional<std::string> trouble = is_held ? ask_why_unanswered(daemon) : std::nullopt;
            const std::string why = trouble.value_or(error.what());
            if (error.kind == LinkError::Kind::refused || Clock::now() >= deadline) {
                throw Failure{exit_code::cannot_run,
                              fmt::format("{} cannot use {}: {}{}", this_host(), daemon.name(), why,
                                          sent && !request.token.empty() ? "; the change may yet have been made" : "")};
            }
            const bool is_just_long = error.kind == LinkError::Kind::timed_out && waits(request) && sent && !trouble;
            if (Clock::now() > start + 2s && !std::exchange(told, true)) {
                Log{"dlaunchctl"}.say(fmt::format("waiting for {}", is_just_long
                                                                        ? quote(request.keys.front())
                                                                        : fmt::format("{} ({})", daemon.name(), why)));
            }
            std::this_thread::sleep_for(pause / 2 + Duration{random_below(static_cast<std::uint32_t>(pause.count()))});
        }
    }
}

StoreReply ask_own_job(const Environment& environment, StoreRequest request) {
    if (lookup(environment, "TORCHELASTIC_USE_AGENT_STORE") == "False")
        reject_input("this job has no store of dlaunch's; leave out --store rank0 and --per-node, or give --daemon");
    // So that a timeout can name those who never came.
    if (request.op == StoreOp::barrier && !request.member && lookup_number(environment, "WORLD_SIZE") == request.number)
        request.member = lookup_number(environment, "RANK");
    const std::string host = lookup(environment, "MASTER_ADDR").value_or("");
    const auto port = static_cast<std::uint16_t>(lookup_number(environment, "MASTER_PORT", UINT16_MAX).value_or(0));
    BlockingLink::Securer secure;
    if (const auto bytes = lookup(environment, store_tls::native_key_variable)) {
        secure = [key = Key::raw(store_tls::native_identity, *bytes)](int socket) { return key.secure_client(socket); };
    }
    try {
        BlockingLink link{host, port, Hello{.service = Service::store}, secure, Clock::now() + 1min};
        return ask_store(link, request, Clock::now() + request.timeout + daemon_timeout);
    } catch (const LinkError& error) {
        throw Failure{exit_code::cannot_run, fmt::format("{} cannot use the store at {}: {}", this_host(),
                                                         printable(host_and_port(host, port)), error.what())};
    }
}

StoreReply ask(const StoreRequest& request, const DaemonFlags& flags) {
    const Environment environment = current_environment();
    if (flags.daemon.empty() && lookup(environment, "DLAUNCH_JOB_ID")) return ask_own_job(environment, request);
    const auto daemon = DaemonAddress::find(flags, environment);
    if (!daemon) reject_input("outside a rank, name a store with --daemon HOST[:PORT] or DLAUNCH_DAEMON");
    return ask_daemon(*daemon, request);
}

}  // namespace

std::string run_store_command(const StoreCommand& command, const DaemonFlags& flags) {
    const StoreRequest request = make_request(command);
    const StoreReply reply = ask(request, flags);
    if (reply.status == StoreStatus::missing)
        throw Failure{1, fmt::format("there is no key {}", quote(request.keys.front()))};
    if (reply.status != StoreStatus::ok)
        throw Failure{reply.status == StoreStatus::timed_out ? exit_code::deadline : exit_code::cannot_run,
                      printable(reply.reason, 1000)};

    if (request.op == StoreOp::add) return fmt::format("{}\n", reply.number);
    if (request.op == StoreOp::get) return fmt::format("{}{}", reply.values.at(0), command.raw ? "" : "\n");
    std::string lines;
    for (const std::string& key : reply.values) lines += printable(key, store_limit::key_bytes) + '\n';
    return lines;
}

}  // namespace dlaunch
