#include "rendezvousd/store/reply_cache.hpp"

namespace dlaunch {
namespace {

/// Some 200,000 small ones: more than a barrier of the largest job leaves.
constexpr std::size_t most_bytes = 64U << 20U;

std::size_t cost(const StoreReply& reply) {
    std::size_t bytes = 320 + reply.reason.size();
    for (const std::string& value : reply.values) bytes += value.size() + sizeof(std::string);
    return bytes;
}

}  // namespace

const StoreReply* Receipts::find(const std::string& token) const {
    const auto found = token.empty() ? by_token_.end() : by_token_.find(token);
    return found == by_token_.end() ? nullptr : &found->second.reply;
}

void Receipts::add(const std::string& token, ReceiptRecord receipt) {
    bytes_ += cost(receipt.reply);
    by_age_.emplace(receipt.serial, token);
    by_token_.emplace(token, std::move(receipt));
}

void Receipts::keep(const std::string& token, const StoreReply& reply) {
    if (by_token_.contains(token)) return;
    add(token, {by_age_.empty() ? 0 : by_age_.rbegin()->first + 1, reply});
    if (changed_) changed_(token);
    while (bytes_ > most_bytes && by_age_.size() > 1) {
        const std::string oldest = by_age_.extract(by_age_.begin()).mapped();
        bytes_ -= cost(by_token_.extract(oldest).mapped().reply);
        if (changed_) changed_(oldest);
    }
}

std::optional<std::string> Receipts::saved_form(const std::string& token) const {
    const auto found = by_token_.find(token);
    return found == by_token_.end() ? std::nullopt : std::optional{encode_record(found->second)};
}

bool Receipts::restore(const std::string& token, std::string_view saved) {
    const auto receipt = decode_record<ReceiptRecord>(saved);
    if (receipt) add(token, *receipt);
    return receipt.has_value();
}

}  // namespace dlaunch
