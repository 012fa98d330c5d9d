#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/os/event_loop.hpp"

namespace dlaunch {

/// One row of the saved state, or a change to it.
struct JournalEntry {
    /// The numbers are on disk.
    enum class Kind : int {
        value = 0,
        whole_queue = 1,
        cached_reply = 2,
        job_of_format_1 = 3,
        last_job = 4,
        job = 5,
        member = 6,
        former_member = 7,
        queue_item = 8,
        appended_block = 9
    };
    Kind kind = Kind::value;
    std::string user;
    std::string name;
    /// Empty to erase it.
    std::optional<std::string> bytes;
};

/// Throws the Failure for a saved entry that cannot be read.
[[noreturn]] void reject_entry(const JournalEntry& entry);

/// Gathers changes into batches for a disk, one under way at a time, and holds back whatever would tell a client of
/// a change until that is safe there.
class Journal {
public:
    /// `commit` is to save a whole batch or nothing of it, and to try until `committed` can be called.
    Journal(EventLoop& loop, std::function<void(std::vector<JournalEntry>)> commit)
        : commit_{std::move(commit)}, next_batch_{loop} {}

    /// Puts an entry into the next batch, in place of any of the same name. Entries that are put before the loop's next
    /// turn go into the same batch.
    void put(JournalEntry entry);
    /// Like `put`, but `read` gives the entry's bytes when its batch leaves, so that many changes cost one encoding.
    void mark(JournalEntry entry, std::function<std::optional<std::string>()> read);
    /// Calls back, in order, once everything marked so far is saved. That may be at once.
    void when_saved(Callback callback);

    void committed();
    void failed(std::string why) { trouble_ = std::move(why); }

    /// Why the batch under way cannot be saved, or nothing.
    [[nodiscard]] const std::string& trouble() const { return trouble_; }
    [[nodiscard]] std::int64_t commits() const { return commits_; }

private:
    void send_batch();

    std::function<void(std::vector<JournalEntry>)> commit_;
    std::map<std::tuple<JournalEntry::Kind, std::string, std::string>, std::function<std::optional<std::string>()>>
        marked_;
    bool under_way_ = false;
    std::vector<Callback> after_this_;
    std::vector<Callback> after_next_;
    std::string trouble_;
    std::int64_t commits_ = 0;
    Timer next_batch_;
};

}  // namespace dlaunch
