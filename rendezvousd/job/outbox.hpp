#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "rendezvousd/job/membership.hpp"

namespace dlaunch {

/// Names one connection to the daemon.
using LinkId = std::uint64_t;

struct Envelope {
    LinkId link = 0;
    JobMessage message;
};

/// The messages that a job has to send, and the link that leads to each member.
///
/// An order is a message that an agent must act on. Each member's latest is kept, and sent again on a new link.
class Outbox {
public:
    Outbox() = default;
    /// For a restored job. It keeps orders for the members until they call again.
    explicit Outbox(const Membership& members);

    /// Makes `link` the member's only one, and repeats its latest order there.
    void connect(MemberId id, LinkId link);
    /// Returns the member whose link that was.
    std::optional<MemberId> disconnect(LinkId link);
    void forget_order(MemberId id) { recipients_.at(id).last_order.reset(); }
    /// Sends a member its last message. Later ones to it are dropped.
    void remove(MemberId id, JobMessage last_message);

    void send(LinkId link, JobMessage message) { envelopes_.push_back({link, std::move(message)}); }
    /// Returns whether the member has a link. Without one, the message is dropped.
    bool tell(MemberId id, const JobMessage& message);
    /// Tells the round and then the spares. Only the first that has a link gets the message's `lead`.
    void tell_all(const Membership& members, JobMessage message);
    /// Has every agent show a line to its user.
    void announce(const Membership& members, std::string text) { tell_all(members, Note{std::move(text)}); }
    /// Gives every agent the history for its report. The first gets it whole; in a large job the others get its end.
    void share_history(const Membership& members, JobHistory history);
    void order(MemberId id, const JobMessage& message);

    [[nodiscard]] std::optional<MemberId> member_at(LinkId link) const;
    [[nodiscard]] bool has_link(MemberId id) const { return recipients_.at(id).link.has_value(); }
    [[nodiscard]] std::size_t links() const { return by_link_.size(); }
    [[nodiscard]] std::vector<Envelope> take() { return std::exchange(envelopes_, {}); }

private:
    struct Recipient {
        std::optional<LinkId> link;
        std::optional<JobMessage> last_order;
    };

    std::unordered_map<MemberId, Recipient> recipients_;
    std::unordered_map<LinkId, MemberId> by_link_;
    std::vector<Envelope> envelopes_;
};

}  // namespace dlaunch
