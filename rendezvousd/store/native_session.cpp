#include "rendezvousd/store/native_session.hpp"

#include <algorithm>

#include "common/protocol/frame.hpp"
#include "common/text.hpp"
#include "rendezvousd/store/native_requests.hpp"

namespace dlaunch {
namespace {

std::string describe_long_request(std::size_t bytes) {
    return fmt::format("a request may have at most {} bytes, not {}; send fewer keys at a time",
                       store_limit::message_bytes, bytes);
}

}  // namespace

NativeSession::NativeSession(StoreService& service, std::unique_ptr<Link> link)
    : service_{service}, link_{std::move(link)} {
    // `keep` limits a frame, so that its sender can be told.
    link_->start(SIZE_MAX, {.frame = [this](std::string_view body) { receive(body); },
                            .closed = [this](const Transfer&) { service_.close(*this); },
                            .drained =
                                [this] {
                                    report_holding();
                                    resume();
                                },
                            .kept = [this](std::string_view rest) { keep(rest); }});
}

NativeSession::~NativeSession() {
    for (const auto& [ticket, parked] : parked_) service_.unpark(ticket);
}

void NativeSession::receive(std::string_view body) {
    reserved_bytes_ = 0;
    if (is_later_store_message(body)) return;
    auto message = decode_store(body);
    auto* request = message ? std::get_if<StoreRequest>(&*message) : nullptr;
    if (request == nullptr) {
        service_.close(*this, "it sent a malformed request");
        return;
    }
    if (!answer(*request, body.size())) {
        service_.close(*this, service_.describe_full_buffers());
        return;
    }
    service_.release_woken();
    // A client that does not read its replies gets no more work done.
    if (is_behind()) link_->stream().pause();
}

bool NativeSession::answer(StoreRequest& request, std::size_t request_bytes) {
    if (const std::string flaw = find_flaw(request); !flaw.empty()) {
        if (finds_room(request.id, 0)) reply(request.id, refusal(flaw));
    } else if (const StoreReply* earlier = service_.reply_cache().find(request.token)) {
        std::size_t bytes = 0;
        for (const std::string& value : earlier->values) bytes += value.size() + 1;
        // The request has taken effect, so a slow disk is no reason to refuse it.
        const bool is_cheap = bytes <= BufferBudget::small_bytes && !service_.budget().is_overrun();
        const BufferBudget::Answer room = is_cheap ? BufferBudget::Answer::granted : service_.ask_for_room(*this);
        if (room == BufferBudget::Answer::granted) reply(request.id, *earlier);
        if (room == BufferBudget::Answer::wait) link_->put_back();
        // A refusal would say that nothing was changed. Without a reply, the client asks again.
        if (room == BufferBudget::Answer::refused) return false;
    } else if (const Journal* journal = service_.journal(); journal != nullptr && !journal->trouble().empty()) {
        link_->send(
            encode_store(StoreReply{.id = request.id, .status = StoreStatus::refused, .reason = journal->trouble()}));
    } else if (service_.budget().has_room() || finds_room(request.id, reply_bytes(service_.store(), request))) {
        execute(request, request_bytes);
    }
    return true;
}

bool NativeSession::finds_room(std::int64_t request_id, std::size_t bytes_of_reply) {
    if (bytes_of_reply <= BufferBudget::small_bytes && !service_.budget().disk_is_behind()) return true;
    const BufferBudget::Answer room = service_.ask_for_room(*this);
    if (room == BufferBudget::Answer::wait) link_->put_back();
    if (room == BufferBudget::Answer::refused) refuse_now(request_id, service_.describe_full_buffers());
    return room == BufferBudget::Answer::granted;
}

void NativeSession::execute(StoreRequest& request, std::size_t request_bytes) {
    if (request.op == StoreOp::wait || request.op == StoreOp::barrier) {
        park(request);
    } else if (request.op == StoreOp::cancel) {
        reply(request.id, cancel(request.number));
    } else if (request.op == StoreOp::get && request.token.empty()) {
        send_when_saved({request.id, service_.store(), request.keys});
    } else {
        // The journal has two copies of a key, and its batch one of a value.
        const std::size_t change_bytes = (2 * request_bytes) + (256 * (request.keys.size() + 1));
        StoreReply result = apply(service_.store(), request);
        if (!request.token.empty()) service_.reply_cache().keep(request.token, result);
        reply(request.id, std::move(result), change_bytes);
    }
}

void NativeSession::keep(std::string_view rest) {
    // Whatever claims to be longer is not worth reading to its end.
    constexpr std::size_t longest_refused_frame = std::size_t{1} << 30U;
    Stream& stream = link_->stream();
    if (stream.unsent() > BufferBudget::uncounted_bytes) {
        // What the socket takes need not be counted.
        const bool was_congested = stream.congested();
        stream.flush();
        if (was_congested) resume();
    }

    const std::size_t length = frame_length(rest).value_or(0);
    if (length > longest_refused_frame) {
        service_.close(*this, describe_long_request(length));
        return;
    }
    const bool is_partial = rest.size() < frame_header_bytes + length;
    if (is_partial && length > BufferBudget::small_bytes && reserved_bytes_ == 0) {
        const auto id = peek_request_id(rest.substr(frame_header_bytes));
        if (id && !admit_frame(*id, length)) rest = {};
    }

    const std::size_t bytes = std::max(rest.size(), reserved_bytes_) + stream.output_memory();
    service_.hold(*this, bytes);
    if (reserved_bytes_ == 0 && bytes > BufferBudget::uncounted_bytes && service_.budget().is_overrun())
        service_.close(*this, service_.describe_full_buffers());
}

bool NativeSession::admit_frame(std::int64_t request_id, std::size_t length) {
    const bool too_long = length > store_limit::message_bytes;
    switch (too_long ? BufferBudget::Answer::refused : service_.ask_for_room(*this)) {
        case BufferBudget::Answer::granted:
            reserved_bytes_ = length;
            return true;
        case BufferBudget::Answer::wait:
            link_->stream().pause();
            return true;
        case BufferBudget::Answer::refused:
            break;
    }
    refuse_now(request_id, too_long ? describe_long_request(length) : service_.describe_full_buffers());
    link_->discard(static_cast<std::uint32_t>(frame_header_bytes + length));
    if (is_behind()) link_->stream().pause();
    return false;
}

void NativeSession::report_holding() {
    service_.hold(*this, std::max(reserved_bytes_, link_->stream().unread()) + link_->stream().output_memory());
}

void NativeSession::resume() {
    if (!is_behind()) link_->stream().resume();
}

bool NativeSession::is_behind() const { return link_->stream().congested() || held_bytes_ > (256U << 10U); }

void NativeSession::park(const StoreRequest& request) {
    if (parked_.size() == store_limit::waits_per_connection) {
        reply(request.id, refusal(fmt::format("a connection may have at most {} waits under way", parked_.size())));
        return;
    }
    const bool is_wait = request.op == StoreOp::wait;
    if (!service_.has_room_to_wait(is_wait ? service_.store().bytes_to_wait(request.keys) : request.keys[0].size())) {
        service_.warn_of_refusal(*this, service_.describe_full_waits());
        reply(request.id, refusal(service_.describe_full_waits()));
        return;
    }
    const Ticket ticket = service_.park(*this, is_wait ? "" : request.token);
    Parked& parked = parked_.try_emplace(ticket, service_.loop(), request.id).first->second;
    parked.deadline.after(request.timeout, [this, ticket] { time_out(ticket); });
    if (is_wait) {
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

void NativeSession::reply(std::int64_t request_id, StoreReply reply, std::size_t change_bytes) {
    reply.id = request_id;
    send_when_saved(ReplyFrame{std::move(reply)}, change_bytes);
}

void NativeSession::send_when_saved(ReplyFrame frame, std::size_t change_bytes) {
    if (service_.journal() == nullptr) {
        frame.send_to(link_->stream());
        return;
    }
    // Even a read must not show what a crash could take back.
    const std::size_t cost = frame.own_bytes() + 256;
    held_bytes_ += cost;
    service_.when_saved(cost + change_bytes, [this, cost, witness = lifetime_.witness(), held = std::move(frame)] {
        if (witness.expired()) return;
        held_bytes_ -= cost;
        held.send_to(link_->stream());
        report_holding();
        resume();
    });
}

void NativeSession::refuse_now(std::int64_t request_id, const std::string& reason) {
    service_.warn_of_refusal(*this, reason);
    link_->send(encode_store(StoreReply{.id = request_id, .status = StoreStatus::refused, .reason = reason}));
}

}  // namespace dlaunch
