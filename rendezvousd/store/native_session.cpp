#include "rendezvousd/store/native_session.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "rendezvousd/store/native_requests.hpp"

namespace dlaunch {

NativeSession::NativeSession(StoreService& service, std::unique_ptr<Link> link)
    : service_{service}, link_{std::move(link)} {
    link_->start(store_limit::message_bytes, {.frame = [this](std::string_view body) { receive(body); },
                                              .closed = [this](const Transfer&) { service_.close(*this); },
                                              .drained = [this] { link_->stream().resume(); }});
}

NativeSession::~NativeSession() {
    for (const auto& [ticket, parked] : parked_) service_.unpark(ticket);
}

void NativeSession::receive(std::string_view body) {
    if (is_later_store_message(body)) return;
    auto message = decode_store(body);
    auto* request = message ? std::get_if<StoreRequest>(&*message) : nullptr;
    if (request == nullptr) {
        service_.close(*this, "it sent a malformed request");
        return;
    }
    if (const std::string flaw = find_flaw(*request); !flaw.empty()) {
        reply(request->id, refusal(flaw));
    } else if (const StoreReply* earlier = service_.reply_cache().find(request->token)) {
        reply(request->id, *earlier);
    } else if (const Journal* journal = service_.journal(); journal != nullptr && !journal->trouble().empty()) {
        link_->send(
            encode_store(StoreReply{.id = request->id, .status = StoreStatus::refused, .reason = journal->trouble()}));

    } else if (request->op == StoreOp::wait || request->op == StoreOp::barrier) {
        park(*request);
    } else if (request->op == StoreOp::cancel) {
        reply(request->id, cancel(request->number));
    } else {
        StoreReply result = apply(service_.store(), *request);
        if (!request->token.empty()) service_.reply_cache().keep(request->token, result);
        reply(request->id, std::move(result));
    }
    service_.release_woken();
    // A client that does not read its replies gets no more work done.
    if (is_behind()) link_->stream().pause();
}

bool NativeSession::is_behind() const { return link_->stream().congested() || held_bytes_ > (256U << 10U); }

void NativeSession::park(const StoreRequest& request) {
    if (parked_.size() == store_limit::waits_per_connection) {
        reply(request.id, refusal(fmt::format("a connection may have at most {} waits under way", parked_.size())));
        return;
    }
    const Ticket ticket = service_.park(*this, request.op == StoreOp::barrier ? request.token : "");
    Parked& parked = parked_.try_emplace(ticket, service_.loop(), request.id).first->second;
    parked.deadline.after(request.timeout, [this, ticket] { time_out(ticket); });
    if (request.op == StoreOp::wait) {
        service_.store().wait(ticket, request.keys);
    } else {
        service_.release(service_.barriers().arrive(ticket, request.keys[0], request.number, request.member),
                         StoreStatus::refused);
    }
}

void NativeSession::time_out(Ticket ticket) {
    service_.release(service_.barriers().time_out(ticket), StoreStatus::timed_out);
    if (!parked_.contains(ticket)) return;
    std::vector<std::string> missing = service_.unpark(ticket);
    std::ranges::transform(missing, missing.begin(), quote);
    released(ticket, StoreStatus::timed_out, fmt::format("timed out waiting for {}", list_some(missing)));
}

StoreReply NativeSession::cancel(std::int64_t request_id) {
    for (const auto& [ticket, parked] : parked_) {
        if (parked.request_id != request_id) continue;
        service_.unpark(ticket);
        released(ticket, StoreStatus::cancelled, "the wait was cancelled");
        return {};
    }
    return {.status = StoreStatus::missing};
}

void NativeSession::released(Ticket ticket, StoreStatus status, const std::string& failure) {
    reply(parked_.extract(ticket).mapped().request_id, {.status = status, .reason = failure});
}

void NativeSession::reply(std::int64_t request_id, StoreReply reply) {
    reply.id = request_id;
    std::string frame = encode_store(std::move(reply));
    if (service_.journal() == nullptr) {
        link_->send(frame);
        return;
    }
    // Even a read must not show what a crash could take back.
    const std::size_t cost = frame.size() + 256;
    held_bytes_ += cost;
    service_.journal()->when_saved([this, cost, witness = lifetime_.witness(), held = std::move(frame)] {
        if (witness.expired()) return;
        held_bytes_ -= cost;
        link_->send(held);
        if (!is_behind()) link_->stream().resume();
    });
}

}  // namespace dlaunch
