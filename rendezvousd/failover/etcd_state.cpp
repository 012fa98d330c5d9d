#include "rendezvousd/failover/etcd_state.hpp"

#include <algorithm>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// The first word of the head. A release refuses a format above its own.
constexpr int etcd_format = 1;
/// etcd's default limit is 1.5 MiB.
constexpr std::size_t most_request_bytes = 2 * StateLog::most_record_bytes;
constexpr std::int64_t most_records_in_page = 2000;
constexpr std::size_t commit_overhead_bytes = 512;

/// etcd checks its own files, but not what other clients do to a value.
std::string checksum_text(std::int64_t offset, std::string_view bytes) {
    return fmt::format("{:08x}", stable_hash(std::to_string(offset)) ^ stable_hash(bytes));
}

std::string encode_head(LogSpan span) {
    return fmt::format("{} {} {} {}", etcd_format, span.first, span.end,
                       checksum_text(span.first, std::to_string(span.end)));
}

}  // namespace

void refuse_etcd_state(std::string_view prefix, std::string_view why) {
    throw Failure{exit_code::cannot_run,
                  fmt::format("{} cannot use the state under {} in etcd: {}. It has not been changed. To start without "
                              "it, choose another etcd_prefix",
                              this_host(), quote(prefix), why)};
}

EtcdState::EtcdState(const EtcdSettings& settings, std::int64_t term)
    : prefix_{settings.prefix},
      term_{term},
      keys_{settings, {}},
      usual_timeout_{settings.access().member_timeout},
      timeout_{usual_timeout_} {}

void EtcdState::be_more_patient() {
    timeout_ = std::min<Duration>(2 * timeout_, 8 * usual_timeout_);
    keys_.client().set_member_timeout(timeout_);
}

std::string EtcdState::record_key(std::int64_t offset) const { return fmt::format("{}log/{:019}", prefix_, offset); }

void EtcdState::require_term() {
    if (keys_.look(never).term != term_) throw Deposed{};
}

void EtcdState::reject_damage(std::string_view what) {
    require_term();
    refuse_etcd_state(prefix_, fmt::format("it is damaged ({})", what));
}

std::optional<EtcdEntry> EtcdState::read_head() {
    EtcdReply reply = keys_.client().range({prefix_ + "head"}, never);
    return reply.entries.empty() ? std::nullopt : std::optional{std::move(reply.entries.front())};
}

LogSpan EtcdState::decode_head(const EtcdEntry& head) const {
    std::vector<std::string> fields = words(head.value);
    fields.resize(3);
    if (const auto format = parse_integer(fields[0]).value_or(0); format > etcd_format) {
        refuse_etcd_state(prefix_, fmt::format("a later rendezvousd wrote it, in format {}, and this one knows only "
                                               "{}; upgrade again",
                                               format, etcd_format));
    }
    const LogSpan span{parse_integer(fields[1]).value_or(0), parse_integer(fields[2]).value_or(0)};
    if (head.value != encode_head(span)) throw StateLog::Damage{"its head has changed"};
    return span;
}

std::vector<LogRecord> EtcdState::fetch(LogSpan span) {
    const std::size_t key_start = record_key(0).rfind('/') + 1;
    const std::size_t checksum_bytes = checksum_text(0, "").size();
    const EtcdReply reply =
        keys_.client().range({record_key(span.first), record_key(span.end), most_records_in_page}, never);
    std::vector<LogRecord> records;
    for (const EtcdEntry& entry : reply.entries) {
        LogRecord record{parse_integer(entry.key.substr(std::min(key_start, entry.key.size()))).value_or(-1),
                         entry.value.substr(std::min(checksum_bytes, entry.value.size()))};
        if (!entry.value.starts_with(checksum_text(record.offset, record.bytes)))
            throw StateLog::Damage{fmt::format("the record {} has changed", quote(entry.key))};
        records.push_back(std::move(record));
    }
    return records;
}

bool EtcdState::extend(LogCopy& copy) {
    const std::optional<EtcdEntry> head = read_head();
    const LogSpan span = head ? decode_head(*head) : LogSpan{};
    const std::int64_t origin = head ? head->create_revision : 0;
    if (copy.origin != origin || copy.end > span.end || copy.end < span.first) copy = {origin, span.first};
    copy.records.erase(copy.records.begin(), copy.records.lower_bound(span.first));
    const std::int64_t from = copy.end;
    if (from == span.end) return false;
    for (LogRecord& record : fetch({from, std::min(span.end, from + StateLog::page_bytes)})) {
        if (record.offset != copy.end) break;  // The leader has just dropped that part.
        copy.end += std::ssize(record.bytes);
        copy.records.emplace(record.offset, std::make_shared<const std::string>(std::move(record.bytes)));
    }
    return copy.end > from && copy.end < span.end;
}

std::vector<JournalEntry> EtcdState::load(const LogCopy& copy) try {
    const std::optional<EtcdEntry> head = read_head();
    if (!head) {
        if (!keys_.client().range({record_key(0), record_key(INT64_MAX), 1}, never).entries.empty())
            throw StateLog::Damage{"its head is missing"};
        commit({});
        return {};
    }
    head_revision_ = head->mod_revision;
    committed_ = decode_head(*head);
    const bool copy_fits = copy.origin == head->create_revision && copy.end <= committed_.end;
    std::vector<JournalEntry> entries = log_.load(committed_, [&](LogSpan span) {
        const auto copied = copy.records.find(span.first);
        if (!copy_fits || copied == copy.records.end()) return fetch(span);
        return std::vector<LogRecord>{{span.first, *copied->second}};
    });
    keys_.client().set_member_timeout(timeout_ = usual_timeout_);
    return entries;
} catch (const StateLog::Damage& damage) {
    reject_damage(damage.what());
}

std::size_t EtcdState::save(const std::vector<JournalEntry>& batch) try {
    if (!pending_) pending_ = log_.append(batch, [this](LogSpan span) { return fetch(span); });
    const auto written = static_cast<std::size_t>(pending_->span.end - committed_.end);
    if (pending_->span != committed_) commit(*pending_);
    pending_.reset();
    keys_.client().set_member_timeout(timeout_ = usual_timeout_);
    return written + commit_overhead_bytes;
} catch (const StateLog::Damage& damage) {
    reject_damage(damage.what());
}

std::optional<std::int64_t> EtcdState::write(std::vector<EtcdOperation> operations) {
    // The second condition stops a copy of this request that a member has held back.
    const EtcdCondition same_head{prefix_ + "head", EtcdCondition::Of::last_change, head_revision_};
    const EtcdReply reply = keys_.client().transact({{keys_.still_in(term_), same_head}, std::move(operations)}, never);
    return reply.succeeded ? std::optional{reply.revision} : std::nullopt;
}

void EtcdState::commit(const LogChange& change) {
    // Records past the head count for nothing, so all but the last few can go ahead in requests of their own.
    std::vector<EtcdOperation> operations;
    std::size_t bytes = 0;
    for (const LogRecord& record : change.records) {
        if (bytes + record.bytes.size() > most_request_bytes) {
            if (!write(std::exchange(operations, {}))) break;  // Then the last write fails too, and finds out why.
            bytes = 0;
        }
        const std::int64_t end = record.offset + std::ssize(record.bytes);
        // An earlier leader may have left records here that it never committed.
        operations.emplace_back(EtcdDelete{record_key(record.offset + 1), record_key(end)});
        operations.emplace_back(
            EtcdPut{record_key(record.offset), checksum_text(record.offset, record.bytes) + record.bytes});
        bytes += record.bytes.size();
    }
    operations.emplace_back(EtcdDelete{record_key(change.span.end), record_key(INT64_MAX)});
    if (change.span.first != committed_.first)
        operations.emplace_back(EtcdDelete{record_key(committed_.first), record_key(change.span.first)});
    operations.emplace_back(EtcdPut{prefix_ + "head", encode_head(change.span)});

    std::optional<std::int64_t> revision = write(std::move(operations));
    if (!revision) {
        // An earlier try may have been applied, although its answer was lost.
        const std::optional<EtcdEntry> head = read_head();
        require_term();
        if (!head || head->value != encode_head(change.span))
            throw StateLog::Damage{"another client has changed its head"};
        revision = head->mod_revision;
    }
    head_revision_ = *revision;
    committed_ = change.span;
}

}  // namespace dlaunch
