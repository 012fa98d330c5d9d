#include "rendezvousd/store/shared_values.hpp"

#include <utility>

namespace dlaunch {

struct SharedValues::Copy {
    Copy(std::shared_ptr<State> owner, std::string own_key, std::string own_value)
        : state{std::move(owner)}, key{std::move(own_key)}, value{std::move(own_value)} {
        state->bytes += key.size() + value.size();
    }
    ~Copy() {
        state->bytes -= key.size() + value.size();
        const auto found = state->present.find(key);
        if (found != state->present.end() && found->second.expired()) state->present.erase(found);
    }
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;

    std::shared_ptr<State> state;
    std::string key;
    std::string value;
};

SharedValue SharedValues::share(const std::string& key, const std::string& value) {
    if (const auto found = state_->present.find(key); found != state_->present.end()) return found->second.lock();
    const auto copy = std::make_shared<const Copy>(state_, key, value);
    SharedValue shared{copy, &copy->value};
    state_->present.emplace(key, shared);
    return shared;
}

}  // namespace dlaunch
