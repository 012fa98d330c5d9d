#include "rendezvousd/failover/failover.hpp"

#include "common/failure.hpp"
#include "common/net/socket.hpp"

namespace dlaunch {

Failover::Failover(EventLoop& loop, UniqueFd listening, const EtcdSettings& settings, Handlers handlers)
    : loop_{loop},
      listening_{std::move(listening)},
      handlers_{std::move(handlers)},
      elector_{loop, settings, host_and_port(this_host(), local_address(listening_.get()).port),
               [this] { follow_election(); }} {
    stand_by();
}

void Failover::stand_by() {
    if (state_ == State::leading) handlers_.stop_serving();
    state_ = State::standing_by;
    term_ = 0;
    database_.reset();
    write_trouble_.clear();
    follower_.emplace(loop_, elector_.settings());
    if (!turning_away_) turning_away_.emplace(loop_, duplicate(listening_.get()), Listener::Handlers{[](UniqueFd) {}});
}

void Failover::follow_election() {
    const std::int64_t term = elector_.term();
    if (term_ != 0 && term != term_) {
        stand_by();
        const std::string why =
            elector_.election().other_leader()
                ? "another rendezvousd has claimed it"
                : fmt::format("it was not renewed within {} (etcd_lease)", describe(elector_.settings().lease));
        handlers_.warn(fmt::format("lost the lead, and closed every connection: {}", why));
    }
    if (term_ == 0 && term != 0) {
        state_ = State::loading;
        term_ = term;
        const auto troubled = [this](const std::string& why) {
            write_trouble_ = why;
            tell_of_change();
        };
        database_.emplace(loop_, elector_.settings(), term, follower_ ? follower_->copy() : LogCopy{},
                          EtcdDatabase::Handlers{[this](std::vector<JournalEntry> saved) { lead(std::move(saved)); },
                                                 troubled, throttled(handlers_.warn)});
        follower_.reset();
    }
    tell_of_change();
}

void Failover::lead(std::vector<JournalEntry> saved) {
    UniqueFd port = duplicate(listening_.get());
    turning_away_.reset();
    state_ = State::leading;
    elector_.keep_term_during(term_, [&] {
        try {
            handlers_.serve(std::move(port), std::move(saved));
        } catch (const Failure& failure) {
            refuse_etcd_state(elector_.settings().prefix, fmt::format("it is damaged ({})", failure.what()));
        }
    });
    tell_of_change();
}

std::string Failover::status() const {
    if (state_ == State::leading) return fmt::format("leading, in term {}", term_);
    if (state_ == State::loading) return "taking the lead, and loading the state from etcd";
    if (!elector_.trouble().empty()) return "standing by";
    if (const auto other = elector_.election().other_leader()) {
        return fmt::format("standing by, to take over if {} does not renew its lead for {}", other->address,
                           describe(other->lease));
    }
    return "standing by, and asking etcd for the lead";
}

std::string Failover::trouble() const {
    if (!write_trouble_.empty()) return write_trouble_;
    if (!elector_.trouble().empty()) return elector_.trouble();
    if (elector_.election().is_full()) return fmt::format("no daemon can take over, because {}", etcd_is_full);
    return {};
}

void Failover::tell_of_change() {
    const std::string present = status() + trouble();
    if (std::exchange(told_, present) != present) handlers_.changed();
}

void Failover::resign() {
    const std::int64_t term = elector_.term();
    const bool was_leading = std::exchange(state_, State::standing_by) == State::leading;
    // The service answers nothing from here on. Freeing a large state takes a while, so the successor goes first.
    try {
        if (term != 0) LeaderKeys{elector_.settings(), {}}.resign(term, Clock::now() + 2s);
    } catch (const std::runtime_error& error) {
        handlers_.warn(fmt::format("cannot give up the lead, so a standby waits for its lease: {}", error.what()));
    }
    if (was_leading) handlers_.stop_serving();
}

}  // namespace dlaunch
