#include "agent/process/keeper_main.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "agent/evidence/process_status.hpp"
#include "agent/node/mpich_memory.hpp"
#include "agent/process/children.hpp"
#include "agent/process/descriptor_sender.hpp"
#include "agent/process/rank_lease.hpp"
#include "agent/process/rank_processes.hpp"
#include "agent/process/signal_relay.hpp"
#include "agent/process/signal_timer.hpp"
#include "common/net/transport.hpp"
#include "common/os/signals.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/frame.hpp"
#include "common/suspension_watch.hpp"

namespace dlaunch {
namespace {

/// A keeper that is this late was frozen. Load must not pass for that: it would let ranks outlive their lease.
constexpr Duration frozen_lateness = 2s;
/// What the watch for a suspension goes by while there is no lease.
constexpr Duration unleased_watch = 6s;

/// A plain poll loop: this process must stay small and simple enough never to be the one that fails.
class KeeperLoop {
public:
    explicit KeeperLoop(KeeperSetup setup)
        : agent_{setup.agent},
          commands_{setup.commands},
          reports_{std::move(setup.reports)},
          ranks_{children_, agent_, setup.rank_descriptor_limit} {}

    void run() {
        while (true) {
            std::array<pollfd, 4> sources{{{commands_, POLLIN, 0},
                                           {holding_ ? daemon_link_.get() : -1, POLLRDHUP, 0},
                                           {signals_.fd(), POLLIN, 0},
                                           {unsent_.empty() ? -1 : reports_.get(), POLLOUT, 0}}};
            const TimePoint alarm = set_alarm(Clock::now());
            ::poll(sources.data(), sources.size(), poll_timeout(alarm));

            notice_suspension(alarm, Clock::now());
            if (sources[1].revents != 0) lease_.revoke();
            while (const auto signal = signals_.next()) {
                if (signal->number != SIGCHLD && may_signal_whole_job(signal->sender)) {
                    relay_.witnessed(signal->number, Clock::now());
                }
            }
            if (sources[0].revents != 0 && !read_commands()) return;
            advance_to(Clock::now());
        }
    }

    void kill_all() {
        kill_descendants([](pid_t) { return true; }, children_);
        remove_shared_memory();
    }

    /// Unread bytes would turn the close into a reset, which proves nothing.
    void hang_up() {
        while (daemon_link_ && ::recv(daemon_link_.get(), chunk_.data(), chunk_.size(), MSG_DONTWAIT) > 0) {
        }
    }

private:
    /// An order that would start a rank, or that must stay in line with those.
    struct StartOrder {
        KeeperMessage message;
        RankProcesses::Streams streams;
    };

    TimePoint set_alarm(TimePoint now) {
        // From the last look, or a lease that has ended since would have no alarm.
        const TimePoint deadline =
            std::min({lease_.next_change(looked_at_), ranks_.next_deadline(), relay_.next_deadline()});
        const TimePoint alarm = watch_.alarm_for(deadline, lease_.exists() ? lease_.length() : unleased_watch, now);
        wake_up_.at(alarm);
        return alarm;
    }

    /// A frozen cgroup shows in how late this process is. Signals do not keep it stopped, and show in the others.
    void notice_suspension(TimePoint alarm, TimePoint now) {
        static_cast<void>(watch_.woke(now));
        if (now < alarm) return;
        if (told_to_suspend_ || now > alarm + frozen_lateness || (state_of(agent_) == 'T' && ranks_.all_stopped())) {
            lease_.suspended(now);
            ranks_.postpone(time_until(now, looked_at_));
        }
    }

    bool read_commands() {
        iovec data{chunk_.data(), chunk_.size()};
        alignas(cmsghdr) std::array<char, CMSG_SPACE(most_passed_descriptors * sizeof(int))> control{};
        msghdr header{
            .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
        const ssize_t got = ::recvmsg(commands_, &header, MSG_CMSG_CLOEXEC);
        if (got <= 0) return got < 0 && errno == EINTR;

        if (const cmsghdr* passed = CMSG_FIRSTHDR(&header)) {
            std::array<int, most_passed_descriptors> fds{-1, -1, -1, -1, -1};
            std::memcpy(fds.data(), CMSG_DATA(passed), passed->cmsg_len - CMSG_LEN(0));
            passed_.push_back({UniqueFd{fds[0]}, UniqueFd{fds[1]}, UniqueFd{fds[2]}, UniqueFd{fds[3]}});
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
            Overloaded{[&](SpawnRank&) { start_orders_.push_back({std::move(message), take_passed()}); },
                       [&](AdoptRank&) { start_orders_.push_back({std::move(message), take_passed()}); },
                       [&](KillTemplate&) { start_orders_.push_back({std::move(message), {}}); },
                       [&](AllSpawned&) { start_orders_.push_back({std::move(message), {}}); },
                       [&](HoldLink&) { daemon_link_ = std::move(take_passed()[0]); },
                       [&](ReleaseLink&) { daemon_link_.reset(); },
                       [&](Pmi1Began& began) { pmi1_store_ = std::move(began.store_name); },
                       [&](StopRanks& stop) {
                           start_ranks();  // None begins if they were waiting for the lease.
                           ranks_.defer_stop(stop.deferred);
                           relay_.request({stop.signal, stop.grace}, stop.from_scheduler, Clock::now());
                       },
                       [&](SignalRanks& order) { relay_.request({order.signal}, order.from_scheduler, Clock::now()); },
                       [&](SuspendRanks& order) { suspend(order.suspended); },
                       [&](Lease& lease) {
                           lease_.renew(TimePoint{Clock::duration{lease.end}}, lease.length, lease.may_hold);
                       },
                       [](auto&) {}},
            message);
        if (lease_.state(Clock::now()) != RankLease::State::held) start_ranks();
    }

    void remove_shared_memory() {
        if (!pmi1_store_.empty()) remove_mpich_memory(std::exchange(pmi1_store_, {}));
    }

    void suspend(bool suspended) {
        told_to_suspend_ = suspended;
        if (!holding_) signal_trees(children_.read(), suspended ? SIGSTOP : SIGCONT);
    }

    void start_ranks() {
        for (StartOrder& order : std::exchange(start_orders_, {})) {
            const bool leased = lease_.state(Clock::now()) == RankLease::State::valid;
            std::visit(Overloaded{[&](SpawnRank& rank) { ranks_.spawn(rank, order.streams, leased); },
                                  [&](AdoptRank& rank) { ranks_.adopt(rank, order.streams[0], leased); },
                                  [&](KillTemplate&) { ranks_.kill_template(); },
                                  [&](AllSpawned&) { ranks_.all_spawned(); }, [](auto&) {}},
                       order.message);
        }
    }

    void enforce_lease(TimePoint now) {
        const RankLease::State state = lease_.state(now);
        if (state == RankLease::State::held) {
            // At every event, since the scheduler may continue a rank after this. That raises SIGCHLD.
            holding_ = true;
            signal_trees(children_.read(), SIGSTOP);
            return;
        }
        start_ranks();
        if (state == RankLease::State::over && ranks_.active()) {
            lease_ = {};
            unsent_ += encode_keeper(LeaseRanOut{});
            ranks_.stop(SIGKILL, {}, true, now);
            ranks_.advance_to(now);
        }
        // After a kill this continues only the template.
        if (std::exchange(holding_, false)) signal_trees(children_.read(), SIGCONT);
    }

    void advance_to(TimePoint now) {
        looked_at_ = now;
        for (const SignalRelay::Delivery& delivery : relay_.take_due(now)) {
            if (delivery.grace) {
                ranks_.stop(delivery.signal, *delivery.grace, delivery.needed, now);
            } else {
                ranks_.signal_ranks(delivery.signal, delivery.needed);
            }
        }
        enforce_lease(now);
        ranks_.advance_to(now);
        for (const KeeperMessage& report : ranks_.take_reports()) {
            unsent_ += encode_keeper(report);
            if (!std::holds_alternative<Cleared>(report)) continue;
            lease_ = {};
            if (std::exchange(holding_, false)) signal_trees(children_.read(), SIGCONT);
            relay_ = {};
            remove_shared_memory();
            daemon_link_.reset();
        }
        // Never blocks: the agent may be frozen.
        if (!unsent_.empty()) unsent_.erase(0, Transport{reports_.get()}.write(unsent_).bytes);
    }

    pid_t agent_;
    int commands_;
    UniqueFd reports_;
    SignalQueue signals_{{SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU}};
    ChildList children_;
    RankProcesses ranks_;
    SignalRelay relay_;
    /// The lease must end even if somebody has stopped this process.
    SignalTimer wake_up_{SIGCONT};
    SuspensionWatch watch_;
    TimePoint looked_at_;
    RankLease lease_;
    /// The children have been stopped, for a lease that is held.
    bool holding_ = false;
    bool told_to_suspend_ = false;
    /// They wait while the lease is held.
    std::vector<StartOrder> start_orders_;
    std::array<char, 16384> chunk_{};
    std::string unread_;
    std::string unsent_;
    std::deque<RankProcesses::Streams> passed_;
    UniqueFd daemon_link_;
    std::string pmi1_store_;
};

}  // namespace

void run_keeper(KeeperSetup setup) {
    ::prctl(PR_SET_NAME, "rank-keeper");  // Out of the way of `pkill dlaunch`.
    become_subreaper();
    KeeperLoop loop{std::move(setup)};
    loop.run();
    loop.kill_all();
    loop.hang_up();
}

}  // namespace dlaunch
