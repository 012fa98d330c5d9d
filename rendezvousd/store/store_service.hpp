#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "common/net/link.hpp"
#include "common/protocol/rank_status.hpp"
#include "common/protocol/store_messages.hpp"
#include "common/warn.hpp"
#include "rendezvousd/store/barriers.hpp"
#include "rendezvousd/store/journal.hpp"
#include "rendezvousd/store/reply_cache.hpp"
#include "rendezvousd/store/store.hpp"

namespace dlaunch {

/// One client's connection to a store.
class StoreSession {
public:
    StoreSession() = default;
    virtual ~StoreSession() = default;
    StoreSession(const StoreSession&) = delete;
    StoreSession& operator=(const StoreSession&) = delete;

    /// A request that this session parked is over; it succeeded if `failure` is empty.
    virtual void released(Ticket ticket, StoreStatus status, const std::string& failure) = 0;
    [[nodiscard]] virtual int socket() const = 0;
};

/// A store and its clients, of either protocol. Destroying it closes their connections.
class StoreService {
public:
    StoreService(EventLoop& loop, Warn warn, std::size_t capacity_bytes = Store::default_capacity)
        : loop_{loop}, warn_{std::move(warn)}, store_{capacity_bytes} {}

    void serve_torch(UniqueFd socket);
    void serve_native(std::unique_ptr<Link> link);

    /// Takes back what was saved, before `save_to`. False if it cannot be read.
    [[nodiscard]] bool restore(const JournalEntry& entry);
    /// Saves every later change. Native clients then hear of none until it is on the disk.
    void save_to(Journal& journal, const std::string& user);

    /// When the longest wait under way began, or `never`.
    [[nodiscard]] TimePoint oldest_wait() const { return parked_.empty() ? never : parked_.begin()->second.since; }
    [[nodiscard]] std::vector<StoreWait> waits() const;
    [[nodiscard]] int clients() const { return static_cast<int>(sessions_.size()); }
    [[nodiscard]] int departed_clients() const { return departed_clients_; }

    // For sessions.

    [[nodiscard]] EventLoop& loop() { return loop_; }
    [[nodiscard]] Store& store() { return store_; }
    [[nodiscard]] Barriers& barriers() { return barriers_; }

    [[nodiscard]] ReplyCache& reply_cache() { return reply_cache_; }
    /// Null if nothing is saved.
    [[nodiscard]] Journal* journal() { return journal_; }
    /// Holds a request that must wait. With a token, its outcome is cached, and a copy on an older link is cancelled.
    [[nodiscard]] Ticket park(StoreSession& session, const std::string& token = {});
    /// Withdraws a parked request, and returns the keys that it still waited for.
    std::vector<std::string> unpark(Ticket ticket);
    /// Answers whatever the last store operation has woken.
    void release_woken();
    void release(const Barriers::Release& release, StoreStatus if_failed);

    /// Destroys the session. A reason, if there is one, is passed on as a warning.
    void close(StoreSession& session, std::string_view reason = {});

private:
    struct Parked {
        StoreSession* session = nullptr;
        TimePoint since;
        std::string token;
    };

    void adopt(std::unique_ptr<StoreSession> session);
    void release_one(Ticket ticket, StoreStatus status, const std::string& failure);

    EventLoop& loop_;
    Warn warn_;
    Store store_;
    Barriers barriers_;
    ReplyCache reply_cache_;
    Journal* journal_ = nullptr;
    std::unordered_map<std::string, Ticket> by_token_;
    Ticket last_ticket_ = 0;
    std::map<Ticket, Parked> parked_;
    int departed_clients_ = 0;
    std::unordered_map<StoreSession*, std::unique_ptr<StoreSession>> sessions_;  // Last: they unpark as they go.
};

}  // namespace dlaunch
