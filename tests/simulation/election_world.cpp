#include "tests/simulation/election_world.hpp"

#include <iostream>

namespace dlaunch::simulation {
namespace {

constexpr Duration usual_lease = 5s;
constexpr Duration member_timeout = 1s;

}  // namespace

ElectionWorld::ElectionWorld(std::uint64_t seed, bool tracing)
    : dice_{seed},
      tracing_{tracing},
      longest_delay_{dice_.one_in(3) ? 300ms : 5ms},
      daemons_(static_cast<std::size_t>(dice_.between(2, 3))) {}

void ElectionWorld::trace(const std::string& text) const {
    if (tracing_) std::cout << now_.time_since_epoch() / 1ms << " ms: " << text << '\n';
}

TimePoint ElectionWorld::clock_of(const Daemon& daemon) const {
    return TimePoint{now_.time_since_epoch() * daemon.speed / 100};
}

TimePoint ElectionWorld::when_clock_shows(const Daemon& daemon, TimePoint time) const {
    return now_ + time_until(time, clock_of(daemon)) * 100 / daemon.speed + 1ms;
}

std::int64_t ElectionWorld::term_of(const Daemon& daemon) const {
    // One that is frozen counts, since it could wake at any moment.
    return daemon.election ? daemon.election->term(clock_of(daemon)) : 0;
}

int ElectionWorld::run() {
    for (Daemon& daemon : daemons_) {
        daemon.speed = dice_.between(96, 104);
        start(daemon);
    }
    for (int count = dice_.between(1, 8); count > 0; --count) at(now_ + dice_.up_to(40s), [this] { cause_mishap(); });
    calm_from_ = now_ + 40s;

    // A successor may have to wait for two leases, after etcd was full.
    while (now_ < calm_from_ + 4 * usual_lease) {
        const auto next = events_.extract(events_.begin());
        now_ = next.key();
        next.mapped()();
        check_leaders();
    }
    require(check_leaders(), "long after the last mishap, no daemon leads");
    return terms_;
}

bool ElectionWorld::check_leaders() {
    int leaders = 0;
    for (const Daemon& daemon : daemons_) {
        const std::int64_t term = term_of(daemon);
        if (term == 0) continue;
        require(++leaders == 1 && term >= latest_term_, "two daemons lead at once");
        if (std::exchange(latest_term_, term) == term) continue;
        ++terms_;
        trace(fmt::format("{} leads in term {}", daemon.own.holder, term));
    }
    return leaders > 0;
}

void ElectionWorld::start(Daemon& daemon) {
    daemon.own = {.holder = fmt::format("daemon {}", ++starts_), .lease = usual_lease};
    daemon.election.emplace(daemon.own.holder, daemon.own.lease);
    ask(daemon);
}

void ElectionWorld::in_daemon(Daemon& daemon, TimePoint when, const std::function<void(Election&)>& event) {
    at(when, [this, &daemon, event, id = daemon.own.holder] {
        if (!daemon.election || daemon.own.holder != id) return;
        if (now_ < daemon.frozen_until) {
            in_daemon(daemon, daemon.frozen_until, event);
        } else {
            event(*daemon.election);
        }
    });
}

void ElectionWorld::ask(Daemon& daemon) {
    in_daemon(daemon, now_, [this, &daemon](Election& election) {
        const Election::Request request = election.ask(clock_of(daemon));
        const auto answer = std::make_shared<std::optional<Election::Answer>>();
        const auto arrive = [this, request, answer, own = daemon.own] { *answer = apply(request, own); };
        TimePoint end = now_ + member_timeout;
        if (now_ >= std::max(daemon.cut_until, away_until_)) {
            const TimePoint arrival = now_ + dice_.up_to(longest_delay_);
            at(arrival, arrive);
            end = arrival + dice_.up_to(longest_delay_);
        } else if (dice_.one_in(3)) {
            // A member has taken it, and passes it on at once or when it can. The answer is lost.
            at(dice_.one_in(2) ? now_ : std::max(daemon.cut_until, away_until_),
               [this, request, own = daemon.own] { static_cast<void>(apply(request, own)); });
        }
        // The client has asked a second member, although the first had applied it.
        if (now_ < calm_from_ && dice_.one_in(20)) at(end, arrive);

        in_daemon(daemon, end, [this, &daemon, answer](Election& asker) {
            if (*answer) asker.answered(**answer, clock_of(daemon));
            if (const TimePoint change = asker.next_change(clock_of(daemon)); change != never)
                at(when_clock_shows(daemon, change), [] {});
            in_daemon(daemon, when_clock_shows(daemon, asker.next_request()),
                      [this, &daemon](Election&) { ask(daemon); });
        });
    });
}

Election::Answer ElectionWorld::apply(const Election::Request& request, const LeaderRecord& own) {
    using enum Election::Request::Kind;
    if (request.kind == look) return {.record = record_};
    const bool same_term = record_.term == request.expected.term;
    if (now_ < full_until_) {
        if (request.kind == renew) record_.renewal = 0;
        return {request.kind == renew && same_term, true, record_};
    }
    if (!same_term || (request.kind == claim && record_.renewal != request.expected.renewal))
        return {.record = record_};
    record_.renewal = ++revision_;
    if (request.kind == claim) {
        trace(fmt::format("{} has claimed term {}", own.holder, revision_));
        record_ = {revision_, revision_, own.holder, own.lease};
    }
    return {.succeeded = true, .record = record_};
}

void ElectionWorld::cause_mishap() {
    Daemon* target = &daemons_.at(static_cast<std::size_t>(dice_.between(0, static_cast<int>(daemons_.size()) - 1)));
    for (Daemon& daemon : daemons_) {
        if (term_of(daemon) != 0 && !dice_.one_in(3)) target = &daemon;
    }
    if (!target->election) return;
    const Duration length = dice_.up_to(dice_.one_in(2) ? 7s : 20s);
    const TimePoint end = now_ + length;
    calm_from_ = std::max(calm_from_, end);
    const auto tell = [&](std::string_view who, std::string_view what) {
        trace(fmt::format("*** {} is {} ({})", who, what, describe(length)));
    };

    const int kind = dice_.between(0, 5);
    if (kind == 0) {
        tell("etcd", "away");
        away_until_ = std::max(away_until_, end);
    } else if (kind == 1) {
        tell("etcd", "full");
        full_until_ = std::max(full_until_, end);
    } else if (kind == 2) {
        tell(target->own.holder, "frozen");
        target->frozen_until = std::max(target->frozen_until, end);
    } else if (kind == 3) {
        tell(target->own.holder, "cut off");
        target->cut_until = std::max(target->cut_until, end);
    } else {
        const bool resigns = kind == 4 && term_of(*target) == record_.term && now_ >= full_until_;
        tell(target->own.holder, resigns ? "stopped" : "killed");
        if (resigns) record_ = {++revision_, record_.renewal};
        target->election.reset();
        at(end, [this, target] { start(*target); });
    }
}

}  // namespace dlaunch::simulation
