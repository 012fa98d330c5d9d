#pragma once

#include <list>
#include <utility>

#include "common/failure.hpp"
#include "common/os/blocking_call.hpp"

namespace dlaunch {

/// A value that many logins may need. It is made once, off the loop, and only if somebody asks.
template <class Value>
class SharedResult {
public:
    /// `make` must own all that it touches. It may throw a Failure.
    SharedResult(EventLoop& loop, std::function<Value()> make) : make_{std::move(make)}, making_{loop} {}

    void begin() {
        if (outcome_ || making_.pending()) return;
        const auto attempt = [make = make_]() -> Outcome {
            try {
                return {make()};
            } catch (const Failure& failure) {
                return {std::nullopt, failure.what()};
            }
        };
        making_.start(attempt, [this](Outcome outcome) {
            outcome_ = std::move(outcome);
            serve();
        });
    }

    /// Calls one of the two, perhaps at once, unless the asker has gone by then.
    void get(const Lifetime& asker, std::function<void(const Value&)> use,
             std::function<void(const std::string& why)> failed) {
        requests_.push_back({asker.witness(), std::move(use), std::move(failed)});
        begin();
        if (outcome_) serve();
    }

private:
    struct Outcome {
        std::optional<Value> value;
        std::string failure;
    };
    struct Request {
        Lifetime::Witness asker;
        std::function<void(const Value&)> use;
        std::function<void(const std::string&)> failed;
    };

    void serve() {
        for (const Request& request : std::exchange(requests_, {})) {
            if (request.asker.expired() || !outcome_) continue;
            if (outcome_->value) {
                request.use(*outcome_->value);
            } else {
                request.failed(outcome_->failure);
            }
        }
    }

    std::function<Value()> make_;
    BlockingCall making_;
    std::optional<Outcome> outcome_;
    std::list<Request> requests_;
};

}  // namespace dlaunch
