#pragma once

#include <set>
#include <string>

#include "rendezvousd/job/library_check.hpp"
#include "rendezvousd/job/master_search.hpp"
#include "rendezvousd/job/outbox.hpp"

namespace dlaunch {

/// The steps of an attempt before its ranks start: the first node opens a store, every node tries to reach it, and
/// with `--store rank0` the first node then frees the port.
///
///     opening [-> probing] [-> freeing] -> done
class AttemptSetup {
public:
    enum class Outcome {
        pending,
        /// The ranks can start.
        ready,
        /// Some node cannot reach the first, which may pass.
        try_again,
        /// Some node cannot reach the first.
        failed
    };

    /// `last_attempt` is the highest number that has been used.
    explicit AttemptSetup(int last_attempt = -1) : attempt_{last_attempt} {}

    /// Begins the next attempt, with the members of the round.
    void begin(const Membership& members, Outbox& outbox);
    /// Takes a member's answer. One that is not awaited is ignored.
    [[nodiscard]] Outcome receive(MemberId id, const JobMessage& answer, const Membership& members, Outbox& outbox,
                                  TimePoint now);

    /// The number of the latest attempt; -1 before the first.
    [[nodiscard]] int attempt() const { return attempt_; }
    /// After `Outcome::ready`: the order to start ranks, with the first node's placement.
    [[nodiscard]] Round round(const Membership& members, int restarts, bool fenced) const;
    /// After `Outcome::failed`.
    [[nodiscard]] Verdict failure() const;

private:
    enum class Step { opening, probing, freeing, done };

    void probe(const Membership& members, Outbox& outbox);
    Outcome conclude_probing(const Membership& members, Outbox& outbox, TimePoint now);
    Outcome use_address(std::string address, const Membership& members, Outbox& outbox);

    int attempt_;
    Step step_ = Step::done;
    MasterSearch search_;
    LibraryCheck libraries_;
    StoreOpened store_;
    /// Members that have yet to answer a Probe.
    std::set<MemberId> awaited_;
    std::string master_address_;
    /// Until when attempts that fail in probing are tried again.
    TimePoint retry_deadline_ = never;
};

}  // namespace dlaunch
