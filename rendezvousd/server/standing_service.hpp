#pragma once

#include "rendezvousd/server/daemon.hpp"
#include "rendezvousd/server/gated_transport.hpp"
#include "rendezvousd/server/users.hpp"
#include "rendezvousd/store/store_service.hpp"

namespace dlaunch {

/// The settings that a reload can change. The limits are for each user.
struct ServiceRules {
    Access access;
    std::vector<Cidr> torch_clients;
    int unfinished_handshakes = 16384;
    std::size_t jobs = 4096;
    std::size_t job_bytes = std::size_t{1} << 30U;
    std::size_t keys = 4'000'000;
    std::size_t bytes = Store::default_capacity;
    /// For requests and replies that are under way. Without it, `bytes` is taken, and at least 16 MiB.
    std::optional<std::size_t> buffers;
    Duration keep_finished = 7 * 24h;
};

struct UserFigures {
    std::string name;
    std::size_t connections = 0;
    std::size_t jobs = 0;
    std::size_t keys = 0;
    std::size_t bytes = 0;
    std::int64_t succeeded = 0;
    std::int64_t failed = 0;
    JobFigures history;
};

/// The standing daemon: membership for many jobs, a native store for each user, and a separate store for PyTorch's
/// clients.
class StandingService {
public:
    /// `journal` may be null. `saved` is what it held. Throws a Failure if that cannot be read.
    StandingService(EventLoop& loop, UniqueFd listening, Journal* journal, std::vector<JournalEntry> saved, Warn warn,
                    std::function<void(const std::string& user, const std::string& job, const Verdict&)> on_verdict);

    void configure(ServiceRules rules);
    /// Sends nothing to anybody while the gate is shut. Call it before the loop's next turn.
    void answer_only_if(Gate gate);

    [[nodiscard]] SocketAddress address() const { return server_.address(); }
    [[nodiscard]] std::vector<UserFigures> figures();
    [[nodiscard]] std::int64_t refusals() const { return users_.refusals(); }

private:
    void restore(std::vector<JournalEntry> saved);
    void restore_stores(std::span<JournalEntry> saved);
    /// Replaces a job of format 1 on the disk, and adds its new entries to `of_jobs`.
    void convert(const JournalEntry& old_job, std::vector<JournalEntry>& of_jobs);
    [[nodiscard]] std::size_t buffer_limit() const;
    void apply_limits(StoreService& service) const;
    [[nodiscard]] StoreService& store_of(const std::string& user);
    void serve_torch(UniqueFd socket);
    [[nodiscard]] bool admits_torch(const Route& route) const;

    EventLoop& loop_;
    Journal* journal_;
    Warn warn_;
    ServiceRules rules_;
    Gate gate_;
    /// The secrets that clients may prove. Its own is random, and admits nobody.
    Key keys_;
    Users users_;
    std::map<std::string, UserFigures> outcomes_;
    Daemon daemon_;
    std::map<std::string, StoreService> stores_;
    StoreService torch_store_;
    Server server_;
};

}  // namespace dlaunch
