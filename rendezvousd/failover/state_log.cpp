#include "rendezvousd/failover/state_log.hpp"

#include <algorithm>

#include "common/protocol/codec.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// An entry in the log is encoded as a message is. Field order is format: add at the end only.
struct LoggedEntry {
    int kind = 0;
    std::string user;
    std::string name;
    std::optional<std::string> bytes;
};
using AnyLogged = std::variant<LoggedEntry>;

/// What a record counts for beyond its bytes, so that many small ones are packed too.
constexpr std::int64_t record_cost = 2048;
constexpr std::int64_t slack_bytes = 1 << 20;
constexpr std::int64_t least_cleaned_bytes = 64 << 10;

std::string identity_of(const JournalEntry& entry) {
    return fmt::format("{} {} {}{}", static_cast<int>(entry.kind), entry.user.size(), entry.user, entry.name);
}

std::int64_t rough_size(const std::vector<JournalEntry>& batch) {
    std::int64_t bytes = 0;
    for (const JournalEntry& entry : batch)
        bytes += std::ssize(entry.user) + std::ssize(entry.name) + (entry.bytes ? std::ssize(*entry.bytes) : 0) + 16;
    return bytes;
}

}  // namespace

struct StateLog::Stretch {
    std::vector<std::pair<JournalEntry, Place>> entries;
    std::int64_t end = 0;
    std::int64_t records = 0;
    /// The start of an entry that goes on in the next record.
    std::string unfinished;

    void add(const LogRecord& record) {
        unfinished += record.bytes;
        end += std::ssize(record.bytes);
        ++records;
        std::string_view rest = unfinished;
        while (const auto body = take_frame(rest)) {
            const auto size = static_cast<std::int64_t>(frame_header_bytes + body->size());
            const Place place{end - std::ssize(rest) - size, size};
            auto logged = codec::decode<AnyLogged>(*body);
            if (!logged) throw Damage{fmt::format("the entry at {} cannot be read", place.offset)};
            auto& [kind, user, name, bytes] = std::get<LoggedEntry>(*logged);
            entries.emplace_back(
                JournalEntry{static_cast<JournalEntry::Kind>(kind), std::move(user), std::move(name), std::move(bytes)},
                place);
        }
        unfinished.erase(0, unfinished.size() - rest.size());
    }
};

StateLog::Stretch StateLog::read_until(std::int64_t least_end, const Fetch& fetch) const {
    Stretch stretch{.end = span_.first};
    while (stretch.end < std::min(least_end, span_.end) || !stretch.unfinished.empty()) {
        const std::int64_t from = stretch.end;
        const std::int64_t to = std::min(std::clamp(least_end, from + 1, from + page_bytes), span_.end);
        for (const LogRecord& record : from < to ? fetch({from, to}) : std::vector<LogRecord>{}) {
            if (record.offset == stretch.end) stretch.add(record);
        }
        if (stretch.end == from || stretch.end > span_.end)
            throw Damage{fmt::format("the record at {} is missing or does not fit", from)};
    }
    return stretch;
}

void StateLog::note(const JournalEntry& entry, Place place) {
    std::string identity = identity_of(entry);
    if (const auto old = places_.extract(identity)) current_bytes_ -= old.mapped().size;
    if (!entry.bytes) return;
    places_.emplace(std::move(identity), place);
    current_bytes_ += place.size;
}

bool StateLog::is_current(const JournalEntry& entry, Place place) const {
    const auto found = places_.find(identity_of(entry));
    return found != places_.end() && found->second.offset == place.offset;
}

std::vector<JournalEntry> StateLog::load(LogSpan span, const Fetch& fetch) {
    *this = {};
    span_ = span;
    Stretch all = read_until(span.end, fetch);
    records_ = all.records;
    for (const auto& [entry, place] : all.entries) note(entry, place);
    std::vector<JournalEntry> current;
    current.reserve(places_.size());
    for (auto& [entry, place] : all.entries) {
        if (is_current(entry, place)) current.push_back(std::move(entry));
    }
    return current;
}

void StateLog::write(const JournalEntry& entry, std::vector<LogRecord>& records) {
    const std::string frame =
        codec::encode(AnyLogged{LoggedEntry{static_cast<int>(entry.kind), entry.user, entry.name, entry.bytes}});
    note(entry, {span_.end, std::ssize(frame)});
    // Only an entry that is longer than a record is cut, so the log can be dropped in small steps.
    for (std::string_view rest = frame; !rest.empty();) {
        if (records.empty() || records.back().bytes.size() + rest.size() > most_record_bytes)
            records.push_back({span_.end});
        const std::string_view piece = rest.substr(0, most_record_bytes);
        records.back().bytes += piece;
        rest.remove_prefix(piece.size());
        span_.end += std::ssize(piece);
    }
}

LogChange StateLog::append(const std::vector<JournalEntry>& batch, const Fetch& fetch) {
    const bool is_bloated = span_.end - span_.first + record_cost * records_ > 2 * current_bytes_ + slack_bytes;
    // Faster than the log grows.
    const std::int64_t cleaned = is_bloated ? std::max(least_cleaned_bytes, 3 * rough_size(batch)) : 0;
    const Stretch oldest = read_until(span_.first + cleaned, fetch);

    std::vector<LogRecord> records;
    for (const JournalEntry& entry : batch) {
        if (entry.bytes || places_.contains(identity_of(entry))) write(entry, records);
    }
    // An erasure need not be carried, since what it erased is older still.
    for (const auto& [entry, place] : oldest.entries) {
        if (is_current(entry, place)) write(entry, records);
    }
    span_.first = oldest.end;
    records_ += std::ssize(records) - oldest.records;
    return {std::move(records), span_};
}

}  // namespace dlaunch
