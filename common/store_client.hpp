#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/descriptor.hpp"
#include "common/store_messages.hpp"

namespace dlaunch {

class StoreError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// A blocking client of the native store protocol, for one thread. Every method may throw StoreError.
class StoreClient {
public:
    StoreClient(const std::string& host, std::uint16_t port);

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
    void wait(const std::vector<std::string>& keys, Duration timeout);
    void barrier(const std::string& name, int size, std::optional<int> member, Duration timeout);

private:
    StoreReply ask(StoreRequest request);
    void send(std::string_view bytes, TimePoint deadline);
    std::string receive(TimePoint deadline);
    void await(short event, TimePoint deadline);
    [[noreturn]] void give_up(const std::string& why);

    std::string name_;
    UniqueFd socket_;
    std::string in_;
    std::int64_t last_id_ = 0;
};

}  // namespace dlaunch
