#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dlaunch/error.hpp"

namespace dlaunch {

/// A blocking client of the native store protocol, for one thread. Every method may throw an Error.
class StoreClient {
public:
    StoreClient(const std::string& host, std::uint16_t port);
    StoreClient(StoreClient&& other) noexcept;
    StoreClient& operator=(StoreClient&& other) noexcept;
    ~StoreClient();

    /// The store of the job that this process is a rank of.
    [[nodiscard]] static StoreClient of_this_rank();

    void set(const std::string& key, const std::string& value) { multi_set({key}, {value}); }
    void multi_set(const std::vector<std::string>& keys, const std::vector<std::string>& values);
    [[nodiscard]] std::optional<std::string> get(const std::string& key);
    /// Empty unless every key exists.
    [[nodiscard]] std::optional<std::vector<std::string>> multi_get(const std::vector<std::string>& keys);
    std::int64_t add(const std::string& key, std::int64_t amount);
    /// Says whether it stored. A missing key matches an empty `expected`.
    bool compare_set(const std::string& key, const std::string& expected, const std::string& desired);
    void append(const std::string& key, const std::string& value);
    bool erase(const std::string& key);
    [[nodiscard]] bool check(const std::vector<std::string>& keys);
    [[nodiscard]] std::vector<std::string> list(const std::string& prefix = {});
    [[nodiscard]] std::int64_t count();

    void queue_push(const std::string& queue, const std::string& value);
    [[nodiscard]] std::optional<std::string> queue_pop(const std::string& queue);
    [[nodiscard]] std::int64_t queue_length(const std::string& queue);

    /// The error of a timeout names the keys, or the members, that are missing.
    void wait(const std::vector<std::string>& keys, std::chrono::milliseconds timeout);
    /// Can be used again as soon as it opens. `member` counts from 0; usually it is the rank.
    void barrier(const std::string& name, int size, std::optional<int> member, std::chrono::milliseconds timeout);

private:
    class Connection;
    std::unique_ptr<Connection> connection_;
};

}  // namespace dlaunch
