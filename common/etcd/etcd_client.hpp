#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "common/etcd/http_client.hpp"

namespace dlaunch {

struct EtcdError : std::runtime_error {
    enum class Kind {
        /// No member has answered in time. A write may have been applied, or may be yet.
        unavailable,
        /// etcd has reached its quota, and takes only reads and deletions.
        no_space,
        /// The lease has run out or was revoked.
        no_lease,
        /// etcd has said no for another reason, so asking again will not help.
        refused,
    };
    EtcdError(Kind what_kind, const std::string& why) : std::runtime_error{why}, kind{what_kind} {}
    Kind kind;
};

struct EtcdEntry {
    std::string key;
    std::string value;
    std::int64_t create_revision = 0;
    std::int64_t mod_revision = 0;
    std::int64_t lease = 0;
};

/// Reads one key or, with an `end`, the keys from `key` up to but without it.
struct EtcdRange {
    std::string key;
    std::string end;
    /// The most entries, or 0 for all.
    std::int64_t limit = 0;
};

struct EtcdPut {
    std::string key;
    std::string value;
    /// The key goes when this lease does.
    std::int64_t lease = 0;
};

/// Deletes one key, or a range of them.
struct EtcdDelete {
    std::string key;
    std::string end;
};

using EtcdOperation = std::variant<EtcdRange, EtcdPut, EtcdDelete>;

/// Holds if the key was created, or last changed, at that revision. Both are 0 for a key that does not exist.
struct EtcdCondition {
    enum class Of { creation, last_change };
    std::string key;
    Of of = Of::creation;
    std::int64_t revision = 0;
};

/// Atomic. By default etcd takes 128 operations and 1.5 MiB in one, and no key may be written twice.
struct EtcdTransaction {
    std::vector<EtcdCondition> conditions;
    std::vector<EtcdOperation> then;
    std::vector<EtcdOperation> otherwise;
};

struct EtcdReply {
    /// That of the whole cluster, after the request.
    std::int64_t revision = 0;
    /// Whether a transaction's conditions held.
    bool succeeded = false;
    /// What all of the request's ranges have found, each in the order of its keys.
    std::vector<EtcdEntry> entries;
    /// Whether a range's limit has left entries out.
    bool more = false;
};

struct EtcdLease {
    std::int64_t id = 0;
    /// etcd may grant more than was asked for.
    std::chrono::seconds time_to_live{};
};

struct EtcdAccess {
    std::vector<EtcdUrl> members;
    TlsFiles tls;
    /// How long one member may take before the next is asked.
    Duration member_timeout = 2s;
    std::size_t most_reply_bytes = 4U << 20U;
};

/// A client of etcd's v3 API, through its JSON gateway. It blocks, and serves one thread at a time.
///
/// A call asks the member that answered last, and then each other one once. If none has answered by then or by the
/// deadline, it throws an EtcdError, and the caller may pause and call again. A write can therefore be applied twice,
/// or late, unless a condition prevents that. Reads are linearizable.
class EtcdClient {
public:
    /// Connects to nobody yet. Throws a Failure if a file for TLS cannot be used.
    explicit EtcdClient(const EtcdAccess& access);

    [[nodiscard]] EtcdReply range(const EtcdRange& range, TimePoint deadline);
    EtcdReply erase(const EtcdDelete& keys, TimePoint deadline);
    [[nodiscard]] EtcdReply transact(const EtcdTransaction& transaction, TimePoint deadline);
    /// Drops the history before that revision, for all of etcd's clients.
    void compact(std::int64_t revision, TimePoint deadline);

    [[nodiscard]] EtcdLease grant_lease(std::chrono::seconds time_to_live, TimePoint deadline);
    /// False if the lease is gone.
    [[nodiscard]] bool keep_alive(std::int64_t lease, TimePoint deadline);
    /// Deletes the lease's keys too. A lease that is gone already is no error.
    void revoke_lease(std::int64_t lease, TimePoint deadline);

    /// The place in the list of the member that is asked first.
    [[nodiscard]] std::size_t current_member() const { return current_; }
    void set_member_timeout(Duration timeout) { member_timeout_ = timeout; }

private:
    template <class Request, class Read>
    auto call(std::string_view path, const Request& request, TimePoint deadline, Read read);

    std::vector<HttpClient> members_;
    std::size_t current_ = 0;
    Duration member_timeout_;
    std::size_t most_reply_bytes_;
};

}  // namespace dlaunch
