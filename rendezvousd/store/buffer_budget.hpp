#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>

#include "rendezvousd/store/shared_values.hpp"

namespace dlaunch {

/// Limits the memory that one store's clients hold in transit: requests that have not wholly arrived, replies that
/// they have not read, and changes that wait for the disk.
///
/// A client asks before it takes on a large request or reply. It is let in while others hold less than the limit, so
/// the largest request always works alone, and else waits for its turn.
class BufferBudget {
public:
    /// Names a client.
    using Holder = void*;
    enum class Answer { granted, wait, refused };

    /// A client may hold this much uncounted; the limit on connections bounds that.
    static constexpr std::size_t uncounted_bytes = 4U << 10U;
    /// A request or a reply up to this size is counted, but need not be asked for.
    static constexpr std::size_t small_bytes = 64U << 10U;

    explicit BufferBudget(const SharedValues& shared) : shared_{shared} {}

    void set_limit(std::size_t bytes) { limit_ = bytes; }
    [[nodiscard]] std::size_t limit() const { return limit_; }

    /// Records all that a client holds now.
    void hold(Holder holder, std::size_t bytes);
    void forget(Holder holder);
    void add_unsaved(std::size_t bytes) { unsaved_ += bytes; }
    void remove_unsaved(std::size_t bytes) { unsaved_ -= bytes; }

    [[nodiscard]] std::size_t used() const { return held_ + unsaved_ + shared_.bytes(); }
    /// What waiting clients hold is left out, since they could otherwise wait for each other.
    [[nodiscard]] bool has_room() const { return used() - held_by_waiting_ < limit_; }
    /// Whether even small requests must ask.
    [[nodiscard]] bool disk_is_behind() const { return unsaved_ >= limit_; }
    /// Whether small requests and replies have added up to far more than the limit, so that nobody may keep any.
    [[nodiscard]] bool is_overrun() const;

    /// A client that is to wait asks again when `next_to_resume` has named it.
    [[nodiscard]] Answer ask(Holder holder);
    [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
    /// Takes the client that has waited longest, if it can now be answered; otherwise null.
    [[nodiscard]] Holder next_to_resume();
    /// Nobody has made room in time. Those who ask are refused until somebody does.
    void give_up() { state_ = State::refusing; }

private:
    enum class State { queueing, refusing };
    struct Holding {
        std::size_t bytes = 0;
        std::optional<std::list<Holder>::iterator> place;
    };

    void stop_waiting(Holder holder);

    const SharedValues& shared_;
    std::size_t limit_ = SIZE_MAX;
    State state_ = State::queueing;
    /// Only the clients that wait, or hold more than is uncounted.
    std::unordered_map<Holder, Holding> holdings_;
    std::list<Holder> waiting_;
    std::size_t held_ = 0;
    std::size_t held_by_waiting_ = 0;
    std::size_t unsaved_ = 0;
};

}  // namespace dlaunch
