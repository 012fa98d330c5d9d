#include "rendezvousd/store/reply_cache.hpp"

namespace dlaunch {
namespace {

/// Room for some 200,000 small replies, which is more than a barrier of the largest job leaves.
constexpr std::size_t most_bytes = 64U << 20U;

std::size_t cost(const StoreReply& reply) {
    std::size_t bytes = 320 + reply.reason.size();
    for (const std::string& value : reply.values) bytes += value.size() + sizeof(std::string);
    return bytes;
}

}  // namespace

const StoreReply* ReplyCache::find(const std::string& token) const {
    const auto found = token.empty() ? by_token_.end() : by_token_.find(token);
    return found == by_token_.end() ? nullptr : &found->second.reply;
}

void ReplyCache::add(const std::string& token, CachedReplyRecord cached_reply) {
    bytes_ += cost(cached_reply.reply);
    by_age_.emplace(cached_reply.serial, token);
    by_token_.emplace(token, std::move(cached_reply));
}

void ReplyCache::keep(const std::string& token, const StoreReply& reply) {
    if (by_token_.contains(token)) return;
    add(token, {by_age_.empty() ? 0 : by_age_.rbegin()->first + 1, reply});
    if (changed_) changed_(token);
    while (bytes_ > most_bytes && by_age_.size() > 1) {
        const std::string oldest = by_age_.extract(by_age_.begin()).mapped();
        bytes_ -= cost(by_token_.extract(oldest).mapped().reply);
        if (changed_) changed_(oldest);
    }
}

std::optional<std::string> ReplyCache::saved_form(const std::string& token) const {
    const auto found = by_token_.find(token);
    return found == by_token_.end() ? std::nullopt : std::optional{encode_record(found->second)};
}

bool ReplyCache::restore(const std::string& token, std::string_view saved) {
    const auto cached_reply = decode_reply_record(saved);
    if (cached_reply) add(token, *cached_reply);
    return cached_reply.has_value();
}

}  // namespace dlaunch
