#include "rendezvousd/store/torch_session.hpp"

#include <algorithm>
#include <utility>

namespace dlaunch {
namespace {

constexpr std::uint8_t ready = 0;
constexpr std::uint8_t not_ready = 1;
constexpr std::uint8_t wait_cancelled = 1;

}  // namespace

TorchSession::TorchSession(StoreService& service, UniqueFd socket, std::unique_ptr<Transport> transport)
    : service_{service}, stream_{service.loop(), std::move(socket), std::move(transport)} {
    stream_.start({.data = [this](std::string_view bytes) { return receive(bytes); },
                   .closed = [this](const Transfer&) { service_.close(*this); },
                   .drained =
                       [this] {
                           service_.hold(*this, holding(stream_.unread()));
                           resume();
                       }});
}

template <class Number>
void TorchSession::reply_number(Number number) {
    stream_.send({reinterpret_cast<const char*>(&number), sizeof number});
}

void TorchSession::reply_string(std::string_view text) {
    reply_number<std::uint64_t>(text.size());
    stream_.send(text);
}

void TorchSession::reply_value(const std::string& key, const std::string& value) {
    if (value.size() < SharedValues::least_bytes) {
        reply_string(value);
        return;
    }
    reply_number<std::uint64_t>(value.size());
    stream_.send_shared(service_.store().shared_values().share(key, value));
}

void TorchSession::resume() {
    if (!stream_.congested()) stream_.resume(Stream::Offer::always);  // The parser may hold a request.
}

std::size_t TorchSession::receive(std::string_view bytes) {
    std::string_view rest = bytes;
    std::string fault;
    while (fault.empty() && !stream_.paused()) {
        // A client that does not read its replies gets no more work done.
        if (stream_.congested()) {
            stream_.pause();
        } else if (auto request = parser_.next(rest)) {
            reserved_bytes_ = 0;
            fault = answer(*request);
            service_.release_woken();
        } else {
            fault = parser_.error();
            break;
        }
    }
    if (fault.empty()) fault = keep(rest);
    if (fault.empty()) return bytes.size() - rest.size();
    stream_.flush();
    service_.close(*this, fault);
    return 0;
}

std::string TorchSession::answer(TorchRequest& request) {
    const bool may_wait = request.op == TorchOp::wait || request.op == TorchOp::barrier;
    // A barrier's key exists, and is waited for all the same.
    if (may_wait && service_.budget().limit() != SIZE_MAX &&
        !service_.has_room_to_wait(request.op == TorchOp::wait ? service_.store().bytes_to_wait(request.strings)
                                                               : request.strings[0].size()))
        return service_.describe_full_waits();

    if (!service_.budget().has_room() && reply_bytes(request) > BufferBudget::small_bytes) {
        const BufferBudget::Answer room = service_.ask_for_room(*this);
        if (room == BufferBudget::Answer::refused) return service_.describe_full_buffers();
        if (room == BufferBudget::Answer::wait) {
            parser_.put_back(std::move(request));
            stream_.pause();
            return {};
        }
    }
    return std::string{execute(request)};
}

std::size_t TorchSession::reply_bytes(const TorchRequest& request) const {
    const Store& store = service_.store();
    const std::span strings{request.strings};
    switch (request.op) {
        case TorchOp::get:
        case TorchOp::multi_get:
            return store.bytes_to_copy(strings);
        case TorchOp::compare_set:
            return std::max({store.bytes_to_copy(strings.first(1)), strings[1].size(), strings[2].size()});
        case TorchOp::list_keys:
            return store.used_bytes();
        case TorchOp::queue_pop:
            return store.next_item_bytes(strings[0]);
        default:
            return 0;
    }
}

std::string TorchSession::keep(std::string_view rest) {
    if (stream_.unsent() > BufferBudget::uncounted_bytes) {
        // What the socket takes need not be counted.
        const bool was_congested = stream_.congested();
        stream_.flush();
        if (was_congested) resume();
    }
    // All that the request can come to is reserved at once, so that two never wait for each other's rest.
    if (const auto outlook = parser_.outlook(rest);
        reserved_bytes_ == 0 && outlook.least_bytes > BufferBudget::small_bytes) {
        const BufferBudget::Answer room = service_.ask_for_room(*this);
        if (room == BufferBudget::Answer::refused) return service_.describe_full_buffers();
        if (room == BufferBudget::Answer::wait) stream_.pause();
        if (room == BufferBudget::Answer::granted) reserved_bytes_ = outlook.most_bytes;
    }
    const std::size_t bytes = holding(rest.size());
    service_.hold(*this, bytes);
    const bool must_go =
        reserved_bytes_ == 0 && bytes > BufferBudget::uncounted_bytes && service_.budget().is_overrun();
    return must_go ? service_.describe_full_buffers() : "";
}

std::size_t TorchSession::holding(std::size_t unread_bytes) const {
    return std::max(reserved_bytes_, parser_.held_bytes() + unread_bytes) + stream_.output_memory();
}

std::string_view TorchSession::execute(TorchRequest& request) {
    // Old clients give up on a wait without saying so; a late answer would pass for the next reply.
    if (parser_.is_old_client()) abandon_wait();

    Store& store = service_.store();
    std::vector<std::string>& strings = request.strings;
    const auto all_exist = [&] { return std::ranges::all_of(strings, [&](auto& key) { return store.exists(key); }); };
    switch (request.op) {
        case TorchOp::validate:
            break;
        case TorchOp::ping:
            reply_number(static_cast<std::uint32_t>(request.number));
            break;
        case TorchOp::set:
        case TorchOp::multi_set:
            return describe(store.multi_set(strings));
        case TorchOp::append:
            return describe(store.append(strings[0], strings[1]));
        case TorchOp::compare_set:
            return compare_set(request);
        case TorchOp::get:
        case TorchOp::multi_get:
            return get(strings);
        case TorchOp::add: {
            const Store::Counted sum = store.add(strings[0], request.number);
            if (sum.error == WriteError::none) reply_number(sum.value);
            return describe(sum.error);
        }
        case TorchOp::check:
            reply_number(all_exist() ? ready : not_ready);
            break;
        case TorchOp::wait:
            // Every `get` of PyTorch's starts with a wait, which is seldom worth parking.
            if (wait_ == 0 && all_exist()) {
                reply_number(ready);
            } else {
                store.wait(begin_wait(), strings);
            }
            break;
        case TorchOp::barrier:
            return describe(store.wait_for_count(begin_wait(), strings[0], request.number));
        case TorchOp::cancel_wait:
            abandon_wait();
            reply_number(wait_cancelled);
            break;
        case TorchOp::count_keys:
            reply_number<std::uint64_t>(store.count());
            break;
        case TorchOp::list_keys:
            return list_keys();
        case TorchOp::delete_key:
            reply_number<std::int64_t>(store.erase(strings[0]) ? 1 : 0);
            break;
        case TorchOp::queue_push:
            return describe(store.queue_push(strings[0], std::move(strings[1])));
        case TorchOp::queue_pop:
            queue_pop(strings[0]);
            break;
        case TorchOp::queue_length:
            reply_number<std::uint64_t>(store.queue_length(strings[0]));
            break;
    }
    return {};
}

std::string_view TorchSession::compare_set(TorchRequest& request) {
    const std::string& key = request.strings[0];
    const std::string& expected = request.strings[1];
    const WriteError error = service_.store().compare_set(key, expected, std::move(request.strings[2])).error;
    if (error != WriteError::none) return describe(error);
    const std::string* value = service_.store().get(key);
    if (value != nullptr) {
        reply_value(key, *value);
    } else {
        reply_string(expected);
    }
    return {};
}

std::string_view TorchSession::get(const std::vector<std::string>& keys) {
    static const std::string missing;
    std::size_t bytes = 0;
    for (const std::string& key : keys) {
        const std::string* found = service_.store().get(key);
        const std::string& value = found != nullptr ? *found : missing;
        bytes += value.size();
        if (bytes > store_limit::message_bytes) return reply_too_long;
        reply_value(key, value);
    }
    return {};
}

std::string_view TorchSession::list_keys() {
    const auto keys = service_.store().list({}, store_limit::message_bytes);
    if (!keys) return reply_too_long;
    reply_number<std::uint64_t>(keys->size());
    for (const std::string& key : *keys) reply_string(key);
    return {};
}

void TorchSession::queue_pop(const std::string& queue) {
    reply_number<std::uint64_t>(service_.store().queue_length(queue));
    if (const auto value = service_.store().queue_pop(queue)) reply_string(*value);
}

Ticket TorchSession::begin_wait() {
    abandon_wait();
    wait_ = service_.park(*this);
    return wait_;
}

void TorchSession::abandon_wait() {
    if (wait_ != 0) service_.unpark(std::exchange(wait_, 0));
}

void TorchSession::released(Ticket /*ticket*/, StoreStatus /*status*/, const std::string& /*failure*/) {
    wait_ = 0;
    reply_number(ready);
}

}  // namespace dlaunch
