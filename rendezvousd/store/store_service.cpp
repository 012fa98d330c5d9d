#include "rendezvousd/store/store_service.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/net/socket.hpp"
#include "common/text.hpp"
#include "rendezvousd/store/native_session.hpp"
#include "rendezvousd/store/records.hpp"
#include "rendezvousd/store/torch_session.hpp"

namespace dlaunch {

void StoreService::serve_torch(UniqueFd socket) { adopt(std::make_unique<TorchSession>(*this, std::move(socket))); }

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
        waits.push_back({route_of(parked.session->socket()).peer.text(), key.substr(0, key_bytes_shown), members});
    }
    return waits;
}

bool StoreService::restore(const JournalEntry& entry) {
    const std::string& bytes = entry.bytes.value_or("");
    if (entry.kind == JournalEntry::Kind::value) return store_.set(entry.name, bytes) == WriteError::none;
    if (entry.kind == JournalEntry::Kind::cached_reply) return reply_cache_.restore(entry.name, bytes);
    const auto queue = decode_queue_record(bytes);
    return queue && std::ranges::all_of(queue->items, [&](const std::string& item) {
               return store_.queue_push(entry.name, item) == WriteError::none;
           });
}

void StoreService::save_to(Journal& journal, const std::string& user) {
    using enum JournalEntry::Kind;
    journal_ = &journal;
    store_.observe([this, user](const std::string& key, bool is_queue) {
        journal_->mark({is_queue ? queue : value, user, key}, [this, key, is_queue]() -> std::optional<std::string> {
            if (is_queue && store_.queue_length(key) > 0) return encode_record(QueueRecord{store_.queue_items(key)});
            const std::string* text = is_queue ? nullptr : store_.get(key);
            return text != nullptr ? std::optional{*text} : std::nullopt;
        });
    });
    reply_cache_.observe([this, user](const std::string& token) {
        journal_->mark({cached_reply, user, token}, [this, token] { return reply_cache_.saved_form(token); });
    });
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
    sessions_.erase(&session);
    departed_clients_ = std::min(departed_clients_ + 1, INT32_MAX / 2);
}

}  // namespace dlaunch
