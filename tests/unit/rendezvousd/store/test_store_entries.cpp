#include <map>
#include <tuple>

#include "common/failure.hpp"
#include "rendezvousd/store/store_entries.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/dice.hpp"

using namespace dlaunch;

namespace {

using SavedRows = std::map<std::tuple<JournalEntry::Kind, std::string>, std::string>;

/// A store that saves to a map, which stands in for the disk.
class SavedStore {
public:
    explicit SavedStore(SavedRows saved = {}) : rows{std::move(saved)} {
        std::vector<JournalEntry> entries;
        entries.reserve(rows.size());
        for (const auto& [place, bytes] : rows) entries.push_back({std::get<0>(place), "", std::get<1>(place), bytes});
        entries_.emplace(store, replies_, journal_, "", entries);
    }

    /// Writes the batch of the changes so far.
    void save() {
        bool saved = false;
        journal_.when_saved([&] { saved = true; });
        if (saved) return;
        loop_.run();
        journal_.committed();
    }

    Store store;
    SavedRows rows;
    std::size_t written_bytes = 0;

private:
    void write(const std::vector<JournalEntry>& batch) {
        for (const JournalEntry& entry : batch) {
            written_bytes += entry.name.size() + entry.bytes.value_or("").size();
            rows.erase({entry.kind, entry.name});
            if (entry.bytes) rows[{entry.kind, entry.name}] = *entry.bytes;
        }
        loop_.stop();
    }

    EventLoop loop_;
    Journal journal_{loop_, [this](const std::vector<JournalEntry>& batch) { write(batch); }};
    ReplyCache replies_;
    std::optional<StoreEntries> entries_;
};

/// Of ten choices, 0 erases, 1 sets, 2 and 3 push, 4 and 5 pop, and the others append.
void make_change(Store& store, const std::string& key, const std::string& bytes, int choice) {
    if (choice == 0) {
        store.erase(key);
    } else if (choice == 1) {
        REQUIRE(store.set(key, bytes) == WriteError::none);
    } else if (choice < 4) {
        REQUIRE(store.queue_push(key, bytes) == WriteError::none);
    } else if (choice < 6) {
        store.queue_pop(key);
    } else {
        REQUIRE(store.append(key, bytes) == WriteError::none);
    }
}

std::optional<std::string> value_of(const Store& store, const std::string& key) {
    const std::string* value = store.get(key);
    return value != nullptr ? std::optional{*value} : std::nullopt;
}

}  // namespace

TEST_CASE("what a push, a pop or an append saves does not grow with the queue or the value") {
    const std::string item(1000, 'x');
    SavedStore saved;
    const auto bytes_for_100 = [&] {
        saved.written_bytes = 0;
        for (int turn = 0; turn < 100; ++turn) {
            for (const int choice : {2, 2, 4, 6}) {
                make_change(saved.store, "k", item, choice);
                saved.save();
            }
        }
        return saved.written_bytes;
    };
    for (int round = 0; round < 3; ++round) CHECK(bytes_for_100() < 100 * 8 * item.size());
}

TEST_CASE("a store comes back from its entries after any changes, and leaves none behind") {
    const std::vector<std::string> keys{"", "1/k", "k"};
    Dice dice{1};
    Store expected;
    // It starts with a queue of format 2.
    auto saved = std::make_unique<SavedStore>(
        SavedRows{{{JournalEntry::Kind::whole_queue, "k"}, encode_record(QueueRecord{{"old", "older"}})}});
    for (const char* item : {"old", "older"}) REQUIRE(expected.queue_push("k", item) == WriteError::none);

    for (int step = 0; step < 1500; ++step) {
        const std::string& key = keys.at(static_cast<std::size_t>(dice.below(3)));
        const std::string bytes(static_cast<std::size_t>(dice.below(3) * dice.below(3000)), static_cast<char>(step));
        const int choice = dice.below(10);
        for (Store* store : {&expected, &saved->store}) make_change(*store, key, bytes, choice);
        if (dice.below(3) == 0) saved->save();
        if (dice.below(10) != 0) continue;
        saved->save();
        saved = std::make_unique<SavedStore>(saved->rows);
        for (const std::string& name : keys) {
            REQUIRE(value_of(saved->store, name) == value_of(expected, name));
            REQUIRE(saved->store.queue_items(name) == expected.queue_items(name));
        }
    }
    for (const std::string& key : keys) {
        saved->store.erase(key);
        while (saved->store.queue_length(key) > 0) saved->store.queue_pop(key);
    }
    saved->save();
    CHECK(saved->rows.empty());
}

TEST_CASE("entries with a gap in a queue or a value are refused") {
    SavedStore saved;
    for (int item = 0; item < 3; ++item) {
        for (const int choice : {2, 6}) make_change(saved.store, "k", std::string(5000, 'x'), choice);
    }
    saved.save();
    using enum JournalEntry::Kind;
    for (const auto& lost :
         std::vector<SavedRows::key_type>{{queue_item, "1/k"}, {appended_block, "1/k"}, {value, "k"}}) {
        SavedRows rows = saved.rows;
        REQUIRE(rows.erase(lost) == 1);
        CHECK_THROWS_AS(SavedStore{rows}, Failure);
    }
}

TEST_CASE("a listing by prefix follows the changes since the last one") {
    Store store;
    for (const char* key : {"a/2", "b", "a/1", "a"}) REQUIRE(store.set(key, "") == WriteError::none);
    CHECK(store.list("a/", SIZE_MAX) == std::vector<std::string>{"a/1", "a/2"});
    store.erase("a/1");
    REQUIRE(store.append("a/3", "") == WriteError::none);
    CHECK(store.list("a/", SIZE_MAX) == std::vector<std::string>{"a/2", "a/3"});
}
