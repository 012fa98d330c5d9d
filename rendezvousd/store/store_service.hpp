#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "common/net/link.hpp"
#include "common/protocol/rank_status.hpp"
#include "common/protocol/store_messages.hpp"
#include "common/warn.hpp"
#include "rendezvousd/store/barriers.hpp"
#include "rendezvousd/store/buffer_budget.hpp"
#include "rendezvousd/store/journal.hpp"
#include "rendezvousd/store/reply_cache.hpp"
#include "rendezvousd/store/store.hpp"
#include "rendezvousd/store/store_entries.hpp"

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
    /// It was told to wait for room, and may now ask again.
    virtual void resume() = 0;
    [[nodiscard]] virtual int socket() const = 0;
};

/// A store and its clients, of either protocol. Destroying it closes their connections.
class StoreService {
public:
    StoreService(EventLoop& loop, Warn warn, std::size_t capacity_bytes = Store::default_capacity)
        : loop_{loop}, warn_{std::move(warn)}, store_{capacity_bytes} {}

    /// Limits what clients hold in transit, and apart from that what their waits hold. Without it nothing does.
    void limit_buffers(std::size_t bytes);

    /// Without a transport, in the clear.
    void serve_torch(UniqueFd socket, std::unique_ptr<Transport> transport = nullptr);
    void serve_native(std::unique_ptr<Link> link);

    /// Takes back what was saved, and saves every later change. Native clients then hear of none until it is on the
    /// disk. Throws a Failure if an entry cannot be read.
    void save_to(Journal& journal, const std::string& user, std::span<JournalEntry> saved = {});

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
    [[nodiscard]] Journal* journal() { return entries_ ? &entries_->journal() : nullptr; }
    /// Like the journal's own, and counts `bytes` against the limit until then.
    void when_saved(std::size_t bytes, Callback callback);

    [[nodiscard]] const BufferBudget& budget() const { return budget_; }
    /// Records all that the session holds now.
    void hold(StoreSession& session, std::size_t bytes);
    [[nodiscard]] BufferBudget::Answer ask_for_room(StoreSession& session);
    /// Whether a wait that takes that much memory may begin.
    [[nodiscard]] bool has_room_to_wait(std::size_t bytes) const;
    /// The reasons for a refusal by either.
    [[nodiscard]] std::string describe_full_buffers() const;
    [[nodiscard]] std::string describe_full_waits() const;
    void warn_of_refusal(const StoreSession& session, std::string_view reason) const;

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
    /// Resumes the sessions that wait for room, one in each turn of the loop, or gives up if none comes.
    void review_waiting();
    void release_one(Ticket ticket, StoreStatus status, const std::string& failure);

    EventLoop& loop_;
    Warn warn_;
    Store store_;
    Barriers barriers_;
    ReplyCache reply_cache_;
    std::optional<StoreEntries> entries_;
    BufferBudget budget_{store_.shared_values()};
    Timer next_resume_{loop_};
    Timer room_deadline_{loop_};
    std::unordered_map<std::string, Ticket> by_token_;
    Ticket last_ticket_ = 0;
    std::map<Ticket, Parked> parked_;
    int departed_clients_ = 0;
    std::unordered_map<StoreSession*, std::unique_ptr<StoreSession>> sessions_;  // Last: they unpark as they go.
};

}  // namespace dlaunch
