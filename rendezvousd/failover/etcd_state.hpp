#pragma once

#include "rendezvousd/failover/leader_keys.hpp"
#include "rendezvousd/failover/state_log.hpp"

namespace dlaunch {

/// Committed records, which never change.
struct LogCopy {
    /// The revision at which the head was made. A state that is deleted and begun anew has another.
    std::int64_t origin = 0;
    std::int64_t end = 0;
    std::map<std::int64_t, std::shared_ptr<const std::string>> records;
};

/// A StateLog in etcd, for the leader of one term. Every write holds only while that term does.
///
/// Every call blocks. It throws an EtcdError if it may be called again, a Failure if the state cannot be used, and
/// Deposed if the term is over.
class EtcdState {
public:
    struct Deposed : std::runtime_error {
        Deposed() : std::runtime_error{"another rendezvousd has claimed the lead"} {}
    };

    /// Throws a Failure if a file for TLS cannot be used.
    EtcdState(const EtcdSettings& settings, std::int64_t term);

    /// For a standby, which has no term: brings the copy nearer to the log. Returns whether it is still behind.
    [[nodiscard]] bool extend(LogCopy& copy);

    /// Comes before `save`. It fetches only what the copy lacks.
    [[nodiscard]] std::vector<JournalEntry> load(const LogCopy& copy = {});
    /// Saves all of a batch or nothing. After an EtcdError, the next call must have the same batch. Returns
    /// about how much etcd's history has grown.
    std::size_t save(const std::vector<JournalEntry>& batch);
    /// Gives each member longer to answer, until a call succeeds.
    void be_more_patient();

    [[nodiscard]] bool is_empty() const { return committed_.end == 0; }

private:
    [[nodiscard]] std::string record_key(std::int64_t offset) const;
    [[nodiscard]] std::optional<EtcdEntry> read_head();
    [[nodiscard]] LogSpan decode_head(const EtcdEntry& head) const;
    [[nodiscard]] std::vector<LogRecord> fetch(LogSpan span);
    void commit(const LogChange& change);
    /// Returns the revision of the write, or nothing if the head has moved.
    [[nodiscard]] std::optional<std::int64_t> write(std::vector<EtcdOperation> operations);
    void require_term();
    /// Throws the Failure for damage, unless it is only a successor's work that looks like that.
    [[noreturn]] void reject_damage(std::string_view what);

    std::string prefix_;
    std::int64_t term_;
    LeaderKeys keys_;
    Duration usual_timeout_;
    Duration timeout_;
    StateLog log_;
    LogSpan committed_;
    std::int64_t head_revision_ = 0;
    /// The change that `save` has worked out, until it is committed.
    std::optional<LogChange> pending_;
};

/// Throws the Failure for a state that cannot be used.
[[noreturn]] void refuse_etcd_state(std::string_view prefix, std::string_view why);

}  // namespace dlaunch
