#include "agent/process/setup_shell.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

namespace dlaunch {

SetupShell::SetupShell(EventLoop& loop, Keeper& keeper, SpawnRank order, const std::vector<std::string>& texts,
                       Ended ended)
    : ended_{std::move(ended)} {
    auto [near_end, far_end] = make_socket_pair();
    Pipe output = make_pipe();
    order.rank = setup_rank;
    // With a socket for its input, bash would take itself for a remote shell and read ~/.bashrc.
    order.words = {"bash", "--norc", "-c", std::string{setup_script()}, std::string{SetupTranscript::shell_name}};
    keeper_commands_.emplace(loop, keeper.commands())
        .send(encode_keeper(order), {far_end.get(), output.write.get(), output.write.get()});

    output_ = std::move(output.read);
    await_output(output_watch_.emplace(loop, output_.get()));

    const auto records = [this](std::string_view bytes) {
        const std::size_t used = transcript_.read_records(bytes);
        if (transcript_.has_ended()) end();
        return used;
    };
    Stream& link = link_.emplace(loop, std::move(near_end));
    link.start({.data = records, .closed = [this](const Transfer&) { end(); }});
    // Not as arguments, which other users can see.
    for (const std::string& text : texts) link.send(text + '\0');
    link.send({"\0", 1});
}

void SetupShell::await_output(Watch& watch) {
    watch.when_readable([this, &watch] {
        if (read_output()) await_output(watch);
    });
}

bool SetupShell::read_output() {
    std::array<char, 65536> chunk{};  // All that a pipe holds.
    const ssize_t got = ::read(output_.get(), chunk.data(), chunk.size());
    if (got > 0) transcript_.add_output({chunk.data(), static_cast<std::size_t>(got)});
    return got > 0 || (got < 0 && errno == EAGAIN);
}

void SetupShell::end() {
    if (!ended_) return;
    read_output();
    keeper_commands_.reset();
    std::exchange(ended_, nullptr)(transcript_);
}

}  // namespace dlaunch
