#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "rendezvousd/store/shared_values.hpp"

namespace dlaunch {

/// Names one parked request. Tickets must grow, so that the lowest is the oldest.
using Ticket = std::uint64_t;

/// Why a write was refused. Such a write changes nothing.
enum class WriteError { none, store_full, too_many_keys, value_too_long, not_a_number };
[[nodiscard]] std::string_view describe(WriteError error);

inline constexpr std::string_view reply_too_long = "the reply would pass the limit for one message; ask for fewer keys";

/// What a write has done to one key or queue.
struct StoreChange {
    enum class Kind { replaced, appended, pushed, popped };
    Kind kind = Kind::replaced;
    /// Where the appended bytes begin, or the number of the queue's item.
    std::size_t position = 0;
    /// Those that were appended or pushed.
    std::string_view bytes;
};

/// The key-value engine behind both protocols, with PyTorch's semantics. It has no clock and no sockets:
/// after a write, `take_woken` says which parked requests may now be answered.
class Store {
public:
    static constexpr std::size_t default_capacity = std::size_t{1} << 30U;

    explicit Store(std::size_t capacity_bytes = default_capacity) : capacity_{capacity_bytes} {}
    ~Store() = default;
    Store(const Store&) = delete;
    Store& operator=(const Store&) = delete;

    /// Limits later writes. What the store already holds stays, even if that is more.
    void set_limits(std::size_t capacity_bytes, std::size_t most_keys) {
        capacity_ = capacity_bytes;
        most_keys_ = most_keys;
    }
    [[nodiscard]] std::size_t used_bytes() const { return used_; }
    /// Sets the function that hears of each change once it is made, with the name of the key or the queue.
    void observe(std::function<void(const std::string&, const StoreChange&)> changed) { changed_ = std::move(changed); }
    /// Prepares for that many keys.
    void reserve(std::size_t keys) { values_.reserve(keys); }

    struct Counted {
        WriteError error = WriteError::none;
        std::int64_t value = 0;
    };
    struct Swapped {
        WriteError error = WriteError::none;
        bool stored = false;
    };

    [[nodiscard]] const std::string* get(const std::string& key) const;
    [[nodiscard]] SharedValues& shared_values() { return shared_; }
    /// The size of those values that a reply could not share with an earlier one.
    [[nodiscard]] std::size_t bytes_to_copy(std::span<const std::string> keys) const;
    [[nodiscard]] WriteError set(const std::string& key, std::string value);
    /// Sets several keys, or none if one is refused. Takes key, value, key, value...
    [[nodiscard]] WriteError multi_set(std::span<std::string> pairs);
    [[nodiscard]] WriteError append(const std::string& key, std::string_view tail);
    /// Adds to a counter, which is decimal text. A missing one is 0.
    [[nodiscard]] Counted add(const std::string& key, std::int64_t amount);
    /// Sets a key if it has the expected value. A missing key matches an empty `expected`.
    [[nodiscard]] Swapped compare_set(const std::string& key, std::string_view expected, std::string desired);
    bool erase(const std::string& key);
    /// The number of keys. Queues are not counted or listed.
    [[nodiscard]] std::size_t count() const { return values_.size(); }
    /// The names of keys; empty if they would take more than `byte_limit`.
    [[nodiscard]] std::optional<std::vector<std::string>> list(std::string_view prefix, std::size_t byte_limit);

    /// Appends to a queue. Queues are named apart from keys, but one that is not empty satisfies `exists` and `wait`.
    /// Its items are numbered, from `first_number` if it was empty.
    [[nodiscard]] WriteError queue_push(const std::string& queue, std::string value, std::size_t first_number = 0);
    std::optional<std::string> queue_pop(const std::string& queue);
    [[nodiscard]] std::size_t queue_length(const std::string& queue) const;
    /// The size of the item that `queue_pop` would give.
    [[nodiscard]] std::size_t next_item_bytes(const std::string& queue) const;
    [[nodiscard]] std::vector<std::string> queue_items(const std::string& queue) const;

    [[nodiscard]] bool exists(const std::string& key) const;

    /// Wakes the ticket once every key has existed, which may be at once.
    void wait(Ticket ticket, std::span<const std::string> keys);
    /// PyTorch's barrier: counts the arrival under `key`, and wakes the ticket once the count reaches `size`.
    [[nodiscard]] WriteError wait_for_count(Ticket ticket, const std::string& key, std::int64_t size);
    /// The memory that a wait for these keys would take, and that all waits do take.
    [[nodiscard]] std::size_t bytes_to_wait(std::span<const std::string> keys) const;
    [[nodiscard]] std::size_t waiting_bytes() const { return waiting_bytes_; }
    /// One of the keys that the ticket waits for.
    [[nodiscard]] std::string awaited_by(Ticket ticket) const;
    /// Ends a wait, and returns the keys that the ticket still waited for.
    std::vector<std::string> cancel(Ticket ticket);
    [[nodiscard]] std::vector<Ticket> take_woken();

private:
    using Waiters = std::unordered_map<std::string, std::set<Ticket>>;
    struct Queue {
        std::size_t first_number = 0;
        std::list<std::string> items;
    };

    [[nodiscard]] std::size_t cost_now(const std::string& key) const;
    [[nodiscard]] bool has_room_for_keys(std::size_t more) const {
        return more == 0 || values_.size() + queues_.size() + more <= most_keys_;
    }
    void note_change(const std::string& key, const StoreChange& change) const {
        if (changed_) changed_(key, change);
    }
    void await(Waiters& waiters, Ticket ticket, const std::string& key);
    void put(const std::string& key, std::string value);
    void satisfy_all(Waiters& waiters, const std::string& key);
    void satisfy(Ticket ticket, const std::string& key);

    std::size_t capacity_;
    std::size_t most_keys_ = SIZE_MAX;
    std::function<void(const std::string&, const StoreChange&)> changed_;
    std::size_t used_ = 0;
    std::unordered_map<std::string, std::string> values_;
    /// The keys in order. The first listing by prefix makes it, so a store that has none does not pay for it.
    std::optional<std::set<std::string_view>> sorted_keys_;
    SharedValues shared_;
    std::unordered_map<std::string, Queue> queues_;
    std::size_t waiting_bytes_ = 0;
    Waiters key_waiters_;
    Waiters count_waiters_;
    std::unordered_map<Ticket, std::set<std::string>> awaited_;
    std::vector<Ticket> woken_;
};

}  // namespace dlaunch
