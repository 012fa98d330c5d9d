#pragma once

#include "common/os/blocking_call.hpp"
#include "rendezvousd/failover/leader_keys.hpp"

namespace dlaunch {

/// Takes part in an Election from the loop, so that a daemon whose loop hangs loses the lead.
class Elector {
public:
    /// `changed` is called whenever anything below may have. Throws a Failure if a file for TLS cannot be used.
    Elector(EventLoop& loop, EtcdSettings settings, const std::string& address, Callback changed);

    /// The term in which this daemon may serve at this very moment, or 0.
    [[nodiscard]] std::int64_t term() const;
    [[nodiscard]] const Election& election() const { return election_; }
    /// Why the latest request failed, or nothing.
    [[nodiscard]] const std::string& trouble() const { return trouble_; }
    /// With the member that answered last in front.
    [[nodiscard]] EtcdSettings settings() const;

    /// Runs work that may hold up the loop for longer than the lease, while a thread renews that term.
    void keep_term_during(std::int64_t term, const Callback& work);

private:
    struct Outcome {
        std::optional<Election::Answer> answer;
        std::string trouble;
        std::size_t member = 0;
    };

    void ask();
    void conclude(const Outcome& outcome);
    void watch_term();

    EtcdSettings settings_;
    LeaderRecord own_;
    Election election_;
    std::shared_ptr<LeaderKeys> keys_;
    Callback changed_;
    std::size_t member_ = 0;
    std::string trouble_;
    TimePoint trouble_since_;
    BlockingCall request_;
    Timer next_request_;
    Timer next_change_;
};

}  // namespace dlaunch
