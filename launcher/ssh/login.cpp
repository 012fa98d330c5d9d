#include "launcher/ssh/login.hpp"

#include <sys/socket.h>

#include <array>

#include "agent/ssh/sync_receiver.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/frame.hpp"
#include "launcher/schedulers/starter.hpp"

namespace dlaunch {
namespace {

/// A start-up file that reads standard input would wait for ever, or leave the agent waiting for its ticket.
constexpr Duration login_silence = 60s;
/// How long a failed rsync's ssh may take to end.
constexpr Duration rsync_words_timeout = 10s;
constexpr std::size_t longest_login_line = 4096;

std::string encode_ticket(const LoginSupplies& supplies, std::optional<Relocation> relocation = {}) {
    LaunchTicket ticket = supplies.settings.ticket;
    ticket.has_tunnel = true;
    ticket.relocation = std::move(relocation);
    return encode_launch(ticket);
}

/// What is sent before the host has said anything, to spare one that has dlaunch a round trip.
std::string opening_bytes(const LoginSupplies& supplies) { return supplies.syncs() ? "" : encode_ticket(supplies); }

}  // namespace

Login::Login(EventLoop& loop, LoginSupplies& supplies, Target target, UniqueFd session, Handlers handlers)
    : loop_{loop},
      supplies_{supplies},
      target_{std::move(target)},
      handlers_{std::move(handlers)},
      session_{loop, std::move(session)},
      timer_{loop} {
    const auto closed = [this](const Transfer&) {
        if (tunnel_) tunnel_->close_all();
    };
    session_.start({.data = [this](std::string_view bytes) { return read(bytes); }, .closed = closed});
    session_.send(opening_bytes(supplies_));
    timer_.after(login_silence, [this] {
        state_ = State::timed_out;
        ::shutdown(session_.socket(), SHUT_WR);
    });
}

std::string Login::remote_command(const LoginSupplies& supplies, int node, Program program) {
    const std::string arguments = fmt::format("{} {}", supplies.syncs() ? syncing_agent_flag : agent_flag, node);
    const std::size_t unwanted = opening_bytes(supplies).size();
    const std::string ask_for_script =
        fmt::format(R"({}echo; echo {}script; exec sh -s -- "$@")",
                    unwanted > 0 ? fmt::format("dd bs=1 count={} >/dev/null 2>&1; ", unwanted) : "", session_marker);
    std::string install = fmt::format("exec sh -c {} sh {}", shell_quote(ask_for_script), arguments);
    if (program == Program::copy) return install;
    return fmt::format("test -x {0} && exec {0} {1}; {2}", shell_quote(supplies.settings.executable.native()),
                       arguments, install);
}

// What the host says.

std::size_t Login::read(std::string_view bytes) {
    std::string_view rest = bytes;
    while (state_ != State::failed) {
        const std::size_t end = rest.find('\n');
        if (end == std::string_view::npos && rest.size() <= longest_login_line) return bytes.size() - rest.size();
        const std::string_view line = rest.substr(0, end);
        std::string_view after = rest.substr(std::min(line.size() + 1, rest.size()));
        if (!line.starts_with(session_marker)) {
            if (!line.empty()) handlers_.printed(fmt::format("{}\n", line));
        } else if (const std::string_view word = line.substr(session_marker.size()); word != frame_follows) {
            if (heard()) obey(word);
        } else if (const auto body = take_frame(after)) {
            if (heard()) receive(*body);
        } else if (frame_length(after) > session_frame_limit) {
            fail(
                "its login printed something amid dlaunch's own output; look for a background job in its start-up "
                "files");
        } else {
            return bytes.size() - rest.size();
        }
        rest = after;
    }
    return bytes.size();
}

void Login::read_rest() {
    std::array<char, longest_login_line> chunk{};
    const Transfer got = Transport{session_.socket()}.read(chunk);
    if (state_ == State::unheard) handlers_.printed({chunk.data(), got.bytes});
}

bool Login::heard() {
    if (state_ == State::timed_out) {
        fail(fmt::format("its login took over {}; does a start-up file there read standard input?",
                         describe(login_silence)));
    } else if (state_ == State::unheard) {
        state_ = State::conversing;
        timer_.cancel();
    }
    return state_ == State::conversing;
}

/// The words of remote_command and install.sh.
void Login::obey(std::string_view word) {
    const auto with_program = [this](std::function<void(const ProgramCopy&)> use) {
        supplies_.program.get(lifetime_, std::move(use), [this](const std::string& why) { fail(why); });
    };
    if (word == "script") {
        activity_ = "looking for a copy of dlaunch";
        with_program([this](const ProgramCopy& copy) { session_.send(copy.script); });
    } else if (word == "send") {
        activity_ = "sending dlaunch";
        with_program([this](const ProgramCopy& copy) { session_.send_shared(copy.bytes); });
    } else if (word == "ready") {
        relocation_.emplace();
        if (!supplies_.syncs()) send_ticket();
    }
}

void Login::receive(std::string_view body) {
    const auto message = decode_session(body);
    if (!message) {
        if (!is_later_session_message(body)) fail("it sent a message that this version of dlaunch does not know");
        return;
    }
    const auto send_offer = [this](const std::shared_ptr<const std::string>& offer) {
        activity_ = "comparing the files of --sync";
        session_.send_shared(offer);
    };
    const Overloaded handle{[&](const SyncReady&) {
                                if (!supplies_.syncs()) return;
                                activity_ = "waiting for git to list the files of --sync";
                                supplies_.offer.get(lifetime_, send_offer,
                                                    [this](const std::string& why) { fail(why); });
                            },
                            [&](const SyncBusy&) { activity_ = "waiting for another transfer to the same folder"; },
                            [&](const SyncAnswer& answer) {
                                if (supplies_.syncs()) send_files(answer);
                            },
                            [&](const ChannelOpened& request) { open_channel(request); },
                            [&](const auto&) {
                                if (tunnel_) tunnel_->receive(*message);
                            }};
    try {
        std::visit(handle, *message);
    } catch (const Failure& failure) {
        fail(failure.what());
    }
}

// What the launcher does for it.

void Login::open_channel(const ChannelOpened& request) {
    if (!tunnel_) {
        tunnel_.emplace(loop_, [this](const SessionMessage& message) { send(message); });
        if (supplies_.settings.verbosity > 0)
            supplies_.handlers.say(
                fmt::format("{} has not reached this host by itself, and tries through ssh", target_.host));
    }
    const Route route{.peer = {Address::parse(request.address).value_or(Address{})}, .tunnelled = true};
    supplies_.handlers.accept(tunnel_->attach(request.channel), route);
}

void Login::send_files(const SyncAnswer& answer) {
    const std::vector<std::string>& sources = supplies_.settings.sync_sources;
    supplies_.tell_of_sync(target_.host, answer);
    if (!answer.folder.empty()) relocation_ = {sources, answer.folder};
    if (answer.wanted.empty()) {
        send_ticket();
        return;
    }
    activity_ = fmt::format("sending {} with rsync", count_of(std::ssize(answer.wanted), "file"));
    rsync_.emplace(loop_, Rsync::Order{supplies_.rsync, target_.ssh, sources.front(), answer.folder, answer.wanted});
    report_progress();
}

void Login::report_progress() {
    send(SyncProgress{});
    timer_.after(sync_progress_interval, [this] { report_progress(); });
}

void Login::child_died() {
    if (!rsync_ || state_ == State::failed) return;
    const std::optional<bool> succeeded = rsync_->outcome();
    if (!succeeded) return;
    if (!*succeeded) {
        const auto report = [this] { fail("rsync could not send the files of --sync", rsync_->words()); };
        timer_.after(rsync_words_timeout, report);
        rsync_->when_words_end(report);
        return;
    }
    timer_.cancel();
    send(SyncProgress{.done = true});
    send_ticket();
    rsync_.reset();
}

void Login::send_ticket() {
    activity_.clear();
    session_.send(encode_ticket(supplies_, relocation_));
}

void Login::fail(const std::string& why, const std::string& words) {
    if (std::exchange(state_, State::failed) == State::failed) return;
    timer_.soon([failed = handlers_.failed, why, words] { failed(why, words); });
}

bool Login::may_do_better_with_copy(int ssh_exit_code) const {
    // Higher codes stand for signals and for ssh's own failures.
    return target_.program == Program::resident && state_ == State::unheard && ssh_exit_code < exit_code::of_signal(0);
}

std::string Login::activity() const { return activity_.empty() ? "" : fmt::format("{}: {}", target_.host, activity_); }

}  // namespace dlaunch
