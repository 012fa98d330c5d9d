#include "rendezvousd/store/buffer_budget.hpp"

#include <algorithm>

#include "common/protocol/store_messages.hpp"

namespace dlaunch {

void BufferBudget::hold(Holder holder, std::size_t bytes) {
    if (state_ == State::refusing && used() < limit_) state_ = State::queueing;
    const std::size_t counted = bytes > uncounted_bytes ? bytes : 0;
    if (counted == 0 && !holdings_.contains(holder)) return;
    Holding& holding = holdings_[holder];
    held_ = held_ - holding.bytes + counted;
    if (holding.place) held_by_waiting_ = held_by_waiting_ - holding.bytes + counted;
    holding.bytes = counted;
    if (counted == 0 && !holding.place) holdings_.erase(holder);
}

void BufferBudget::forget(Holder holder) {
    stop_waiting(holder);
    hold(holder, 0);
}

bool BufferBudget::is_overrun() const {
    return used() > limit_ && used() - limit_ > std::max(limit_, 2 * store_limit::message_bytes);
}

BufferBudget::Answer BufferBudget::ask(Holder holder) {
    const auto found = holdings_.find(holder);
    const Holding own = found == holdings_.end() ? Holding{} : found->second;
    const bool fits = used() - held_by_waiting_ - (own.place ? 0 : own.bytes) < limit_;
    const bool overrun = is_overrun();
    if (fits || overrun || state_ == State::refusing) {
        stop_waiting(holder);
        return fits && !overrun ? Answer::granted : Answer::refused;
    }
    if (!own.place) {
        holdings_[holder].place = waiting_.insert(waiting_.end(), holder);
        held_by_waiting_ += own.bytes;
    }
    return Answer::wait;
}

BufferBudget::Holder BufferBudget::next_to_resume() {
    if (waiting_.empty() || (state_ == State::queueing && !has_room())) return nullptr;
    Holder next = waiting_.front();
    stop_waiting(next);
    return next;
}

void BufferBudget::stop_waiting(Holder holder) {
    const auto found = holdings_.find(holder);
    if (found == holdings_.end()) return;
    Holding& holding = found->second;
    if (!holding.place) return;
    waiting_.erase(*holding.place);
    holding.place.reset();
    held_by_waiting_ -= holding.bytes;
    if (holding.bytes == 0) holdings_.erase(found);
}

}  // namespace dlaunch
