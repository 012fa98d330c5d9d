#include "agent/process/signal_relay.hpp"

#include <algorithm>

namespace dlaunch {
namespace {

constexpr Duration wait_for_witness = 500ms;
constexpr Duration same_event = 5s;

}  // namespace

void SignalRelay::request(Delivery delivery, bool from_scheduler, TimePoint now) {
    pending_.push_back({delivery, from_scheduler ? now + wait_for_witness : now});
}

std::vector<SignalRelay::Delivery> SignalRelay::take_due(TimePoint now) {
    std::vector<Delivery> due;
    std::erase_if(pending_, [&](Pending& pending) {
        const auto witness = witnessed_.extract(pending.delivery.signal);
        pending.delivery.needed = !witness || now - witness.mapped() > same_event;
        if (pending.delivery.needed && now < pending.due) return false;
        due.push_back(pending.delivery);
        return true;
    });
    return due;
}

TimePoint SignalRelay::next_deadline() const {
    TimePoint deadline = never;
    for (const Pending& pending : pending_) deadline = std::min(deadline, pending.due);
    return deadline;
}

}  // namespace dlaunch
