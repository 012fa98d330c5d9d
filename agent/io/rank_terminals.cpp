#include "agent/io/rank_terminals.hpp"

#include <fcntl.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// No event tells that a process has begun to read a terminal.
constexpr Duration look_interval = 500ms;
/// One look may come just before the rank wakes up to what was typed.
constexpr int looks_to_be_sure = 2;
constexpr std::size_t recent_bytes = 4096;
constexpr int recent_lines = 20;
constexpr TerminalShape unattached_shape{.rows = 24, .columns = 80, .erase_key = 0x7f};

/// The last few lines, and the unfinished one after them.
std::string latest_lines(std::string_view text) {
    std::size_t begin = text.size();
    for (int lines = 0; begin > 0; --begin) {
        if (text[begin - 1] == '\n' && ++lines > recent_lines) break;
    }
    return std::string{text.substr(begin)};
}

}  // namespace

RankTerminals::RankTerminals(EventLoop& loop, OutputSink& sink, RankOutput& output, LocalRankMap& ranks, Reply reply)
    : loop_{loop}, sink_{sink}, output_{output}, ranks_{ranks}, reply_{std::move(reply)}, next_look_{loop} {
    output_.copy_to([this](int rank, std::string_view bytes) { copy_output(rank, bytes); });
}

std::optional<Pty> RankTerminals::open(int rank) {
    std::optional<Pty> pty = open_pty(unattached_shape);
    if (pty) {
        terminals_[rank].master = duplicate(pty->master.get());
        next_look_.after(look_interval, [this] { look_for_waits(); });
    } else if (!std::exchange(warned_, true)) {
        sink_.say(
            fmt::format("warning: {} has no pty for rank {}, which reads /dev/null and cannot be attached to; see "
                        "kernel.pty.max, and whether /dev/pts is mounted",
                        this_host(), rank));
    }
    return pty;
}

bool RankTerminals::take(const AttachRequest& request) {
    const int rank = request.rank;
    const auto found = terminals_.find(rank);
    if (found == terminals_.end()) return false;
    Terminal& terminal = found->second;
    if (request.kind == AttachRequest::Kind::leave) terminal.input.reset();
    if (request.kind == AttachRequest::Kind::open) {
        UniqueFd master{::fcntl(terminal.master.get(), F_DUPFD_CLOEXEC, 0)};
        if (!master) {
            reply_({AttachReply::Kind::refused, rank,
                    fmt::format("its agent on {} has too many files open; raise `ulimit -Hn` there", this_host())});
            return true;
        }
        reply_({AttachReply::Kind::opened, rank, latest_lines(terminal.recent)});
        if (request.shape) set_erase_key(master.get(), request.shape->erase_key);
        terminal.input.emplace(loop_, std::move(master),
                               [this, rank] { reply_({AttachReply::Kind::wants_input, rank}); });
        terminal.noted = false;
    }
    if (!terminal.input) return true;
    if (!request.bytes.empty()) {
        terminal.looks_waiting = 0;
        output_.expect_echo();
    }
    terminal.input->take({.bytes = request.bytes, .resized = request.shape});
    return true;
}

void RankTerminals::copy_output(int rank, std::string_view bytes) {
    const auto found = terminals_.find(rank);
    if (found == terminals_.end()) return;
    Terminal& terminal = found->second;
    if (terminal.input) reply_({AttachReply::Kind::output, rank, std::string{bytes}});
    terminal.recent += bytes.substr(bytes.size() - std::min(bytes.size(), recent_bytes));
    if (terminal.recent.size() > 2 * recent_bytes) terminal.recent.erase(0, terminal.recent.size() - recent_bytes);
}

void RankTerminals::look_for_waits() {
    std::vector<int> unnoted;
    for (auto& [rank, terminal] : terminals_) {
        terminal.looks_waiting =
            is_awaited(terminal.master.get()) ? std::min(terminal.looks_waiting + 1, looks_to_be_sure) : 0;
        const bool waits = terminal.looks_waiting == looks_to_be_sure;
        ranks_.at(rank).waits_for_input = terminal.looks_waiting > 0;
        if (waits && terminal.input) reply_({AttachReply::Kind::waits, rank});
        if (waits && !terminal.input && !std::exchange(terminal.noted, true)) unnoted.push_back(rank);
    }
    if (!unnoted.empty()) {
        sink_.say(fmt::format("{} on {} {} for input; `dlaunchctl attach --rank {}` takes the terminal",
                              name_ranks(unnoted), this_host(), unnoted.size() == 1 ? "waits" : "wait",
                              unnoted.front()));
    }
    if (!terminals_.empty()) next_look_.after(look_interval, [this] { look_for_waits(); });
}

void RankTerminals::close(int rank) {
    const auto found = terminals_.find(rank);
    if (found == terminals_.end()) return;
    if (found->second.input) {
        output_.catch_up(rank);
        reply_({AttachReply::Kind::ended, rank, "it has ended"});
    }
    ranks_.at(rank).waits_for_input = false;
    terminals_.erase(found);
}

void RankTerminals::close_all() {
    while (!terminals_.empty()) close(terminals_.begin()->first);
}

}  // namespace dlaunch
