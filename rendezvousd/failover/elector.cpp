#include "rendezvousd/failover/elector.hpp"

#include <algorithm>
#include <atomic>
#include <ctime>

#include "common/os/random.hpp"
#include "common/os/thread.hpp"

namespace dlaunch {
namespace {

/// The election's clock. Unlike the loop's, it goes on while the machine sleeps.
TimePoint time_since_boot() {
    timespec time{};
    ::clock_gettime(CLOCK_BOOTTIME, &time);
    return TimePoint{std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec}};
}

TimePoint on_loops_clock(TimePoint time) {
    return time == never ? never : Clock::now() + time_until(time, time_since_boot());
}

}  // namespace

Elector::Elector(EventLoop& loop, EtcdSettings settings, const std::string& address, Callback changed)
    : settings_{std::move(settings)},
      own_{.holder = random_hex(16), .lease = settings_.lease, .address = address},
      election_{own_.holder, own_.lease},
      keys_{std::make_shared<LeaderKeys>(settings_, own_)},
      changed_{std::move(changed)},
      request_{loop},
      next_request_{loop},
      next_change_{loop} {
    next_request_.soon([this] { ask(); });
}

std::int64_t Elector::term() const { return election_.term(time_since_boot()); }

EtcdSettings Elector::settings() const {
    EtcdSettings settings = settings_;
    std::ranges::rotate(settings.members, settings.members.begin() + static_cast<std::ptrdiff_t>(member_));
    return settings;
}

void Elector::keep_term_during(std::int64_t term, const Callback& work) {
    const auto latest = std::make_shared<std::atomic<TimePoint>>(TimePoint::min());
    start_detached("renew the lead", [own = settings(), term, wanted = std::weak_ptr{latest}] {
        std::optional<LeaderKeys> keys;
        for (std::this_thread::sleep_for(own.lease / 10); !wanted.expired();
             std::this_thread::sleep_for(own.lease / 10)) {
            const TimePoint sent = time_since_boot();
            try {
                if (!keys) keys.emplace(own, LeaderRecord{});
                if (!keys->carry_out({Election::Request::Kind::renew, {term}}, never).succeeded) return;
            } catch (const std::runtime_error&) {
                continue;
            }
            if (const auto shared = wanted.lock()) *shared = sent;
        }
    });
    work();
    election_.renewed_aside(*latest);
}

void Elector::ask() {
    request_.start(
        [keys = keys_, request = election_.ask(time_since_boot())] {
            Outcome outcome;
            try {
                outcome.answer = keys->carry_out(request, never);  // Each member's turn is short.
            } catch (const EtcdError& error) {
                outcome.trouble = error.what();
            }
            outcome.member = keys->client().current_member();
            return outcome;
        },
        [this](const Outcome& outcome) { conclude(outcome); });
}

void Elector::conclude(const Outcome& outcome) {
    if (outcome.answer) election_.answered(*outcome.answer, time_since_boot());
    member_ = outcome.member;
    // The words for one outage can differ from try to try, and each change is a line in the log.
    if (trouble_.empty() || outcome.answer || Clock::now() > trouble_since_ + 10s) {
        trouble_ = outcome.trouble;
        trouble_since_ = Clock::now();
    }
    next_request_.at(on_loops_clock(election_.next_request()), [this] { ask(); });
    watch_term();
}

void Elector::watch_term() {
    next_change_.at(on_loops_clock(election_.next_change(time_since_boot())), [this] { watch_term(); });
    changed_();
}

}  // namespace dlaunch
