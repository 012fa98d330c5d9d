#include "common/os/doorbell.hpp"

#include <sys/eventfd.h>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

std::shared_ptr<UniqueFd> make_event() {
    auto event = std::make_shared<UniqueFd>(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!*event) throw_errno("create an eventfd");
    return event;
}

}  // namespace

Doorbell::Doorbell(EventLoop& loop, Callback rung)
    : event_{make_event()}, watch_{loop, event_->get()}, rung_{std::move(rung)} {
    listen();
}

Callback Doorbell::button() const {
    return [event = event_] { ::eventfd_write(event->get(), 1); };
}

void Doorbell::listen() {
    watch_.when_readable([this, rung = rung_] {
        eventfd_t presses = 0;
        const bool pressed = ::eventfd_read(event_->get(), &presses) == 0;
        listen();
        if (pressed) rung();
    });
}

}  // namespace dlaunch
