#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "rendezvousd/store/journal.hpp"
#include "rendezvousd/store/reply_cache.hpp"
#include "rendezvousd/store/store.hpp"

namespace dlaunch {

/// Whether that is a kind of entry that StoreEntries takes.
[[nodiscard]] bool is_part_of_store(JournalEntry::Kind kind);

/// Keeps one user's store and reply cache as entries of the journal, so that a change saves only what it has changed.
///
/// A value is one entry, and what is appended to a long one goes into blocks, named NUMBER/KEY. Each item of a queue is
/// an entry NUMBER/QUEUE. Formats 1 and 2 have a whole queue as one entry, which stays until that queue changes.
class StoreEntries {
public:
    /// Fills the empty store and cache from `saved`, and saves every later change. Throws a Failure if an entry cannot
    /// be read.
    StoreEntries(Store& store, ReplyCache& replies, Journal& journal, std::string user, std::span<JournalEntry> saved);
    ~StoreEntries() = default;
    StoreEntries(const StoreEntries&) = delete;
    StoreEntries& operator=(const StoreEntries&) = delete;

    [[nodiscard]] Journal& journal() const { return journal_; }

private:
    /// The blocks that follow a value's own entry.
    struct Blocks {
        std::size_t start = 0;
        std::size_t count = 0;
    };
    /// A saved block or item.
    struct Part;

    void restore(std::span<JournalEntry> saved);
    [[nodiscard]] bool restore_whole(JournalEntry& entry);
    /// `before` is the part that precedes it in order, or null.
    [[nodiscard]] bool restore_part(const Part& part, const Part* before);

    void save_value(const std::string& key);
    void save_replaced(const std::string& key);
    void save_appended(const std::string& key, const StoreChange& change);
    void save_queue(const std::string& queue, const StoreChange& change);

    Store& store_;
    ReplyCache& replies_;
    Journal& journal_;
    std::string user_;
    std::unordered_map<std::string, Blocks> blocks_;
    std::unordered_set<std::string> whole_queues_;
};

}  // namespace dlaunch
