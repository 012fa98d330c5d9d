#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/protocol/job_messages.hpp"
#include "rendezvousd/diagnosis/back_off.hpp"

namespace dlaunch {

namespace role_lifecycle {

struct StartRoles {};

struct StopRole {
    std::size_t role = 0;
    StopRequest request;
};

/// Every role has ended.
struct EndAttempt {
    Verdict verdict;
    /// The role whose failure ended it, if one did.
    std::optional<std::size_t> failed_role;
};

/// The job is over.
struct Finish {
    Verdict verdict;
};

using Action = std::variant<StartRoles, StopRole, EndAttempt, Finish, Note>;

}  // namespace role_lifecycle

/// Decides when a job's roles start and stop, whether they start again, and what the verdict is.
class RoleLifecycle {
public:
    struct Role {
        std::string name;
        bool service = false;
        std::vector<int> no_restart_on;
    };

    struct RoleEnd {
        Verdict verdict;
        /// It got as far as starting ranks.
        bool has_run = true;
        /// How long it took to end, from the first failure or the order to stop.
        Duration stopping{};
    };

    RoleLifecycle(std::vector<Role> roles, int max_restarts);

    /// The roles have their nodes, unless there is a failure.
    void survey_ended(const std::optional<Verdict>& failure, TimePoint now);
    void role_ended(std::size_t role, RoleEnd end, TimePoint now);
    void stop_requested(const StopRequest& request, TimePoint now);
    /// `dlaunchctl restart`, which costs no restart. Returns false unless the roles run.
    bool restart_requested(const std::string& host, TimePoint now);
    void advance_to(TimePoint now);

    [[nodiscard]] std::vector<role_lifecycle::Action> take_actions();
    [[nodiscard]] TimePoint next_deadline() const { return deadline_; }

    /// As `dlaunchctl` shows it.
    [[nodiscard]] std::string_view state() const;
    /// -1 before the first.
    [[nodiscard]] int attempt() const { return attempt_; }
    [[nodiscard]] int restarts() const { return restarts_; }
    /// What has become of a role in the latest attempt: "finished", "failed", "stopped" or "not started".
    [[nodiscard]] std::string_view outcome_of(std::size_t role) const;
    [[nodiscard]] const Verdict& verdict_of(std::size_t role) const { return runs_.at(role).verdict; }

private:
    enum class State { surveying, running, stopping, pausing, done };
    enum class RoleState { not_started, running, stopping, finished, failed, stopped };

    struct Run {
        RoleState state = RoleState::not_started;
        Verdict verdict;
        bool has_run = false;
        TimePoint began_to_end;
    };

    void start(TimePoint now);
    void stop_roles(const StopRequest& request, TimePoint now);
    void react_to_end(std::size_t role, TimePoint now);
    void excuse_services();
    void end_attempt(TimePoint now);
    void finish(Verdict verdict);
    [[nodiscard]] bool is_service_without_peer(std::size_t role) const;
    [[nodiscard]] bool is_alive(std::size_t role) const;
    [[nodiscard]] bool has_work_left() const;
    [[nodiscard]] std::optional<std::size_t> find_cause() const;
    [[nodiscard]] Verdict failure_verdict(std::size_t cause) const;
    [[nodiscard]] bool allows_restart() const;

    std::vector<Role> roles_;
    int max_restarts_;
    State state_ = State::surveying;
    int attempt_ = -1;
    int restarts_ = 0;
    TimePoint started_;
    /// When the roles were first told to stop.
    TimePoint told_;
    /// The end of a pause, or of the wait after a service has lost its peer.
    TimePoint deadline_ = never;
    BackOff back_off_;
    std::vector<Run> runs_;
    /// The roles that have failed in this attempt, the earliest first.
    std::vector<std::size_t> failures_;
    std::optional<StopRequest> stop_;
    /// Why the attempt is ending, if that is for `dlaunchctl restart`.
    std::string asked_restart_;
    std::vector<role_lifecycle::Action> actions_;
};

}  // namespace dlaunch
