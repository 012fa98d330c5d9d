#include "rendezvousd/store/store.hpp"

#include <utility>

#include "common/protocol/store_messages.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// What an entry costs beside its key and value. Without it, empty keys would be free.
std::size_t cost(const std::string& key, std::size_t value_bytes) { return key.size() + value_bytes + 160; }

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

std::size_t Store::cost_now(const std::string& key) const {
    const std::string* value = get(key);
    return value == nullptr ? 0 : cost(key, value->size());
}

void Store::put(const std::string& key, std::string value) {
    const auto [entry, is_new] = values_.try_emplace(key);
    used_ = used_ - (is_new ? 0 : cost(key, entry->second.size())) + cost(key, value.size());
    entry->second.swap(value);  // Assigning a short value would keep the long one's memory.
    note_change(key, false);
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
    note_change(key, false);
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
    if (values_.erase(key) == 0) return false;
    note_change(key, false);
    return true;
}

std::optional<std::vector<std::string>> Store::list(std::string_view prefix, std::size_t byte_limit) const {
    std::vector<std::string> keys;
    std::size_t bytes = 0;
    for (const auto& [key, value] : values_) {
        if (!key.starts_with(prefix)) continue;
        bytes += cost(key, 0);
        if (bytes > byte_limit) return std::nullopt;
        keys.push_back(key);
    }
    return keys;
}

WriteError Store::queue_push(const std::string& queue, std::string value) {
    if (used_ + cost(queue, value.size()) > capacity_) return WriteError::store_full;
    if (!has_room_for_keys(queues_.contains(queue) ? 0 : 1)) return WriteError::too_many_keys;
    used_ += cost(queue, value.size());
    queues_[queue].push_back(std::move(value));
    note_change(queue, true);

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
    std::string value = std::move(found->second.front());
    found->second.pop_front();
    if (found->second.empty()) queues_.erase(found);
    used_ -= cost(queue, value.size());
    note_change(queue, true);
    return value;
}

std::size_t Store::queue_length(const std::string& queue) const {
    const auto found = queues_.find(queue);
    return found == queues_.end() ? 0 : found->second.size();
}

std::vector<std::string> Store::queue_items(const std::string& queue) const {
    const auto found = queues_.find(queue);
    return found == queues_.end() ? std::vector<std::string>{}
                                  : std::vector<std::string>{found->second.begin(), found->second.end()};
}

bool Store::exists(const std::string& key) const { return values_.contains(key) || queues_.contains(key); }

void Store::wait(Ticket ticket, std::span<const std::string> keys) {
    bool parked = false;
    for (const std::string& key : keys) {
        if (exists(key)) continue;
        awaited_[ticket].insert(key);
        key_waiters_[key].insert(ticket);
        parked = true;
    }
    if (!parked) woken_.push_back(ticket);
}

WriteError Store::wait_for_count(Ticket ticket, const std::string& key, std::int64_t size) {
    const Counted arrivals = add(key, 1);
    if (arrivals.error != WriteError::none) return arrivals.error;
    awaited_[ticket].insert(key);
    count_waiters_[key].insert(ticket);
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
    awaited->second.erase(key);
    if (!awaited->second.empty()) return;
    awaited_.erase(awaited);
    woken_.push_back(ticket);
}

}  // namespace dlaunch
