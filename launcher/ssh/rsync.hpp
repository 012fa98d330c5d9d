#pragma once

#include <filesystem>

#include "common/net/stream.hpp"
#include "common/os/child_process.hpp"

namespace dlaunch {

/// One run of rsync, which sends files to a host over a login of its own. It is killed when this object goes.
class Rsync {
public:
    struct Order {
        std::filesystem::path program;
        /// ssh, with its options and the host, and its variables.
        ChildProcess::Options ssh;
        std::filesystem::path source;
        /// The folder on the host, which must exist.
        std::string target;
        /// Relative to the source.
        std::vector<std::string> files;
    };

    /// Throws a Failure.
    Rsync(EventLoop& loop, const Order& order);

    /// Whether it has succeeded, once it has ended. Ask when a child has died.
    [[nodiscard]] std::optional<bool> outcome();
    /// The end of what rsync and its ssh have said.
    [[nodiscard]] const std::string& words() const { return words_; }
    /// Calls back once those are whole. rsync may exit before its ssh has passed on the host's complaint.
    void when_words_end(Callback ended);

private:
    Rsync(EventLoop& loop, const Order& order, std::pair<UniqueFd, UniqueFd> list_sockets);
    void listen();

    ChildProcess process_;
    Stream list_;
    Watch watch_;
    std::string words_;
    bool words_ended_ = false;
    Callback on_words_end_;
};

}  // namespace dlaunch
