#include "rendezvousd/store/torch_session.hpp"

#include <algorithm>
#include <utility>

namespace dlaunch {
namespace {

constexpr std::uint8_t ready = 0;
constexpr std::uint8_t not_ready = 1;
constexpr std::uint8_t wait_cancelled = 1;

}  // namespace

TorchSession::TorchSession(StoreService& service, UniqueFd socket)
    : service_{service}, stream_{service.loop(), std::move(socket)} {
    stream_.start({.data = [this](std::string_view bytes) { return receive(bytes); },
                   .closed = [this](const Transfer&) { service_.close(*this); },
                   .drained = [this] { stream_.resume(); }});
}

template <class Number>
void TorchSession::reply_number(Number number) {
    stream_.send({reinterpret_cast<const char*>(&number), sizeof number});
}

void TorchSession::reply_string(std::string_view text) {
    reply_number<std::uint64_t>(text.size());
    stream_.send(text);
}

std::size_t TorchSession::receive(std::string_view bytes) {
    std::string_view rest = bytes;
    while (!stream_.congested()) {
        auto request = parser_.next(rest);
        const std::string_view fault = request ? execute(*request) : parser_.error();
        service_.release_woken();
        if (!fault.empty()) {
            stream_.flush();
            service_.close(*this, fault);
            return 0;
        }
        if (!request) return bytes.size() - rest.size();
    }
    stream_.pause();  // A client that does not read its replies gets no more work done.
    return bytes.size() - rest.size();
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
            if (!wait_ && all_exist()) {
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
    reply_string(value != nullptr ? *value : expected);
    return {};
}

std::string_view TorchSession::get(const std::vector<std::string>& keys) {
    std::size_t reply_bytes = 0;
    for (const std::string& key : keys) {
        const std::string* found = service_.store().get(key);
        const std::string_view value = found != nullptr ? *found : std::string_view{};
        reply_bytes += value.size();
        if (reply_bytes > store_limit::message_bytes) return reply_too_long;
        reply_string(value);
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
    return wait_.emplace(service_.park(*this));
}

void TorchSession::abandon_wait() {
    if (const auto ticket = std::exchange(wait_, std::nullopt)) service_.unpark(*ticket);
}

void TorchSession::released(Ticket /*ticket*/, StoreStatus /*status*/, const std::string& /*failure*/) {
    wait_.reset();
    reply_number(ready);
}

}  // namespace dlaunch
