#include "launcher/ctl/live_job.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "agent/children.hpp"
#include "common/failure.hpp"
#include "common/frame.hpp"
#include "common/socket.hpp"

namespace dlaunch {
namespace {

constexpr Duration greeting_patience = 3s;
constexpr Duration answer_patience = 8s;
constexpr Duration stop_patience = 10min;

}  // namespace

std::vector<LiveJob> LiveJob::find_all() {
    const TimePoint deadline = Clock::now() + greeting_patience;
    std::vector<LiveJob> processes;
    for (ControlConnection& connection : connect_to_own_jobs()) {
        LiveJob job{std::move(connection)};
        const auto message = job.receive(state_of(job.pid()) == 'T' ? Clock::now() : deadline);
        if (job.closed_) continue;
        const auto* card = message ? std::get_if<JobCard>(&*message) : nullptr;
        job.card_ = card != nullptr ? *card
                                    : JobCard{.identity = cat(job.pid()),
                                              .state = state_of(job.pid()) == 'T' ? "suspended" : "not answering"};
        processes.push_back(std::move(job));
    }

    // Of one job's processes, its launcher knows the most, and a spare the least.
    std::ranges::sort(processes, {}, [](const LiveJob& job) {
        return std::tuple{job.card_.role != "launcher", job.card_.state == "spare", -job.card_.age, job.pid()};
    });
    std::vector<LiveJob> jobs;
    for (LiveJob& process : processes) {
        const auto is_same = [&](const LiveJob& job) { return job.card_.identity == process.card_.identity; };
        if (std::ranges::none_of(jobs, is_same)) jobs.push_back(std::move(process));
    }
    std::ranges::sort(jobs, std::greater{}, [](const LiveJob& job) { return job.card_.age; });
    return jobs;
}

std::optional<ControlMessage> LiveJob::receive(TimePoint deadline) {
    std::array<char, 65536> chunk{};
    while (true) {
        std::string_view rest = unread_;
        if (const auto body = take_frame(rest)) {
            auto message = decode_control(*body);
            unread_.erase(0, unread_.size() - rest.size());
            if (message) return message;
            continue;
        }
        pollfd readable{connection_.socket.get(), POLLIN, 0};
        if (::poll(&readable, 1, poll_timeout(deadline)) <= 0) return std::nullopt;
        const ssize_t got = ::read(readable.fd, chunk.data(), chunk.size());
        closed_ = got <= 0;
        if (closed_) return std::nullopt;
        unread_.append(chunk.data(), static_cast<std::size_t>(got));
    }
}

RankNews LiveJob::ask(Depth depth) {
    write_all(connection_.socket.get(), encode_control(Query{0, depth}));
    const TimePoint deadline = Clock::now() + answer_patience + (depth == Depth::states ? 0ms : stack_patience);
    RankNews whole;
    while (auto message = receive(deadline)) {
        auto* part = std::get_if<RankNews>(&*message);
        if (part == nullptr) continue;
        const bool last = part->last;
        merge_news(std::move(*part), whole);
        if (last) return whole;
    }
    if (closed_) throw Failure{1, "the job has just ended"};
    throw Failure{exit_code::deadline, cat("dlaunch (pid ", pid(), ") on ", this_host(),
                                           " does not answer; is it suspended, or is nothing reading its output?")};
}

void LiveJob::stop(bool kill) {
    write_all(connection_.socket.get(), encode_control(StopRequest{.kill = kill}));
    if (state_of(pid()) == 'T') ::kill(pid(), SIGCONT);
    const auto has_ended_within = [this](Duration patience) {
        const TimePoint deadline = Clock::now() + patience;
        while (receive(deadline)) {
        }
        return closed_;
    };
    if (has_ended_within(2s)) return;
    write_all(STDERR_FILENO,
              cat("dlaunchctl: waiting for the ranks to end", kill ? "" : "; --kill skips their grace period", '\n'));
    if (!has_ended_within(stop_patience))
        throw Failure{exit_code::deadline,
                      cat("dlaunch (pid ", pid(), ") on ", this_host(), " is still there; see its output")};
}

}  // namespace dlaunch
