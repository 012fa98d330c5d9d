#include "rendezvousd/server/held_messages.hpp"

#include "common/failure.hpp"
#include "common/text.hpp"

namespace dlaunch {

namespace {

/// A healthy disk commits in milliseconds.
constexpr Duration slow_commit = 1s;

bool ends_ranks(const JobMessage& order) {
    return std::holds_alternative<Stop>(order) || std::holds_alternative<Verdict>(order) ||
           std::holds_alternative<Dismissed>(order);
}

}  // namespace

bool needs_no_save(const JobMessage& message) {
    if (const auto* status = std::get_if<RankStatus>(&message)) return !status->intervention;
    return std::holds_alternative<HeartbeatAck>(message) || std::holds_alternative<Inquire>(message) ||
           std::holds_alternative<FenceResult>(message);
}

void HeldMessages::hold(const JobMessage& message, TimePoint now) {
    if (!is_order(message)) return;
    if (orders_++ == 0) since_ = now;
    if (ends_ranks(message)) ++endings_;
}

void HeldMessages::release(const JobMessage& message, TimePoint now) {
    if (!is_order(message)) return;
    --orders_;
    since_ = now;
    if (ends_ranks(message)) --endings_;
}

std::optional<Delayed> HeldMessages::notice(const std::string& trouble, TimePoint now) const {
    if (orders_ == 0 || (trouble.empty() && now - since_ < slow_commit)) return std::nullopt;
    return Delayed{trouble.empty()
                       ? fmt::format("the disk of rendezvousd on {} does not answer; ask its administrator to check it",
                                     this_host())
                       : trouble,
                   endings_ > 0};
}

}  // namespace dlaunch
