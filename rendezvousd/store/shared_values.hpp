#pragma once

#include <memory>
#include <string>
#include <unordered_map>

namespace dlaunch {

using SharedValue = std::shared_ptr<const std::string>;

/// Copies of large values for the replies that are being sent. All who read one version of a value share one copy,
/// which lasts until the last of them has it.
class SharedValues {
public:
    /// A shorter value is cheaper to copy for each reader.
    static constexpr std::size_t least_bytes = 64U << 10U;

    /// `value` is the key's present one.
    [[nodiscard]] SharedValue share(const std::string& key, const std::string& value);
    [[nodiscard]] bool has(const std::string& key) const { return state_->present.contains(key); }
    /// The key has changed, so later readers need a new copy.
    void outdate(const std::string& key) {
        if (!state_->present.empty()) state_->present.erase(key);
    }
    /// The size of all copies, also of the outdated ones.
    [[nodiscard]] std::size_t bytes() const { return state_->bytes; }

private:
    /// Copies can outlive the store.
    struct State {
        std::unordered_map<std::string, std::weak_ptr<const std::string>> present;
        std::size_t bytes = 0;
    };
    struct Copy;

    std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace dlaunch
