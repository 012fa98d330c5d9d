#include "agent/process/keeper_main.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>

#include "agent/diagnosis/process_status.hpp"
#include "agent/process/children.hpp"
#include "agent/process/descriptor_sender.hpp"
#include "agent/process/rank_processes.hpp"
#include "agent/process/signal_relay.hpp"
#include "agent/process/signal_timer.hpp"
#include "common/net/transport.hpp"
#include "common/os/signals.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {
namespace {

/// A plain poll loop: this process must stay small and simple enough never to be the one that fails.
class KeeperLoop {
public:
    KeeperLoop(int commands, UniqueFd reports, std::uint64_t rank_descriptor_limit)
        : commands_{commands}, reports_{std::move(reports)}, ranks_{children_, rank_descriptor_limit} {}

    void run() {
        while (true) {
            std::array<pollfd, 3> sources{{{commands_, POLLIN, 0},
                                           {signals_.fd(), POLLIN, 0},
                                           {unsent_.empty() ? -1 : reports_.get(), POLLOUT, 0}}};
            const TimePoint deadline =
                std::min({ranks_.active() ? lease_end_ : never, ranks_.next_deadline(), relay_.next_deadline()});
            ::poll(sources.data(), sources.size(), poll_timeout(deadline));

            while (const auto signal = signals_.next()) {
                if (signal->number != SIGCHLD && may_signal_whole_job(signal->sender)) {
                    relay_.witnessed(signal->number, Clock::now());
                }
            }
            if (sources[0].revents != 0 && !read_commands()) return;
            advance_to(Clock::now());
        }
    }

    void kill_all() const {
        kill_descendants([](pid_t) { return true; }, children_);
    }

    /// Unread bytes would turn the close into a reset, which proves nothing.
    void hang_up() {
        while (daemon_link_ && ::recv(daemon_link_.get(), chunk_.data(), chunk_.size(), MSG_DONTWAIT) > 0) {
        }
    }

private:
    bool read_commands() {
        iovec data{chunk_.data(), chunk_.size()};
        alignas(cmsghdr) std::array<char, CMSG_SPACE(most_passed_descriptors * sizeof(int))> control{};
        msghdr header{
            .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
        const ssize_t got = ::recvmsg(commands_, &header, MSG_CMSG_CLOEXEC);
        if (got <= 0) return got < 0 && errno == EINTR;

        if (const cmsghdr* passed = CMSG_FIRSTHDR(&header)) {
            std::array<int, most_passed_descriptors> fds{-1, -1, -1, -1};
            std::memcpy(fds.data(), CMSG_DATA(passed), passed->cmsg_len - CMSG_LEN(0));
            passed_.push_back({UniqueFd{fds[0]}, UniqueFd{fds[1]}, UniqueFd{fds[2]}});
        }
        unread_.append(chunk_.data(), static_cast<std::size_t>(got));
        std::string_view rest = unread_;
        while (const auto body = take_frame(rest)) {
            if (auto message = decode_keeper(*body)) obey(*message);
        }
        unread_.erase(0, unread_.size() - rest.size());
        return true;
    }

    /// Empty if they were lost for want of descriptors.
    RankProcesses::Streams take_passed() {
        if (passed_.empty()) return {};
        RankProcesses::Streams descriptors = std::move(passed_.front());
        passed_.pop_front();
        return descriptors;
    }

    void obey(KeeperMessage& message) {
        std::visit(
            Overloaded{[&](SpawnRank& order) { ranks_.spawn(order, take_passed(), Clock::now() < lease_end_); },
                       [&](AdoptRank& order) { ranks_.adopt(order, take_passed()[0], Clock::now() < lease_end_); },
                       [&](KillTemplate&) { ranks_.kill_template(); },
                       [&](HoldLink&) { daemon_link_ = std::move(take_passed()[0]); },
                       [&](ReleaseLink&) { daemon_link_.reset(); }, [&](AllSpawned&) { ranks_.all_spawned(); },
                       [&](StopRanks& stop) {
                           ranks_.defer_stop(stop.deferred);
                           relay_.request({stop.signal, stop.grace}, stop.from_scheduler, Clock::now());
                       },
                       [&](SignalRanks& signal_ranks) {
                           relay_.request({signal_ranks.signal}, signal_ranks.from_scheduler, Clock::now());
                       },
                       [&](Lease& lease) {
                           lease_end_ = TimePoint{Clock::duration{lease.end}};
                           wake_up_.at(lease_end_);
                       },
                       [](auto&) {}},
            message);
    }

    void advance_to(TimePoint now) {
        for (const SignalRelay::Delivery& delivery : relay_.take_due(now)) {
            if (delivery.grace) {
                ranks_.stop(delivery.signal, *delivery.grace, delivery.needed, now);
            } else if (delivery.needed) {
                ranks_.signal_ranks(delivery.signal);
            }
        }
        if (now >= lease_end_ && ranks_.active()) {
            lease_end_ = never;
            unsent_ += encode_keeper(LeaseRanOut{});
            ranks_.stop(SIGKILL, {}, true, now);
        }
        ranks_.advance_to(now);
        for (const KeeperMessage& report : ranks_.take_reports()) {
            unsent_ += encode_keeper(report);
            if (!std::holds_alternative<Cleared>(report)) continue;
            lease_end_ = never;
            wake_up_.at(never);
            relay_ = {};
            daemon_link_.reset();
        }
        // Never blocks: the agent may be frozen.
        if (!unsent_.empty()) unsent_.erase(0, Transport{reports_.get()}.write(unsent_).bytes);
    }

    int commands_;
    UniqueFd reports_;
    SignalQueue signals_{{SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU}};
    ChildList children_;
    RankProcesses ranks_;
    SignalRelay relay_;
    /// The lease must end even if somebody has stopped this process.
    SignalTimer wake_up_{SIGCONT};
    TimePoint lease_end_ = never;
    std::array<char, 16384> chunk_{};
    std::string unread_;
    std::string unsent_;
    std::deque<RankProcesses::Streams> passed_;
    UniqueFd daemon_link_;
};

}  // namespace

void run_keeper(int commands, UniqueFd reports, std::uint64_t rank_descriptor_limit) {
    // Its own session and name keep it out of the way of a SIGKILL meant for dlaunch's group, or of `pkill dlaunch`.
    ::setsid();
    ::prctl(PR_SET_NAME, "rank-keeper");
    ::prctl(PR_SET_PDEATHSIG, SIGCONT);  // The agent's death must end the ranks even if this process is stopped.
    become_subreaper();
    KeeperLoop loop{commands, std::move(reports), rank_descriptor_limit};
    loop.run();
    loop.kill_all();
    loop.hang_up();
}

}  // namespace dlaunch
