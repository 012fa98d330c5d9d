#include "rendezvousd/store_service.hpp"

#include "common/socket.hpp"
#include "common/text.hpp"
#include "rendezvousd/native_session.hpp"
#include "rendezvousd/torch_session.hpp"

namespace dlaunch {

void StoreService::serve_torch(UniqueFd socket) { adopt(std::make_unique<TorchSession>(*this, std::move(socket))); }

void StoreService::serve_native(std::unique_ptr<Link> link) {
    adopt(std::make_unique<NativeSession>(*this, std::move(link)));
}

void StoreService::adopt(std::unique_ptr<StoreSession> session) {
    StoreSession* const key = session.get();
    sessions_.emplace(key, std::move(session));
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

Ticket StoreService::park(StoreSession& session) {
    parked_.emplace(++last_ticket_, Parked{&session, Clock::now()});
    return last_ticket_;
}

std::vector<std::string> StoreService::unpark(Ticket ticket) {
    parked_.erase(ticket);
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
    if (const auto entry = parked_.extract(ticket)) entry.mapped().session->released(ticket, status, failure);
}

void StoreService::close(StoreSession& session, std::string_view reason) {
    if (!reason.empty()) {
        warn_(cat("the store on ", this_host(), " dropped the client at ", route_of(session.socket()).peer.text(), ": ",
                  reason));
    }
    sessions_.erase(&session);
    departed_clients_ = std::min(departed_clients_ + 1, INT32_MAX / 2);
}

}  // namespace dlaunch
