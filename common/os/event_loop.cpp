#include "common/os/event_loop.hpp"

#include <sys/epoll.h>

#include <array>
#include <map>
#include <span>

#include "common/os/descriptor.hpp"
#include "common/failure.hpp"

namespace dlaunch {

constexpr int events_per_turn = 128;

struct EventLoop::State {
    UniqueFd epoll{::epoll_create1(EPOLL_CLOEXEC)};
    std::multimap<TimePoint, Timer::State*> timers;
    std::array<epoll_event, events_per_turn> events{};
    /// Those of `events` that this turn has not finished with.
    std::span<epoll_event> unserved;
    bool stopped = false;
};

struct Timer::State {
    Callback callback;
    /// Valid while there is a callback.
    std::multimap<TimePoint, State*>::iterator place;
};

/// A callback nearly always asks for the same again, so the kernel is told of a lost interest only when it reports an
/// event that nobody wants. A busy socket then costs no epoll_ctl at all.
struct Watch::State {
    State(EventLoop& its_loop, int its_fd) : loop{*its_loop.state_}, fd{its_fd}, always_ready{its_loop} {}

    void update() {
        const std::uint32_t wanted = (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U);
        if (wanted == armed) return;
        int change = armed == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
        if (wanted == 0) change = EPOLL_CTL_DEL;  // A hang-up would be reported whatever the mask is.
        epoll_event event{.events = wanted, .data = {.ptr = this}};
        if (::epoll_ctl(loop.epoll.get(), change, fd, &event) == 0 || wanted == 0) {
            armed = wanted;
            return;
        }
        // epoll takes no regular file. For any other trouble, trying the descriptor is the best that can be done too.
        always_ready.after(errno == EPERM ? 0ms : 10ms, [this] {
            const Callback callback = std::exchange(readable ? readable : writable, nullptr);
            update();
            if (callback) callback();
        });
    }

    /// `event` loses its pointer if a callback destroys the watch.
    void serve(const epoll_event& event) {
        const bool can_read = (event.events & ~EPOLLOUT) != 0;
        const bool can_write = (event.events & ~EPOLLIN) != 0;
        if (((event.events & EPOLLIN) != 0 && !readable) || ((event.events & EPOLLOUT) != 0 && !writable) ||
            (!readable && !writable)) {
            update();
        }
        if (can_write && writable) std::exchange(writable, nullptr)();
        if (event.data.ptr != nullptr && !loop.stopped && can_read && readable) std::exchange(readable, nullptr)();
    }

    EventLoop::State& loop;
    int fd;
    std::uint32_t armed = 0;
    Callback readable;
    Callback writable;
    Timer always_ready;
};

EventLoop::EventLoop() : state_{std::make_unique<State>()} {
    if (!state_->epoll) throw_errno("make an event loop on {}", this_host());
}

EventLoop::~EventLoop() = default;

void EventLoop::run() {
    State& loop = *state_;
    while (!loop.stopped) {
        const int timeout = poll_timeout(loop.timers.empty() ? never : loop.timers.begin()->first);
        const int ready = ::epoll_wait(loop.epoll.get(), loop.events.data(), events_per_turn, timeout);
        // After Ctrl-Z too, what has arrived is heard before any deadline counts as passed.
        if (ready < 0) continue;
        const TimePoint now = Clock::now();

        loop.unserved = std::span{loop.events}.first(static_cast<std::size_t>(ready));
        for (; !loop.unserved.empty() && !loop.stopped; loop.unserved = loop.unserved.subspan(1)) {
            const epoll_event& event = loop.unserved.front();
            if (event.data.ptr != nullptr) static_cast<Watch::State*>(event.data.ptr)->serve(event);
        }
        // A timer that is set meanwhile is later than `now`, and so cannot starve the descriptors.
        while (!loop.stopped && !loop.timers.empty() && loop.timers.begin()->first <= now) {
            std::exchange(loop.timers.extract(loop.timers.begin()).mapped()->callback, nullptr)();
        }
    }
    loop.stopped = false;
}

void EventLoop::stop() { state_->stopped = true; }

Timer::Timer(EventLoop& loop) : loop_{loop} {}

Timer::~Timer() { cancel(); }

void Timer::at(TimePoint when, Callback callback) {
    cancel();
    if (when == never) return;
    if (!state_) state_ = std::make_unique<State>();
    state_->place = loop_.state_->timers.emplace(std::max(when, Clock::now()), state_.get());
    state_->callback = std::move(callback);
}

void Timer::cancel() {
    if (!pending()) return;
    loop_.state_->timers.erase(state_->place);
    state_->callback = nullptr;
}

bool Timer::pending() const { return state_ && state_->callback; }

Watch::Watch(EventLoop& loop, int fd) : state_{std::make_unique<State>(loop, fd)} { set_nonblocking(fd); }

Watch::~Watch() {
    state_->readable = nullptr;
    state_->writable = nullptr;
    if (state_->armed != 0) ::epoll_ctl(state_->loop.epoll.get(), EPOLL_CTL_DEL, state_->fd, nullptr);
    for (epoll_event& event : state_->loop.unserved) {
        if (event.data.ptr == state_.get()) event.data.ptr = nullptr;
    }
}

void Watch::when_readable(Callback callback) {
    state_->readable = std::move(callback);
    if ((state_->armed & EPOLLIN) == 0) state_->update();
}

void Watch::when_writable(Callback callback) {
    state_->writable = std::move(callback);
    if ((state_->armed & EPOLLOUT) == 0) state_->update();
}

}  // namespace dlaunch
