#include "rendezvousd/store/native_requests.hpp"

#include <algorithm>

#include "common/protocol/codec.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

bool has_right_shape(const StoreRequest& request) {
    const std::size_t keys = request.keys.size();
    const std::size_t values = request.values.size();
    using enum StoreOp;
    switch (request.op) {
        case set:
            return keys == values;
        case get:
        case check:
        case wait:
            return values == 0;
        case add:
        case erase:
        case list:
        case queue_pop:
        case queue_length:
        case barrier:
            return keys == 1 && values == 0;
        case append:
        case queue_push:
            return keys == 1 && values == 1;
        case compare_set:
            return keys == 1 && values == 2;
        case count:
        case cancel:
            return keys == 0 && values == 0;
    }
    return false;
}

StoreReply written(WriteError error, std::int64_t number = 0) {
    return error == WriteError::none ? StoreReply{.number = number} : refusal(describe(error));
}

StoreReply found_if(bool found) { return {.status = found ? StoreStatus::ok : StoreStatus::missing}; }

StoreReply set_all(Store& store, StoreRequest& request) {
    std::vector<std::string> pairs;
    for (std::size_t index = 0; index < request.keys.size(); ++index) {
        pairs.push_back(std::move(request.keys[index]));
        pairs.push_back(std::move(request.values[index]));
    }
    return written(store.multi_set(pairs));
}

StoreReply get_all(const Store& store, const std::vector<std::string>& keys) {
    StoreReply reply;
    std::size_t bytes = 0;
    for (const std::string& key : keys) {
        const std::string* value = store.get(key);
        if (value == nullptr) return found_if(false);
        bytes += value->size();
        if (bytes > store_limit::message_bytes) return refusal(reply_too_long);
        reply.values.push_back(*value);
    }
    return reply;
}

StoreReply list_sorted(Store& store, const std::string& prefix) {
    auto keys = store.list(prefix, store_limit::message_bytes);
    if (!keys) return refusal(reply_too_long);
    std::ranges::sort(*keys);
    return {.values = std::move(*keys)};
}

}  // namespace

StoreReply refusal(std::string_view reason) { return {.status = StoreStatus::refused, .reason = std::string{reason}}; }

std::string find_flaw(const StoreRequest& request) {
    const auto longer_than = [](std::size_t limit) { return [limit](auto& text) { return text.size() > limit; }; };
    if (!has_right_shape(request)) {
        return fmt::format("operation {} is unknown or does not take {} and {}", static_cast<int>(request.op),
                           count_of(std::ssize(request.keys), "key"), count_of(std::ssize(request.values), "value"));
    }
    if (request.token.size() > store_limit::token_bytes)
        return fmt::format("a token may have at most {} bytes", store_limit::token_bytes);
    if (request.keys.size() > store_limit::keys_per_request) {
        return fmt::format("a request may name at most {} keys", store_limit::keys_per_request);
    }
    if (std::ranges::any_of(request.keys, longer_than(store_limit::key_bytes))) {
        return fmt::format("a key may have at most {} bytes", store_limit::key_bytes);
    }
    if (std::ranges::any_of(request.values, longer_than(store_limit::value_bytes))) {
        return fmt::format("a value may have at most {} bytes", store_limit::value_bytes);
    }
    return {};
}

std::size_t reply_bytes(const Store& store, const StoreRequest& request) {
    const auto whole_values = [&] {
        std::size_t bytes = 0;
        for (const std::string& key : request.keys) {
            if (const std::string* value = store.get(key)) bytes += value->size();
        }
        return bytes;
    };
    switch (request.op) {
        case StoreOp::get:
            return request.token.empty() ? store.bytes_to_copy(request.keys) : whole_values();
        case StoreOp::compare_set:
            return std::max(whole_values(), request.values[1].size());
        case StoreOp::list:
            return store.used_bytes();
        case StoreOp::queue_pop:
            return store.next_item_bytes(request.keys[0]);
        default:
            return 0;
    }
}

std::optional<std::int64_t> peek_request_id(std::string_view body) {
    constexpr std::size_t longest_type_and_id = 20;
    if (body.size() < longest_type_and_id) return std::nullopt;
    std::size_t no_items = 0;
    codec::Reader reader{body, no_items};
    std::size_t type = 0;
    std::int64_t id = 0;
    return reader.get(type) && reader.get(id) ? id : 0;
}

StoreReply apply(Store& store, StoreRequest& request) {
    const std::vector<std::string>& keys = request.keys;
    switch (request.op) {
        case StoreOp::set:
            return set_all(store, request);
        case StoreOp::get:
            return get_all(store, keys);
        case StoreOp::add: {
            const Store::Counted sum = store.add(keys[0], request.number);
            return written(sum.error, sum.value);
        }
        case StoreOp::compare_set: {
            const Store::Swapped swap = store.compare_set(keys[0], request.values[0], std::move(request.values[1]));
            StoreReply reply = written(swap.error, swap.stored ? 1 : 0);
            if (const std::string* value = store.get(keys[0])) reply.values = {*value};
            return reply;
        }
        case StoreOp::append:
            return written(store.append(keys[0], request.values[0]));
        case StoreOp::erase:
            return found_if(store.erase(keys[0]));
        case StoreOp::check:
            return found_if(std::ranges::all_of(keys, [&](auto& key) { return store.exists(key); }));
        case StoreOp::list:
            return list_sorted(store, keys[0]);
        case StoreOp::count:
            return {.number = static_cast<std::int64_t>(store.count())};
        case StoreOp::queue_push:
            return written(store.queue_push(keys[0], std::move(request.values[0])));
        case StoreOp::queue_pop: {
            auto value = store.queue_pop(keys[0]);
            return value ? StoreReply{.values = {std::move(*value)}} : found_if(false);
        }
        case StoreOp::queue_length:
            return {.number = static_cast<std::int64_t>(store.queue_length(keys[0]))};
        case StoreOp::wait:
        case StoreOp::cancel:
        case StoreOp::barrier:
            break;
    }
    return refusal("this operation needs a connection");
}

}  // namespace dlaunch
