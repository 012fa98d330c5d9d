#include "agent/io/rank_output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/diagnosis/error_excerpt.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Room for a deep traceback over a C++ stack trace.
constexpr std::size_t tail_bytes = 16U << 10U;

void extend_tail(RankOutput::Tail& tail, std::string_view bytes, TimePoint now) {
    bytes.remove_prefix(bytes.size() - std::min(bytes.size(), tail_bytes));
    const std::size_t unsearched = tail.text.size() - std::min(tail.text.size(), traceback_heading.size() - 1);
    tail.text += bytes;
    if (contains(std::string_view{tail.text}.substr(unsearched), traceback_heading)) tail.traceback_at = now;
    if (tail.text.size() > 2 * tail_bytes) tail.text.erase(0, tail.text.size() - tail_bytes);
}

}  // namespace

RankOutput::RankOutput(EventLoop& loop, const AgentSpec& spec, OutputSink& sink)
    : loop_{loop}, sink_{sink}, logs_{loop, spec, sink, [this] { resume_held(); }} {
    sink_.on_drained([this] { resume_held(); });
}

bool RankOutput::congested(const Source& source) const {
    return ((source.is_shown() || copy_) && sink_.congested(source.stream.channel)) ||
           (source.log && logs_.congested());
}

void RankOutput::set_held(Source& source, bool held) {
    if (held && !source.held) source.held = held_.insert(held_.end(), &source);
    if (!held && source.held) {
        held_.erase(*source.held);
        source.held.reset();
    }
}

void RankOutput::resume_held() {
    // One that is served and held again goes to the back, so a loud rank cannot starve the others.
    for (Source* source : std::vector<Source*>{held_.begin(), held_.end()}) {
        if (!congested(*source)) serve(*source);
    }
}

void RankOutput::add(const Stream& stream, UniqueFd read_end) {
    const auto entry = sources_.emplace(std::piecewise_construct, std::tuple{stream.rank},
                                        std::forward_as_tuple(loop_, stream, std::move(read_end)));
    Source& source = entry->second;
    if (source.stream.route.to_file) source.log = logs_.file(source.stream.local_rank, source.stream.channel);
    source.watch.when_readable([this, &source] { serve(source); });
}

void RankOutput::serve(Source& source) {
    // The rest of an unfinished line may be waiting in the pipe, so its deadline waits too.
    set_held(source, source.allowance == 0 && congested(source));
    if (source.held) return;

    if (!source.stream.is_terminal && Clock::now() < echo_until_) read_echo(source.stream.rank);
    source.allowance -= std::min(source.allowance, read_once(source));
    const TimePoint now = Clock::now();
    if (source.ended || now >= source.lines.deadline() || (source.stream.is_terminal && now < echo_until_))
        pass_on(source, source.lines.take());
    source.timer.at(source.lines.deadline(), [this, &source] { serve(source); });
    if (!source.ended) source.watch.when_readable([this, &source] { serve(source); });
}

void RankOutput::read_echo(int rank) {
    for (auto [entry, end] = sources_.equal_range(rank); entry != end; ++entry) {
        if (entry->second.stream.is_terminal) serve(entry->second);
    }
}

std::size_t RankOutput::read_once(Source& source) {
    static thread_local std::array<char, 64U << 10U> buffer;
    const ssize_t got = ::read(source.pipe.get(), buffer.data(), buffer.size());
    source.ended = got == 0 || (got < 0 && errno == EIO);  // That is how a pty ends.
    if (got <= 0) return 0;

    const TimePoint now = Clock::now();
    const std::string_view bytes{buffer.data(), static_cast<std::size_t>(got)};
    last_output_[source.stream.rank] = now;
    if (on_next_output_) std::exchange(on_next_output_, nullptr)();
    if (source.stream.has_errors) extend_tail(source.tail, bytes, now);
    if (copy_) copy_(source.stream.rank, bytes);
    if (source.log) logs_.write(source.log, bytes);
    if (source.is_shown()) pass_on(source, source.lines.feed(bytes, now));
    return bytes.size();
}

/// Reads no more than the pipe can hold, since a rank's children may go on filling it.
void RankOutput::drain(Source& source) {
    if (source.ended) return;
    const auto capacity = static_cast<std::size_t>(std::max(::fcntl(source.pipe.get(), F_GETPIPE_SZ), 1 << 16));
    for (std::size_t total = 0, got = 1; got > 0 && total < capacity; total += got) got = read_once(source);
}

void RankOutput::pass_on(const Source& source, std::string_view bytes) {
    if (bytes.empty()) return;
    const Stream& stream = source.stream;
    sink_.write(stream.rank, stream.channel, bytes, stream.route.prefix);
    if (stream.route.filtered) logs_.write_filtered(stream.rank, stream.channel, bytes, stream.route.prefix);
}

void RankOutput::read_ahead(int rank) {
    for (auto [entry, end] = sources_.equal_range(rank); entry != end; ++entry) {
        Source& source = entry->second;
        source.allowance = 512U << 10U;
        if (source.held) serve(source);
    }
}

void RankOutput::catch_up(int rank) {
    read_echo(rank);
    for (auto [entry, end] = sources_.equal_range(rank); entry != end; ++entry) {
        drain(entry->second);
        serve(entry->second);
    }
}

RankOutput::Tail RankOutput::tail(int rank) {
    for (auto [entry, end] = sources_.equal_range(rank); entry != end; ++entry) {
        Source& source = entry->second;
        if (!source.stream.has_errors) continue;
        drain(source);
        serve(source);
        return source.tail;
    }
    return {};
}

void RankOutput::close_all() {
    for (auto& [rank, source] : sources_) {
        drain(source);
        pass_on(source, source.lines.take());
    }
    held_.clear();
    sources_.clear();
}

std::optional<TimePoint> RankOutput::last_output(int rank) const {
    for (auto [entry, end] = sources_.equal_range(rank); entry != end; ++entry) {
        if (entry->second.held) return Clock::now();
    }
    const auto found = last_output_.find(rank);
    return found == last_output_.end() ? std::nullopt : std::optional{found->second};
}

}  // namespace dlaunch
