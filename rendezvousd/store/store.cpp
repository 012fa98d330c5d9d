#include "rendezvousd/store/store.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/protocol/store_messages.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// What an entry costs beside its key and value. Without it, empty keys would be free.
std::size_t cost(const std::string& key, std::size_t value_bytes) { return key.size() + value_bytes + 160; }

/// What a wait costs for each key: two copies of it, and three nodes.
std::size_t cost_of_waiting(const std::string& key) { return (2 * key.size()) + 256; }

}  // namespace

std::string_view describe(WriteError error) {
    switch (error) {
        case WriteError::none:
            break;
        case WriteError::store_full:
            return "the store is full (the limit on bytes); delete keys that are no longer needed";
        case WriteError::too_many_keys:
            return "the store is full (the limit on keys); delete those that are no longer needed";
        case WriteError::value_too_long:
            return "the value would grow past the limit for one key";
        case WriteError::not_a_number:
            return "the key holds something other than a 64-bit decimal number";
    }
    return {};
}

const std::string* Store::get(const std::string& key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : &found->second;
}

std::size_t Store::bytes_to_copy(std::span<const std::string> keys) const {
    std::size_t bytes = 0;
    for (const std::string& key : keys) {
        const std::string* value = get(key);
        // Each has its length in the reply, and a shared one its place in the stream's backlog.
        bytes += value != nullptr && shared_.has(key) ? 256 : 8 + (value != nullptr ? value->size() : 0);
    }
    return bytes;
}

std::size_t Store::cost_now(const std::string& key) const {
    const std::string* value = get(key);
    return value == nullptr ? 0 : cost(key, value->size());
}

void Store::put(const std::string& key, std::string value) {
    const auto [entry, is_new] = values_.try_emplace(key);
    used_ = used_ - (is_new ? 0 : cost(key, entry->second.size())) + cost(key, value.size());
    entry->second.swap(value);  // Assigning a short value would keep the long one's memory.
    if (is_new && sorted_keys_) sorted_keys_->insert(entry->first);
    shared_.outdate(key);
    note_change(key, {StoreChange::Kind::replaced});
    satisfy_all(key_waiters_, key);
}

WriteError Store::set(const std::string& key, std::string value) {
    const std::size_t before = cost_now(key);
    const std::size_t after = cost(key, value.size());
    if (after > before && used_ - before + after > capacity_) return WriteError::store_full;
    if (!has_room_for_keys(before == 0 ? 1 : 0)) return WriteError::too_many_keys;
    put(key, std::move(value));
    return WriteError::none;
}

WriteError Store::multi_set(std::span<std::string> pairs) {
    std::size_t growth = 0;
    std::size_t new_keys = 0;
    for (std::size_t index = 0; index + 1 < pairs.size(); index += 2) {
        const std::size_t wanted = cost(pairs[index], pairs[index + 1].size());
        const std::size_t before = cost_now(pairs[index]);
        growth += wanted - std::min(wanted, before);
        new_keys += before == 0 ? 1 : 0;
    }
    if (growth > 0 && used_ + growth > capacity_) return WriteError::store_full;
    if (!has_room_for_keys(new_keys)) return WriteError::too_many_keys;
    for (std::size_t index = 0; index + 1 < pairs.size(); index += 2) put(pairs[index], std::move(pairs[index + 1]));
    return WriteError::none;
}

WriteError Store::append(const std::string& key, std::string_view tail) {
    const auto found = values_.find(key);
    if (found == values_.end()) return set(key, std::string{tail});
    // A value may grow to half of a reply's limit, so that it still fits one.
    if (found->second.size() + tail.size() > store_limit::message_bytes / 2) return WriteError::value_too_long;
    if (used_ + tail.size() > capacity_) return WriteError::store_full;
    used_ += tail.size();
    found->second += tail;
    shared_.outdate(key);
    note_change(key, {StoreChange::Kind::appended, found->second.size() - tail.size(), tail});
    return WriteError::none;
}

Store::Counted Store::add(const std::string& key, std::int64_t amount) {
    const std::string* text = get(key);
    const auto before = text == nullptr ? 0 : parse_integer(trim(*text));
    if (!before) return {WriteError::not_a_number};
    // The sum wraps around, as PyTorch's does.
    const auto sum =
        static_cast<std::int64_t>(static_cast<std::uint64_t>(*before) + static_cast<std::uint64_t>(amount));
    return {set(key, std::to_string(sum)), sum};
}

Store::Swapped Store::compare_set(const std::string& key, std::string_view expected, std::string desired) {
    const std::string* value = get(key);
    if (value == nullptr ? !expected.empty() : *value != expected) return {};
    const WriteError error = set(key, std::move(desired));
    return {error, error == WriteError::none};
}

bool Store::erase(const std::string& key) {
    used_ -= cost_now(key);
    if (sorted_keys_) sorted_keys_->erase(key);
    if (values_.erase(key) == 0) return false;
    shared_.outdate(key);
    note_change(key, {StoreChange::Kind::replaced});
    return true;
}

std::optional<std::vector<std::string>> Store::list(std::string_view prefix, std::size_t byte_limit) {
    std::vector<std::string> keys;
    std::size_t bytes = 0;
    const auto take = [&](std::string_view key) {
        bytes += cost(keys.emplace_back(key), 0);
        return bytes <= byte_limit;
    };
    const auto all_keys = std::views::keys(values_);
    if (prefix.empty()) return std::ranges::all_of(all_keys, take) ? std::optional{std::move(keys)} : std::nullopt;

    if (!sorted_keys_) {
        std::vector<std::string_view> sorted{all_keys.begin(), all_keys.end()};
        std::ranges::sort(sorted);  // A set is filled much faster in order.
        sorted_keys_.emplace(sorted.begin(), sorted.end());
    }
    for (auto key = sorted_keys_->lower_bound(prefix); key != sorted_keys_->end() && key->starts_with(prefix); ++key) {
        if (!take(*key)) return std::nullopt;
    }
    return keys;
}

WriteError Store::queue_push(const std::string& queue, std::string value, std::size_t first_number) {
    if (used_ + cost(queue, value.size()) > capacity_) return WriteError::store_full;
    if (!has_room_for_keys(queues_.contains(queue) ? 0 : 1)) return WriteError::too_many_keys;
    used_ += cost(queue, value.size());
    Queue& own = queues_.try_emplace(queue, Queue{first_number}).first->second;
    own.items.push_back(std::move(value));
    note_change(queue, {StoreChange::Kind::pushed, own.first_number + own.items.size() - 1, own.items.back()});

    // One item can serve only one consumer.
    if (const auto waiting = key_waiters_.find(queue); waiting != key_waiters_.end()) {
        satisfy(waiting->second.extract(waiting->second.begin()).value(), queue);
        if (waiting->second.empty()) key_waiters_.erase(waiting);
    }
    return WriteError::none;
}

std::optional<std::string> Store::queue_pop(const std::string& queue) {
    const auto found = queues_.find(queue);
    if (found == queues_.end()) return std::nullopt;
    std::list<std::string>& items = found->second.items;
    std::string value = std::move(items.front());
    const std::size_t number = found->second.first_number++;
    items.pop_front();
    if (items.empty()) queues_.erase(found);
    used_ -= cost(queue, value.size());
    note_change(queue, {StoreChange::Kind::popped, number});
    return value;
}

std::size_t Store::queue_length(const std::string& queue) const {
    const auto found = queues_.find(queue);
    return found == queues_.end() ? 0 : found->second.items.size();
}

std::size_t Store::next_item_bytes(const std::string& queue) const {
    const auto found = queues_.find(queue);
    return found == queues_.end() ? 0 : found->second.items.front().size();
}

std::vector<std::string> Store::queue_items(const std::string& queue) const {
    const auto found = queues_.find(queue);
    return found == queues_.end() ? std::vector<std::string>{}
                                  : std::vector<std::string>{found->second.items.begin(), found->second.items.end()};
}

bool Store::exists(const std::string& key) const { return values_.contains(key) || queues_.contains(key); }

void Store::await(Waiters& waiters, Ticket ticket, const std::string& key) {
    if (awaited_[ticket].insert(key).second) waiting_bytes_ += cost_of_waiting(key);
    waiters[key].insert(ticket);
}

std::size_t Store::bytes_to_wait(std::span<const std::string> keys) const {
    std::size_t bytes = 0;
    for (const std::string& key : keys) bytes += exists(key) ? 0 : cost_of_waiting(key);
    return bytes;
}

void Store::wait(Ticket ticket, std::span<const std::string> keys) {
    bool parked = false;
    for (const std::string& key : keys) {
        if (exists(key)) continue;
        await(key_waiters_, ticket, key);
        parked = true;
    }
    if (!parked) woken_.push_back(ticket);
}

WriteError Store::wait_for_count(Ticket ticket, const std::string& key, std::int64_t size) {
    const Counted arrivals = add(key, 1);
    if (arrivals.error != WriteError::none) return arrivals.error;
    await(count_waiters_, ticket, key);
    if (arrivals.value >= size) satisfy_all(count_waiters_, key);
    return WriteError::none;
}

std::string Store::awaited_by(Ticket ticket) const {
    const auto found = awaited_.find(ticket);
    return found == awaited_.end() ? "" : *found->second.rbegin();
}

std::vector<std::string> Store::cancel(Ticket ticket) {
    const auto entry = awaited_.extract(ticket);
    if (!entry) return {};
    for (const std::string& key : entry.mapped()) {
        waiting_bytes_ -= cost_of_waiting(key);
        for (Waiters* waiters : {&key_waiters_, &count_waiters_}) {
            const auto waiting = waiters->find(key);
            if (waiting == waiters->end()) continue;
            waiting->second.erase(ticket);
            if (waiting->second.empty()) waiters->erase(waiting);
        }
    }
    return {entry.mapped().begin(), entry.mapped().end()};
}

std::vector<Ticket> Store::take_woken() { return std::exchange(woken_, {}); }

void Store::satisfy_all(Waiters& waiters, const std::string& key) {
    if (const auto entry = waiters.extract(key)) {
        for (const Ticket ticket : entry.mapped()) satisfy(ticket, key);
    }
}

void Store::satisfy(Ticket ticket, const std::string& key) {
    const auto awaited = awaited_.find(ticket);
    waiting_bytes_ -= cost_of_waiting(key);
    awaited->second.erase(key);
    if (!awaited->second.empty()) return;
    awaited_.erase(awaited);
    woken_.push_back(ticket);
}

}  // namespace dlaunch
