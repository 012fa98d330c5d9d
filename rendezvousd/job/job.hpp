#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "rendezvousd/diagnosis/blame.hpp"
#include "rendezvousd/diagnosis/job_symptoms.hpp"
#include "rendezvousd/job/back_off.hpp"
#include "rendezvousd/job/library_check.hpp"
#include "rendezvousd/job/liveness.hpp"
#include "rendezvousd/job/master_search.hpp"
#include "rendezvousd/job/records.hpp"
#include "rendezvousd/job/roster.hpp"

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
///                     ^----------------- regrouping <---------------'
class Job {
public:
    explicit Job(bool standing_daemon, std::vector<std::string> expected_hosts = {})
        : standing_{standing_daemon}, roster_{std::move(expected_hosts)} {}

    /// After a restart of the daemon. Leases count from now, and agents say again what they have said in this attempt.
    Job(const JobRecord& record, TimePoint now);

    /// A link's first message. An agent that cannot be taken is sent a Verdict of its own.
    void join(LinkId link, Member member, TimePoint now);
    void receive(LinkId link, const JobMessage& message, TimePoint now);
    /// `deliberately`: the other end closed the link, which happens only once a node's ranks are dead.
    void link_closed(LinkId link, bool deliberately, TimePoint now);
    void advance_to(TimePoint now);
    /// For somebody who is not a member.
    void answer(LinkId asker, const Query& query, TimePoint now);
    void stop(const StopRequest& request, TimePoint now);
    /// Ends a job that nobody is heard from.
    void abandon(std::string_view why);

    /// Whether the record has changed since this was last asked. It must be saved before the outbox is sent.
    /// A job that is still gathering is not worth saving: its agents simply join again.
    [[nodiscard]] bool take_changed() { return phase_ != Phase::gathering && std::exchange(changed_, false); }
    [[nodiscard]] JobRecord record() const;
    [[nodiscard]] std::string describe_state() const;
    [[nodiscard]] Progress progress() const;
    [[nodiscard]] const Join& terms() const { return roster_.terms(); }

    [[nodiscard]] TimePoint next_deadline() const;
    [[nodiscard]] std::vector<Envelope> take_outbox();

    [[nodiscard]] const std::optional<Verdict>& verdict() const { return verdict_; }
    [[nodiscard]] bool knows(const std::string& agent) const { return roster_.find(agent) || former_.contains(agent); }
    /// Nobody is left whose ranks could run, or nobody has been heard for a whole lease.
    [[nodiscard]] bool deserted(TimePoint now) const {
        return roster_.members().empty() ||
               (liveness_.cut_off() && now - liveness_.last_heard() >= terms().heartbeat_timeout);
    }
    /// The job ended before everybody had come, and those still on their way should hear why.
    [[nodiscard]] bool expects_latecomers() const { return latecomers_ > 0; }
    /// Members that are connected and have not been declared lost.
    [[nodiscard]] std::size_t live_links() const { return by_link_.size(); }

private:
    enum class Phase { gathering, regrouping, opening, probing, freeing, running, stopping, finished };

    /// A member of the round keeps its seat until the next one forms, even if it has gone from the roster.
    struct Seat {
        std::string host;
        int ranks = 1;
        std::optional<LinkId> link;
        /// Empty for a spare.
        std::optional<Placement> placement;
        /// Sent again if the member comes back on a new link.
        std::optional<JobMessage> last_order;
        /// Its ranks die when its lease ends.
        bool fenced = false;
        bool lost = false;
        /// It goes, with this verdict, once its ranks have ended.
        std::optional<Verdict> leaving;
        /// What it was told to stop with. Its own ranks get that, and the others TERM.
        std::optional<StopRequest> told;
        /// Its ranks whose failures have been counted.
        std::set<int> failed;
    };

    struct Former {
        int life = 0;
        Verdict why;
    };

    /// News that is being collected from every member.
    struct Inquiry {
        /// What for: trouble, or else a query.
        std::optional<JobSymptoms::Trouble> trouble;
        LinkId asker = 0;
        int query = 0;
        std::map<MemberId, RankStatus> answers;
        std::set<MemberId> awaited;
        TimePoint deadline;
    };

    // job.cpp: its messages, its clock and its end.
    [[nodiscard]] TimePoint abandon_at() const;
    void finish(Verdict verdict);
    void on(MemberId id, const Heartbeat& heartbeat, TimePoint now);
    void on(MemberId id, const StopRequest& request, TimePoint now);

    // job_members.cpp: who belongs to the job.
    /// False if the agent is to be treated as a newcomer.
    bool recognize(LinkId link, const Join& join, TimePoint now);
    [[nodiscard]] std::optional<Verdict> objection_to(const Member& newcomer) const;
    void admit(LinkId link, Member member, TimePoint now);
    void resume(LinkId link, MemberId id, TimePoint now);
    /// For a member whose lease ran out while the daemon's side of it did not, as in an outage. It keeps its place.
    void revive(MemberId id, int life, TimePoint now);
    /// `confirmed`: its ranks are known to be dead. In a job that can go on, its lease is over if they are not.
    void lose(MemberId id, std::string_view how, bool confirmed, TimePoint now);

    void let_leave(MemberId id, const Verdict& verdict, TimePoint now);
    void note_change(MemberId id, std::string why);
    void remove(MemberId id, const Verdict& why, const JobMessage& last_word);
    [[nodiscard]] bool can_do_without_one() const;
    void on(MemberId id, const Fault& fault, TimePoint now);

    // job_rounds.cpp: when a round forms, and of whom.
    void review_size(TimePoint now);
    void form_or_wait(TimePoint now);
    void form(const std::vector<MemberId>& round_members);
    /// Ends the job, or warns, if the nodes' reports give reason to.
    bool passes_checks();
    void grow(TimePoint now);
    void regroup(Duration pause, TimePoint now);
    void end_attempt_if_over(TimePoint now);
    [[nodiscard]] std::vector<MemberId> round_members() const;
    [[nodiscard]] std::string describe_shortage() const;

    // job_attempt.cpp: from an empty store to the last rank's end.
    void begin_attempt();
    void begin_probing();
    void master_found(std::string address, TimePoint now);
    void start_ranks(TimePoint now);
    void order_round();
    void stop_ranks(int signal, bool from_scheduler, TimePoint now);
    void break_off(TimePoint now);
    void on(MemberId id, const StoreOpened& opened, TimePoint now);
    void on(MemberId id, const Probed& probed, TimePoint now);
    void on(MemberId id, const PortFreed& freed, TimePoint now);
    void on(MemberId id, const RankFailed& failure, TimePoint now);
    void on(MemberId id, const RankFinished& finished, TimePoint now);
    void on(MemberId id, const Ended& ended, TimePoint now);
    [[nodiscard]] std::string describe_awaited() const;

    // job_record.cpp: to and from the disk.
    void restore_attempt(const JobRecord& record, TimePoint now);

    // job_inquiry.cpp: stalls, hangs and queries.
    void look_for_trouble(TimePoint now);
    void inquire(Inquiry inquiry, Depth depth, TimePoint now);
    void conclude_inquiries(TimePoint now);
    void conclude(const Inquiry& inquiry, TimePoint now);
    void declare_hang(const RankStatus& status, TimePoint now);
    void on(MemberId id, const Symptoms& symptoms, TimePoint now);
    void on(MemberId id, const Query& query, TimePoint now);
    void on(MemberId id, const RankStatus& status, TimePoint now);
    [[nodiscard]] RankStatus compile(const Inquiry& inquiry) const;

    void order(MemberId id, const JobMessage& message);
    void order_all(const JobMessage& message);
    /// To spares too. The first that can be reached takes the lead.
    template <class Message>
    void tell_all(Message message);
    void announce(std::string text);
    [[nodiscard]] bool forming() const { return phase_ == Phase::gathering || phase_ == Phase::regrouping; }
    [[nodiscard]] bool ranks_run() const { return phase_ == Phase::running || phase_ == Phase::stopping; }
    [[nodiscard]] bool fenced() const;

    bool standing_;
    Roster roster_;
    Liveness liveness_;
    std::map<MemberId, Seat> seats_;
    std::unordered_map<LinkId, MemberId> by_link_;
    std::unordered_map<std::string, Former> former_;
    /// The members of the latest round.
    std::vector<MemberId> order_;
    /// It is elastic, or has had a spare.
    bool resilient_ = false;

    Phase phase_ = Phase::gathering;
    int attempt_ = -1;
    int restarts_ = 0;
    BackOff back_off_;
    /// Members whose answer the phase waits for.
    std::set<MemberId> awaited_;
    MasterSearch search_;
    LibraryCheck libraries_;
    StoreOpened store_;
    std::string master_address_;
    std::string ranks_per_node_;
    /// The latest Round, with the first node's placement, and the latest Stop of it.
    Round round_{.attempt = -1, .placement = {.nodes = 0, .world_size = 0}};
    std::optional<Stop> stop_;

    Blame blame_;
    std::set<int> signals_sent_;
    /// Why the members change after this attempt.
    std::string change_;
    /// Ranks may have failed because of it.
    bool change_may_harm_ = false;
    /// The ranks were stopped for that change, so their failures mean nothing.
    bool stopped_for_change_ = false;
    /// A member has gone that the job cannot do without.
    bool doomed_ = false;
    std::optional<Verdict> verdict_;
    int latecomers_ = 0;

    JobSymptoms symptoms_;
    std::map<int, Inquiry> inquiries_;
    int last_inquiry_ = 0;

    TimePoint phase_began_;
    TimePoint join_deadline_ = never;
    /// When the round forms, or grows, with those that have come.
    TimePoint last_call_ = never;
    TimePoint pause_end_;
    TimePoint next_note_ = never;
    TimePoint next_count_ = never;
    TimePoint culprit_deadline_ = never;
    TimePoint probing_deadline_ = never;
    bool changed_ = false;
    std::vector<Envelope> outbox_;
};

}  // namespace dlaunch
