#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "rendezvousd/blame.hpp"
#include "rendezvousd/library_check.hpp"
#include "rendezvousd/liveness.hpp"
#include "rendezvousd/master_search.hpp"
#include "rendezvousd/roster.hpp"

namespace dlaunch {

/// Names one connection to the daemon.
using LinkId = std::uint64_t;

struct Envelope {
    LinkId link = 0;
    JobMessage message;
};

/// The one arbiter of a job: it forms rounds, counts attempts and gives the verdict.
/// Events and time go in and messages come out; it has no sockets and no clock.
///
///     gathering -> opening -> probing [-> freeing] -> running -> stopping -> finished
///                     ^-------------------- restart ---------------'
class Job {
public:
    explicit Job(bool standing_daemon, std::vector<std::string> expected_hosts = {})
        : standing_{standing_daemon}, roster_{std::move(expected_hosts)} {}

    /// A link's first message. An agent that cannot be taken is sent a Verdict of its own.
    void join(LinkId link, Member member, TimePoint now);
    void receive(LinkId link, const JobMessage& message, TimePoint now);
    /// `deliberately`: the other end closed the link, which an agent does only by exiting.
    void link_closed(LinkId link, bool deliberately, TimePoint now);
    void advance_to(TimePoint now);

    [[nodiscard]] TimePoint next_deadline() const;
    [[nodiscard]] std::vector<Envelope> take_outbox();

    [[nodiscard]] const std::optional<Verdict>& verdict() const { return verdict_; }
    [[nodiscard]] bool knows(const std::string& agent) const { return roster_.find(agent).has_value(); }
    /// Nobody is left, or nobody has been heard for a whole lease.
    [[nodiscard]] bool deserted() const { return roster_.members().empty() || liveness_.cut_off(); }
    /// The job failed before everybody had come, and those still on their way should hear why.
    [[nodiscard]] bool expects_latecomers() const { return latecomers_ > 0; }
    /// Members that are connected and have not been declared lost.
    [[nodiscard]] std::size_t live_links() const { return by_link_.size(); }

private:
    enum class Phase { gathering, opening, probing, freeing, running, stopping, finished };

    struct Seat {
        std::optional<LinkId> link;
        Placement placement;
        /// Sent again if the member comes back on a new link.
        std::optional<JobMessage> last_order;
        bool lost = false;
    };

    void admit(LinkId link, Member member, TimePoint now);
    void resume(LinkId link, MemberId id, TimePoint now);
    void lose(MemberId id, std::string_view how, TimePoint now);

    /// Ends the job, or warns, if the nodes' reports give reason to.
    bool passes_checks();
    void begin_attempt();
    void begin_probing();
    void start_ranks();
    void stop_ranks(int signal, bool from_scheduler, TimePoint now);
    void break_off(TimePoint now);
    void end_attempt_if_over();
    void finish(const Verdict& verdict);

    void on(MemberId id, const Heartbeat& heartbeat, TimePoint now);
    void on(MemberId id, const StoreOpened& opened, TimePoint now);
    void on(MemberId id, const Probed& probed, TimePoint now);
    void on(MemberId id, const PortFreed& freed, TimePoint now);
    void on(MemberId id, const RankFailed& failure, TimePoint now);
    void on(MemberId id, const Ended& ended, TimePoint now);
    void on(MemberId id, const StopRequest& request, TimePoint now);
    void on(MemberId id, const Fault& fault, TimePoint now);
    void master_found(std::string address);

    void order(MemberId id, const JobMessage& message);
    void order_all(const JobMessage& message);
    void tell_all(const JobMessage& message);

    [[nodiscard]] bool ranks_run() const { return phase_ == Phase::running || phase_ == Phase::stopping; }
    [[nodiscard]] bool fenced() const;
    [[nodiscard]] const Join& terms() const { return roster_.at(order_.front()).join; }
    [[nodiscard]] std::vector<const Member*> members_in_order() const;
    [[nodiscard]] std::string describe_awaited() const;

    bool standing_;
    Roster roster_;
    Liveness liveness_;
    std::map<MemberId, Seat> seats_;
    std::unordered_map<LinkId, MemberId> by_link_;
    std::vector<MemberId> order_;

    Phase phase_ = Phase::gathering;
    int attempt_ = -1;
    int restarts_ = 0;
    /// Members whose answer the phase waits for.
    std::set<MemberId> awaited_;
    MasterSearch search_;
    LibraryCheck libraries_;
    StoreOpened store_;
    std::string master_address_;
    std::string ranks_per_node_;
    Blame blame_;
    std::set<int> signals_sent_;
    std::optional<Verdict> verdict_;
    int latecomers_ = 0;

    TimePoint gathering_since_;
    TimePoint join_deadline_ = never;
    TimePoint next_note_ = never;
    TimePoint culprit_deadline_ = never;

    std::vector<Envelope> outbox_;
};

}  // namespace dlaunch
