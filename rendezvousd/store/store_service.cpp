#include "rendezvousd/store/store_service.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/net/socket.hpp"
#include "common/text.hpp"
#include "rendezvousd/store/native_session.hpp"
#include "rendezvousd/store/torch_session.hpp"

namespace dlaunch {

void StoreService::serve_torch(UniqueFd socket, std::unique_ptr<Transport> transport) {
    adopt(std::make_unique<TorchSession>(*this, std::move(socket), std::move(transport)));
}

void StoreService::serve_native(std::unique_ptr<Link> link) {
    adopt(std::make_unique<NativeSession>(*this, std::move(link)));
}

void StoreService::adopt(std::unique_ptr<StoreSession> session) {
    auto& slot = sessions_[session.get()];
    slot = std::move(session);
}

std::vector<StoreWait> StoreService::waits() const {
    constexpr std::size_t key_bytes_shown = 200;
    std::vector<StoreWait> waits;
    waits.reserve(parked_.size());
    for (const auto& [ticket, parked] : parked_) {
        const auto [key, members] = barriers_.awaited_by(ticket).value_or(std::pair{store_.awaited_by(ticket), 0});
        waits.push_back({route_of(parked.session->socket()).peer.text(), truncated(key, key_bytes_shown), members});
    }
    return waits;
}

void StoreService::save_to(Journal& journal, const std::string& user, std::span<JournalEntry> saved) {
    entries_.emplace(store_, reply_cache_, journal, user, saved);
}

void StoreService::when_saved(std::size_t bytes, Callback callback) {
    budget_.add_unsaved(bytes);
    journal()->when_saved([this, bytes, saved = std::move(callback)] {
        budget_.remove_unsaved(bytes);
        review_waiting();
        saved();
    });
}

void StoreService::limit_buffers(std::size_t bytes) {
    budget_.set_limit(bytes);
    review_waiting();
}

void StoreService::hold(StoreSession& session, std::size_t bytes) {
    budget_.hold(&session, bytes);
    review_waiting();
}

BufferBudget::Answer StoreService::ask_for_room(StoreSession& session) {
    const BufferBudget::Answer answer = budget_.ask(&session);
    review_waiting();
    return answer;
}

void StoreService::review_waiting() {
    constexpr Duration room_timeout = 10s;
    if (!budget_.has_waiting()) {
        if (room_deadline_.pending()) room_deadline_.cancel();
        return;
    }
    if (!room_deadline_.pending()) {
        room_deadline_.after(room_timeout, [this] {
            budget_.give_up();
            review_waiting();
        });
    }
    if (next_resume_.pending()) return;
    next_resume_.soon([this] {
        auto* session = static_cast<StoreSession*>(budget_.next_to_resume());
        if (session == nullptr) return;
        room_deadline_.cancel();
        review_waiting();
        session->resume();
    });
}

bool StoreService::has_room_to_wait(std::size_t bytes) const {
    // A wait this small is bounded by the limits on connections and on their waits.
    constexpr std::size_t always_allowed = 1024;
    return bytes <= always_allowed || store_.waiting_bytes() + barriers_.name_bytes() + bytes <= budget_.limit();
}

std::string StoreService::describe_full_buffers() const {
    return fmt::format(
        "requests and replies that are under way fill the {} bytes of the limit on buffers; look for a client that has "
        "stopped sending or reading, or for a slow disk",
        budget_.limit());
}

std::string StoreService::describe_full_waits() const {
    return fmt::format(
        "the waits under way would pass the {} bytes of the limit on buffers; wait for fewer keys at a time",
        budget_.limit());
}

void StoreService::warn_of_refusal(const StoreSession& session, std::string_view reason) const {
    warn_(fmt::format("the store on {} refused a request from {}: {}", this_host(),
                      route_of(session.socket()).peer.text(), reason));
}

Ticket StoreService::park(StoreSession& session, const std::string& token) {
    if (const auto older = token.empty() ? by_token_.end() : by_token_.find(token); older != by_token_.end()) {
        const Ticket ticket = older->second;
        StoreSession* const abandoned = parked_.at(ticket).session;
        unpark(ticket);
        abandoned->released(ticket, StoreStatus::cancelled, "the request was sent again");
    }
    parked_.emplace(++last_ticket_, Parked{&session, Clock::now(), token});
    if (!token.empty()) by_token_[token] = last_ticket_;
    return last_ticket_;
}

std::vector<std::string> StoreService::unpark(Ticket ticket) {
    if (const auto entry = parked_.extract(ticket)) by_token_.erase(entry.mapped().token);
    barriers_.withdraw(ticket);
    return store_.cancel(ticket);
}

void StoreService::release_woken() {
    for (const Ticket ticket : store_.take_woken()) release_one(ticket, StoreStatus::ok, {});
}

void StoreService::release(const Barriers::Release& release, StoreStatus if_failed) {
    for (const Ticket ticket : release.tickets) {
        release_one(ticket, release.failure.empty() ? StoreStatus::ok : if_failed, release.failure);
    }
}

void StoreService::release_one(Ticket ticket, StoreStatus status, const std::string& failure) {
    const auto entry = parked_.extract(ticket);
    if (!entry) return;
    const Parked& parked = entry.mapped();
    if (by_token_.erase(parked.token) > 0) reply_cache_.keep(parked.token, {.status = status, .reason = failure});
    parked.session->released(ticket, status, failure);
}

void StoreService::close(StoreSession& session, std::string_view reason) {
    if (!reason.empty()) {
        warn_(fmt::format("the store on {} dropped the client at {}: {}", this_host(),
                          route_of(session.socket()).peer.text(), reason));
    }
    budget_.forget(&session);
    sessions_.erase(&session);
    review_waiting();
    departed_clients_ = std::min(departed_clients_ + 1, INT32_MAX / 2);
}

}  // namespace dlaunch
