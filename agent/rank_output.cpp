#include "agent/rank_output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace dlaunch {
namespace {

/// Room for an error under a C++ stack trace.
constexpr std::size_t tail_bytes = 8192;

}  // namespace

RankOutput::RankOutput(EventLoop& loop, Outlet& outlet) : loop_{loop}, outlet_{outlet} {
    outlet_.on_relief([this] {
        // Those served go to the back, so that a loud rank cannot starve the others.
        std::list<Source> served;
        for (auto source = sources_.begin(); source != sources_.end();) {
            const auto current = source++;
            if (!current->held || outlet_.congested(current->channel)) continue;
            serve(*current);
            served.splice(served.end(), sources_, current);
        }
        sources_.splice(sources_.end(), served);
    });
}

UniqueFd RankOutput::open(int rank, Channel channel) {
    Pipe pipe = make_pipe();
    set_nonblocking(pipe.read.get());
    Source& source = sources_.emplace_back(loop_, std::move(pipe.read));
    source.rank = rank;
    source.channel = channel;
    source.watch.when_readable([this, &source] { serve(source); });
    return std::move(pipe.write);
}

void RankOutput::serve(Source& source) {
    // The rest of an unfinished line may be waiting in the pipe, so its deadline waits too.
    source.held = source.allowance == 0 && outlet_.congested(source.channel);
    if (source.held) return;

    source.allowance -= std::min(source.allowance, read_once(source));
    if (source.ended || Clock::now() >= source.lines.deadline()) pass_on(source, source.lines.take());
    source.timer.at(source.lines.deadline(), [this, &source] { serve(source); });
    if (!source.ended) source.watch.when_readable([this, &source] { serve(source); });
}

std::size_t RankOutput::read_once(Source& source) {
    static thread_local std::array<char, 64U << 10U> buffer;
    const ssize_t got = ::read(source.pipe.get(), buffer.data(), buffer.size());
    source.ended = got == 0;
    if (got <= 0) return 0;

    const std::string_view bytes{buffer.data(), static_cast<std::size_t>(got)};
    if (source.channel == Channel::errors) {
        source.tail += bytes.substr(bytes.size() - std::min(bytes.size(), tail_bytes));
        source.tail.erase(0, source.tail.size() - std::min(source.tail.size(), tail_bytes));
    }
    pass_on(source, source.lines.feed(bytes, Clock::now()));
    return bytes.size();
}

/// Reads no more than the pipe can hold, since a rank's children may go on filling it.
void RankOutput::drain(Source& source) {
    if (source.ended) return;
    const auto capacity = static_cast<std::size_t>(std::max(::fcntl(source.pipe.get(), F_GETPIPE_SZ), 1 << 16));
    for (std::size_t total = 0, got = 1; got > 0 && total < capacity; total += got) got = read_once(source);
}

void RankOutput::pass_on(const Source& source, std::string_view bytes) {
    if (!bytes.empty()) outlet_.write(source.rank, source.channel, bytes);
}

void RankOutput::hurry(int rank) {
    for (Source& source : sources_) {
        if (source.rank != rank) continue;
        source.allowance = 512U << 10U;
        if (source.held) serve(source);
    }
}

std::string RankOutput::last_words(int rank) {
    for (Source& source : sources_) {
        if (source.rank != rank || source.channel != Channel::errors) continue;
        drain(source);
        serve(source);
        return source.tail;
    }
    return {};
}

void RankOutput::close_all() {
    for (Source& source : sources_) {
        drain(source);
        pass_on(source, source.lines.take());
    }
    sources_.clear();
}

bool speaks_of_lost_peer(std::string_view last_words) {
    constexpr std::array signs{
        "Connection closed by peer",         // Gloo
        "Connection reset by peer",          // Gloo and the store
        "Socket closed",                     // Gloo
        "remote process exited",             // NCCL
        "Connection closed by remote peer",  // NCCL
        "Connection was likely closed",      // The store
        "] Broken pipe",                     // Gloo
    };
    return std::ranges::any_of(signs,
                               [&](const char* sign) { return last_words.find(sign) != std::string_view::npos; });
}

}  // namespace dlaunch
