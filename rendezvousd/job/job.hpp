#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rendezvousd/job/membership.hpp"
#include "rendezvousd/job/outbox.hpp"
#include "rendezvousd/job/round_cycle.hpp"

namespace dlaunch {

/// The one arbiter of a job. It admits agents, decides what it means when one returns, leaves or is lost, and leaves
/// the rounds to its RoundCycle. Events and time go in and messages come out; it has no sockets and no clock.
class Job {
public:
    /// `wall_offset` is what the wall clock is ahead of the TimePoints. It dates the history.
    explicit Job(bool standing_daemon, std::vector<std::string> expected_hosts = {}, Duration wall_offset = {})
        : standing_{standing_daemon}, members_{std::move(expected_hosts)}, cycle_{standing_daemon, wall_offset} {}

    /// Goes on after a restart of the daemon, from records that are whole. Leases count from now, and agents say again
    /// what they have said in this attempt.
    Job(const SavedJob& saved, TimePoint now, Duration wall_offset = {});

    /// Takes a link's first message. An agent that cannot be admitted is sent a Verdict of its own.
    void join(LinkId link, const Join& join, const Route& route, TimePoint now);
    void receive(LinkId link, const JobMessage& message, TimePoint now);
    /// `deliberately`: the other end closed the link, which happens only once a node's ranks are dead.
    void link_closed(LinkId link, bool deliberately, TimePoint now);
    void advance_to(TimePoint now);
    /// Takes a suspension of the daemon out of the leases, and of the waits for nodes.
    void postpone(Duration pause);
    /// Answers a query. The asker need not be a member.
    void answer(LinkId asker, const Query& query, TimePoint now);
    void stop(const StopRequest& request, TimePoint now);
    /// Ends a job that nobody is heard from.
    void abandon(std::string_view why);

    /// What has changed since this was last asked. It must be saved before the outbox is sent.
    /// Nothing is saved before the first round, since until then the agents simply join again.
    [[nodiscard]] std::optional<JobChanges> take_changes();
    [[nodiscard]] std::vector<Envelope> take_outbox() { return outbox_.take(); }
    [[nodiscard]] TimePoint next_deadline() const;

    /// The job's header on disk, which is all that is kept of a job that has ended.
    [[nodiscard]] JobRecord record() const;
    [[nodiscard]] std::string describe_state() const;
    [[nodiscard]] Progress progress() const { return cycle_.progress(); }
    [[nodiscard]] std::optional<JobHistory> history(TimePoint now) const { return cycle_.history(now); }
    [[nodiscard]] const HistoryRecorder& recorder() const { return cycle_.recorder(); }
    /// Of the attempt that runs; at other times, an empty one.
    [[nodiscard]] const AttemptTimeline& timeline() const { return cycle_.attempt().timeline(); }
    [[nodiscard]] const JobSettings& settings() const { return members_.settings(); }
    [[nodiscard]] const std::optional<Verdict>& verdict() const { return cycle_.verdict(); }
    [[nodiscard]] bool knows(const std::string& agent) const { return members_.knows(agent); }
    [[nodiscard]] bool has_member(const std::string& agent) const { return members_.roster().find(agent).has_value(); }
    [[nodiscard]] std::size_t fence_bytes() const { return cycle_.attempt().fence_bytes(); }
    [[nodiscard]] bool has_open_inquiries() const { return cycle_.has_open_inquiries(); }
    /// The id of the launch that started its agents. Empty for a job of peers.
    [[nodiscard]] const std::string& launch() const { return launch_; }
    /// A time at which every member of the latest round was still with the job, if this daemon saw that round form.
    [[nodiscard]] std::optional<TimePoint> last_round_formed() const { return cycle_.last_round_formed(); }
    /// Whether its only node has no link, and may have finished and exited: it needs no daemon for that.
    [[nodiscard]] bool may_have_ended_alone() const { return is_alone() && live_links() == 0; }
    /// Whether nobody is left whose ranks could run, or nobody has been heard for a whole lease.
    [[nodiscard]] bool deserted(TimePoint now) const;
    /// Whether the job ended before everybody had come, so that those still on their way should hear why.
    [[nodiscard]] bool expects_latecomers() const { return latecomers_ > 0; }
    /// How many members are connected and have not been declared lost.
    [[nodiscard]] std::size_t live_links() const { return outbox_.links(); }

private:
    /// Returns false if the agent is to be treated as a newcomer.
    bool recognize(LinkId link, const Join& join, TimePoint now);
    [[nodiscard]] bool is_of_another_launch(const Join& join) const;
    /// Deals with a member whose lease ran out at its end only, as in an outage. It keeps its place.
    void revive(MemberId id, TimePoint now);
    void let_leave(MemberId id, const Verdict& verdict, TimePoint now);
    /// `confirmed`: its ranks are known to be dead. In a job that can go on, its lease is over if they are not.
    /// `silence`: for how long it had been missed.
    void lose(MemberId id, std::string_view how, bool confirmed, Duration silence, TimePoint now);
    void remove(MemberId id, const Verdict& why, JobMessage last_message);

    void on(MemberId id, const Heartbeat& heartbeat, TimePoint now);
    void on(MemberId id, const StopRequest& request, TimePoint now);
    void on(MemberId id, const Fault& fault, TimePoint now);
    /// Tells the job why it waits for nodes whose links have broken.
    void report_broken_links();
    /// Whether ranks run, and one node is the whole job.
    [[nodiscard]] bool is_alone() const;
    [[nodiscard]] TimePoint abandon_at() const;

    bool standing_;
    Membership members_;
    Outbox outbox_;
    RoundCycle cycle_;
    /// How many agents have yet to hear that the job ended while it was gathering.
    int latecomers_ = 0;
    std::string launch_;
    bool outcome_unknown_ = false;
    TimePoint report_broken_links_at_ = never;
};

}  // namespace dlaunch
