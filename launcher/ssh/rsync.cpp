#include "launcher/ssh/rsync.hpp"

#include <sys/socket.h>

#include <utility>

#include "agent/ssh/session_messages.hpp"
#include "common/text.hpp"
#include "launcher/schedulers/starter.hpp"

namespace dlaunch {
namespace {

/// rsync's code for files that were removed while it ran, as an editor's are.
constexpr int rsync_files_vanished = 24;

/// The shell text that rsync runs in place of ssh, with its remote command as "$@". It holds back whatever the login's
/// start-up files print, which rsync would take for its protocol.
std::string remote_shell(const Rsync::Order& order) {
    const std::string marker = shell_quote(fmt::format("{}rsync", session_marker));
    std::vector<std::string> ssh = order.ssh.words;
    ssh.push_back(fmt::format("cd {} && echo && echo {} && exec ", shell_quote(order.target), marker));
    for (std::string& word : ssh) word = shell_quote(word);
    return fmt::format(R"({}"$*" | {{ while read -r line && [ "$line" != {} ]; do :; done; exec cat; }})",
                       join(ssh, " "), marker);
}

ChildProcess::Options rsync_command(const Rsync::Order& order, int list_socket) {
    ChildProcess::Options options = order.ssh;
    // In a variable, since rsync splits --rsh by rules of its own.
    options.environment["DLAUNCH_REMOTE_SHELL"] = remote_shell(order);
    // The node has chosen the files, so rsync need not. Within a file, it still sends only what differs.
    options.words = {order.program,
                     "--links",
                     "--perms",
                     "--times",
                     "--compress",
                     "--ignore-times",
                     "--ignore-missing-args",
                     "--from0",
                     "--files-from=-",
                     "--blocking-io",
                     R"(--rsh=/bin/sh -c 'eval "$DLAUNCH_REMOTE_SHELL"')",
                     order.source.native() + '/',
                     "node:."};
    options.conversation = list_socket;
    return options;
}

}  // namespace

Rsync::Rsync(EventLoop& loop, const Order& order) : Rsync{loop, order, make_socket_pair()} {}

Rsync::Rsync(EventLoop& loop, const Order& order, std::pair<UniqueFd, UniqueFd> list_sockets)
    : process_{rsync_command(order, list_sockets.second.get())},
      list_{loop, std::move(list_sockets.first)},
      watch_{loop, process_.output()} {
    const auto end_list = [this] { ::shutdown(list_.socket(), SHUT_WR); };
    list_.start({.data = [](std::string_view bytes) { return bytes.size(); },
                 .closed = [](const Transfer&) {},
                 .drained = end_list});
    std::string names;
    // Without the ./, a name that begins with # or ; would be a comment.
    for (const std::string& name : order.files) names += fmt::format("./{}{}", name, '\0');
    list_.send(names);
    if (list_.unsent() == 0) end_list();
    listen();
}

std::optional<bool> Rsync::outcome() {
    const auto code = process_.exit_code();
    if (!code) return std::nullopt;
    return code == 0 || code == rsync_files_vanished;
}

void Rsync::when_words_end(Callback ended) {
    on_words_end_ = std::move(ended);
    if (words_ended_) on_words_end_();
}

void Rsync::listen() {
    watch_.when_readable([this] {
        words_ended_ = !process_.read_output(words_);
        if (!words_ended_) {
            listen();
        } else if (on_words_end_) {
            on_words_end_();
        }
    });
}

}  // namespace dlaunch
