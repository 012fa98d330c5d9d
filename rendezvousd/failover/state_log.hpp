#pragma once

#include <unordered_map>

#include "rendezvousd/store/journal.hpp"

namespace dlaunch {

/// A piece of the log, which is one value in etcd.
struct LogRecord {
    /// Where it begins in the log.
    std::int64_t offset = 0;
    std::string bytes;
};

/// The part of the log that counts. A change is committed by moving this, in one write.
struct LogSpan {
    std::int64_t first = 0;
    std::int64_t end = 0;
    bool operator==(const LogSpan&) const = default;
};

struct LogChange {
    /// They begin at the old span's end.
    std::vector<LogRecord> records;
    LogSpan span;
};

/// Lays a journal's batches out as a log of bytes, since etcd takes few operations and bytes in a request, and gives
/// out many small keys slowly. Once more than half of the log is outdated, each batch also carries what is still
/// current from its oldest part, which is then dropped.
class StateLog {
public:
    static constexpr std::size_t most_record_bytes = 512U << 10U;
    /// The longest span that is fetched at once.
    static constexpr std::int64_t page_bytes = 2 << 20;

    /// Gives the records that begin within a span, in order, or the first of them. It may throw.
    using Fetch = std::function<std::vector<LogRecord>(LogSpan)>;
    /// The records are not those that were written.
    struct Damage : std::runtime_error {
        using std::runtime_error::runtime_error;
    };

    /// Returns the current entries. If it throws, it may be called again.
    [[nodiscard]] std::vector<JournalEntry> load(LogSpan span, const Fetch& fetch);
    /// The change must be committed before the next call. If it throws, nothing has changed.
    [[nodiscard]] LogChange append(const std::vector<JournalEntry>& batch, const Fetch& fetch);

    [[nodiscard]] LogSpan span() const { return span_; }

private:
    struct Place {
        std::int64_t offset = 0;
        std::int64_t size = 0;
    };
    struct Stretch;

    /// Reads from the log's start, until it is past `least_end` and between two records that share no entry.
    [[nodiscard]] Stretch read_until(std::int64_t least_end, const Fetch& fetch) const;
    void note(const JournalEntry& entry, Place place);
    [[nodiscard]] bool is_current(const JournalEntry& entry, Place place) const;
    void write(const JournalEntry& entry, std::vector<LogRecord>& records);

    LogSpan span_;
    std::int64_t records_ = 0;
    /// Where each entry that exists was last written.
    std::unordered_map<std::string, Place> places_;
    std::int64_t current_bytes_ = 0;
};

}  // namespace dlaunch
