#include "common/net/name_lookup.hpp"

#include <future>
#include <thread>

namespace dlaunch {

namespace {

void resolve_in_background(const std::string& host, std::promise<Resolution> promise, const Callback& finished) {
    std::thread{[host, promise = std::move(promise), finished]() mutable {
        promise.set_value(resolve(host));
        finished();
    }}.detach();
}

}  // namespace

NameLookup::NameLookup(EventLoop& loop, const std::string& host, std::function<void(const Resolution&)> done)
    : immediate_{loop} {
    if (Address::parse(host)) {
        immediate_.soon([host, done = std::move(done)] { done(resolve(host)); });
        return;
    }
    std::promise<Resolution> promise;
    doorbell_.emplace(loop, [result = promise.get_future().share(), done = std::move(done)] { done(result.get()); });
    resolve_in_background(host, std::move(promise), doorbell_->button());
}

Resolution resolve_within(const std::string& host, Duration timeout) {
    std::promise<Resolution> promise;
    std::future<Resolution> result = promise.get_future();
    resolve_in_background(host, std::move(promise), [] {});
    return result.wait_for(timeout) == std::future_status::ready ? result.get()
                                                                 : Resolution{{}, "the resolver does not answer"};
}

}  // namespace dlaunch
