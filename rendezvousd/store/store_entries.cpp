#include "rendezvousd/store/store_entries.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/text.hpp"

namespace dlaunch {
namespace {

using StoreEntryKind = JournalEntry::Kind;

/// The size of each block but the last, which is part of the format. It grows with the key, which each block repeats.
std::size_t block_bytes(const std::string& key) { return 4096 + (4 * key.size()); }

std::string part_name(std::size_t number, const std::string& key) { return fmt::format("{}/{}", number, key); }

}  // namespace

bool is_part_of_store(JournalEntry::Kind kind) {
    using enum JournalEntry::Kind;
    return kind == value || kind == appended_block || kind == queue_item || kind == whole_queue || kind == cached_reply;
}

struct StoreEntries::Part {
    StoreEntryKind kind = StoreEntryKind::queue_item;
    std::string_view key;
    std::size_t number = 0;
    JournalEntry* entry = nullptr;
};

StoreEntries::StoreEntries(Store& store, ReplyCache& replies, Journal& journal, std::string user,
                           std::span<JournalEntry> saved)
    : store_{store}, replies_{replies}, journal_{journal}, user_{std::move(user)} {
    restore(saved);
    store_.observe([this](const std::string& key, const StoreChange& change) {
        if (change.kind == StoreChange::Kind::replaced) {
            save_replaced(key);
        } else if (change.kind == StoreChange::Kind::appended) {
            save_appended(key, change);
        } else {
            save_queue(key, change);
        }
    });
    replies_.observe([this](const std::string& token) {
        journal_.mark({StoreEntryKind::cached_reply, user_, token},
                      [this, token] { return replies_.saved_form(token); });
    });
}

void StoreEntries::restore(std::span<JournalEntry> saved) {
    store_.reserve(static_cast<std::size_t>(std::ranges::count(saved, StoreEntryKind::value, &JournalEntry::kind)));
    std::vector<Part> parts;
    for (JournalEntry& entry : saved) {
        if (entry.kind != StoreEntryKind::queue_item && entry.kind != StoreEntryKind::appended_block) {
            JournalEntry whole = std::exchange(entry, {});  // Freed once it is taken in, since a store can be large.
            if (!restore_whole(whole)) reject_entry(whole);
            continue;
        }
        const std::string_view name = entry.name;
        const std::size_t slash = name.find('/');
        const std::int64_t number = parse_integer(name.substr(0, slash)).value_or(-1);
        if (slash == std::string_view::npos || number < 0) reject_entry(entry);
        parts.push_back({entry.kind, name.substr(slash + 1), static_cast<std::size_t>(number), &entry});
    }

    std::ranges::sort(parts, {}, [](const Part& part) { return std::tuple{part.kind, part.key, part.number}; });
    const Part* before = nullptr;
    for (const Part& part : parts) {
        if (!restore_part(part, std::exchange(before, &part))) reject_entry(*part.entry);
    }
}

bool StoreEntries::restore_whole(JournalEntry& entry) {
    std::string bytes = std::move(entry.bytes).value_or("");
    if (entry.kind == StoreEntryKind::value) return store_.set(entry.name, std::move(bytes)) == WriteError::none;
    if (entry.kind == StoreEntryKind::cached_reply) return replies_.restore(entry.name, bytes);
    auto queue = decode_queue_record(bytes);
    whole_queues_.insert(entry.name);
    return queue && std::ranges::all_of(queue->items, [&](std::string& item) {
               return store_.queue_push(entry.name, std::move(item)) == WriteError::none;
           });
}

bool StoreEntries::restore_part(const Part& part, const Part* before) {
    const std::string key{part.key};
    std::string bytes = std::move(part.entry->bytes).value_or("");
    if (part.kind == StoreEntryKind::queue_item) {
        const bool follows = before != nullptr && before->key == part.key && before->number + 1 == part.number;
        return (follows || store_.queue_length(key) == 0) &&
               store_.queue_push(key, std::move(bytes), part.number) == WriteError::none;
    }
    const std::string* value = store_.get(key);
    if (value == nullptr) return false;
    Blocks& blocks = blocks_.try_emplace(key, Blocks{value->size()}).first->second;
    ++blocks.count;
    return value->size() == blocks.start + (part.number * block_bytes(key)) &&
           store_.append(key, bytes) == WriteError::none;
}

void StoreEntries::save_value(const std::string& key) {
    journal_.mark({StoreEntryKind::value, user_, key}, [this, key]() -> std::optional<std::string> {
        const std::string* value = store_.get(key);
        if (value == nullptr) return std::nullopt;
        const auto blocks = blocks_.find(key);
        return value->substr(0, blocks == blocks_.end() ? std::string::npos : blocks->second.start);
    });
}

void StoreEntries::save_replaced(const std::string& key) {
    if (const auto old = blocks_.extract(key)) {
        for (std::size_t number = 0; number < old.mapped().count; ++number)
            journal_.put({StoreEntryKind::appended_block, user_, part_name(number, key)});
    }
    save_value(key);
}

void StoreEntries::save_appended(const std::string& key, const StoreChange& change) {
    if (change.bytes.empty()) return;
    const std::size_t size = block_bytes(key);
    const std::size_t end = change.position + change.bytes.size();
    if (end <= size) {
        save_value(key);
        return;
    }
    Blocks& blocks = blocks_.try_emplace(key, Blocks{change.position}).first->second;
    blocks.count = (end - blocks.start + size - 1) / size;
    for (std::size_t number = (change.position - blocks.start) / size; number < blocks.count; ++number) {
        // The value is still there when this is read, since replacing it erases the block.
        journal_.mark(
            {StoreEntryKind::appended_block, user_, part_name(number, key)},
            [this, key, size, from = blocks.start + (number * size)] { return store_.get(key)->substr(from, size); });
    }
}

void StoreEntries::save_queue(const std::string& queue, const StoreChange& change) {
    const bool pushed = change.kind == StoreChange::Kind::pushed;
    if (whole_queues_.erase(queue) == 0) {
        journal_.put({StoreEntryKind::queue_item, user_, part_name(change.position, queue),
                      pushed ? std::optional<std::string>{change.bytes} : std::nullopt});
        return;
    }
    journal_.put({StoreEntryKind::whole_queue, user_, queue});
    std::size_t number = pushed ? 0 : 1;
    for (std::string& item : store_.queue_items(queue))
        journal_.put({StoreEntryKind::queue_item, user_, part_name(number++, queue), std::move(item)});
}

}  // namespace dlaunch
