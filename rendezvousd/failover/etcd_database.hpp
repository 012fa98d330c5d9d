#pragma once

#include "rendezvousd/failover/compactor.hpp"
#include "rendezvousd/failover/etcd_state.hpp"

namespace dlaunch {

/// What an administrator is told of an etcd that has reached its quota.
inline constexpr std::string_view etcd_is_full =
    "etcd is at its quota of space; its administrator must compact and defragment it, or raise --quota-backend-bytes, "
    "and then run `etcdctl alarm disarm`";

/// The state in etcd behind a Journal, for one term. It tries each call again until the term is over.
class EtcdDatabase {
public:
    struct Handlers {
        std::function<void(std::vector<JournalEntry>)> loaded;
        /// Why loading or writing fails, and the empty string when it works again.
        std::function<void(const std::string&)> troubled;
        Warn warn;
    };

    /// Begins to load. If the state cannot be used, a Failure is thrown on the loop.
    EtcdDatabase(EventLoop& loop, EtcdSettings settings, std::int64_t term, LogCopy copy, Handlers handlers);

    [[nodiscard]] Journal& journal() { return journal_; }

private:
    struct Session;
    struct Outcome;

    /// Runs the work off the loop, as often as it takes.
    void persist(std::function<void(EtcdState&)> work, Callback done);
    void save(std::vector<JournalEntry> batch);

    Handlers handlers_;
    std::shared_ptr<Session> session_;
    bool loaded_ = false;
    /// When the present work first failed, and what `troubled` was last told.
    TimePoint failing_since_ = never;
    std::string trouble_;
    Journal journal_;
    std::optional<Compactor> compactor_;
    BlockingCall call_;
    Timer retry_;
};

}  // namespace dlaunch
