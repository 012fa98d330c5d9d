#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "rendezvousd/store/records.hpp"

namespace dlaunch {

/// The replies to the latest requests that had a token, for clients that lost their connection before they heard.
class ReplyCache {
public:
    /// The reply to the request with that token, or null.
    [[nodiscard]] const StoreReply* find(const std::string& token) const;
    void keep(const std::string& token, const StoreReply& reply);

    /// Sets the function that hears each token whose reply comes or goes.
    void observe(std::function<void(const std::string&)> changed) { changed_ = std::move(changed); }
    [[nodiscard]] std::optional<std::string> saved_form(const std::string& token) const;
    [[nodiscard]] bool restore(const std::string& token, std::string_view saved);

private:
    void add(const std::string& token, CachedReplyRecord cached_reply);

    std::unordered_map<std::string, CachedReplyRecord> by_token_;
    std::map<std::int64_t, std::string> by_age_;
    std::size_t bytes_ = 0;
    std::function<void(const std::string&)> changed_;
};

}  // namespace dlaunch
