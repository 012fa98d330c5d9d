#include "launcher/fan_out/node_claim.hpp"

#include <unistd.h>

#include <csignal>
#include <map>
#include <utility>

#include "agent/process/job_signals.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "agent/report/known_history.hpp"
#include "agent/sweep/ancestors.hpp"
#include "agent/sweep/claim_watch.hpp"
#include "agent/sweep/slurm_steps.hpp"
#include "common/log.hpp"
#include "common/os/readiness.hpp"
#include "common/os/signals.hpp"
#include "common/os/thread.hpp"
#include "common/protocol/verdicts.hpp"
#include "launcher/plan/sweep_plan.hpp"
#include "launcher/schedulers/slurm.hpp"

namespace dlaunch {
namespace {

/// How long another job's agent gets to count its node's GPUs, and how often to look whether it has.
constexpr Duration counting_patience = 5s;
constexpr Duration counting_look = 50ms;
constexpr Duration stopped_report_timeout = 10s;

/// Looks for a plan's nodes among the claims, and claims them.
class NodeSearch {
public:
    NodeSearch(const Plan& plan, const Environment& environment, NodeRequest request)
        : plan_{plan},
          environment_{environment},
          request_{std::move(request)},
          board_{plan.spec.scheduler_job, environment} {}

    /// Returns whether the nodes are claimed.
    bool try_to_claim() {
        UniqueFd turn = board_.take_turn();
        others_ = board_.read();
        // A job that is alone asks nothing.
        if (may_ask_slurm_ && (!others_.empty() || (has_choice() && runs_beside_srun()))) {
            turn.reset();
            ask_slurm();
            turn = board_.take_turn();
            others_ = board_.read();
        }
        choice_ = choose_nodes(request_, others_);
        if (awaits_count() || awaits_room()) return false;

        Claim claim{.job = plan_.spec.claim_id, .holder = describe_holder(plan_.spec)};
        for (const std::size_t node : choice_.nodes) {
            const NodeOption& option = request_.options[node];
            claim.nodes.push_back({option.host, option.gpus, option.is_chosen()});
        }
        board_.post(slot_, std::move(claim));
        return true;
    }

    /// Returns the request that has ended the wait, unless the nodes are claimed.
    std::optional<StopRequest> wait() {
        hold_job_signals(plan_.spec.stop_signals);
        EventLoop loop;
        std::optional<StopRequest> stopped;
        const auto stop = [&](const StopRequest& request) {
            stopped = request;
            loop.stop();
        };
        const JobSignals signals{loop, stop, [](const SignalRanks&) {}, plan_.spec.stop_signals};
        const ControlPort control{loop, plan_.spec, "launcher", plan_.spec.claim_id, ControlPort::while_waiting(stop)};
        ClaimWatch watch{loop};
        await_change(loop, watch);
        loop.run();
        return stopped;
    }

    [[nodiscard]] const ClaimSlot& slot() const { return slot_; }
    [[nodiscard]] const NodeRequest& request() const { return request_; }
    [[nodiscard]] const NodeChoice& choice() const { return choice_; }

private:
    [[nodiscard]] bool has_choice() const { return request_.least < request_.options.size(); }

    [[nodiscard]] bool awaits_count() const {
        const bool matters = has_choice() || plan_.spec.waits_for_gpus || plan_.starter == &srun_starter;
        return choice_.is_provisional && matters && Clock::now() < began_ + counting_patience;
    }

    [[nodiscard]] bool awaits_room() const {
        return plan_.spec.waits_for_gpus && choice_.fit == NodeChoice::Fit::later;
    }

    void ask_slurm() {
        may_ask_slurm_ = false;
        const std::map<std::string, SlurmNode> nodes = ask_slurm_about_nodes(environment_);
        for (std::size_t node = 0; node < request_.options.size(); ++node) {
            const auto found = nodes.find(plan_.candidates.at(node).name);
            if (found == nodes.end()) continue;
            request_.options[node].granted = found->second.gpus;
            request_.options[node].has_step = found->second.has_step;
        }
        began_ = Clock::now();
    }

    void await_change(EventLoop& loop, ClaimWatch& watch) {
        const bool counts = awaits_count();
        // A reader that has stalled must not hold up the signals.
        if (!counts && awaits_room() && has_yet_to_say_ && becomes_ready(STDERR_FILENO, POLLOUT, Clock::now())) {
            has_yet_to_say_ = false;
            Log{"dlaunch"}.say("waiting for " + describe_lack(request_, choice_));
        }
        watch.wait(others_, counts || !awaits_room() ? counting_look : ClaimWatch::usual_look, [this, &loop, &watch] {
            if (try_to_claim()) {
                loop.stop();
            } else {
                await_change(loop, watch);
            }
        });
    }

    const Plan& plan_;
    const Environment& environment_;
    NodeRequest request_;
    ClaimBoard board_;
    ClaimSlot slot_;
    std::vector<Claim> others_;
    NodeChoice choice_;
    TimePoint began_ = Clock::now();
    bool may_ask_slurm_ = plan_.starter == &srun_starter;
    bool has_yet_to_say_ = plan_.spec.verbosity >= 0;
};

Verdict give_up_waiting(const StopRequest& request, const Plan& plan, const ReportFiles& files) {
    Verdict verdict = stop_verdict(request);
    run_within(stopped_report_timeout, [files, verdict, job = plan.spec.job_id] {
        for (const std::string& complaint : files.write(job, verdict, {}, known_history(std::nullopt, verdict, {})))
            Log{"dlaunch"}.say(complaint);
    });
    Log{"dlaunch"}.say(verdict.reason);
    return verdict;
}

}  // namespace

ClaimedNodes claim_nodes(Plan& plan, const Options& options, const Environment& environment, ReportFiles& files) {
    if (plan.spec.claim_id.empty() || plan.candidates.empty()) return {};
    const auto request =
        request_nodes(plan, options, environment, [&] { return variables_from_scheduler(plan.spec.scheduler_job); });
    if (!request) return {};

    ignore_signal(SIGXFSZ);  // `ulimit -f` also holds for a claim's file.
    NodeSearch search{plan, environment, *request};
    if (!search.try_to_claim()) {
        if (const auto stopped = search.wait()) return {.stopped = give_up_waiting(*stopped, plan, files)};
        files.started = Clock::now();
    }
    const std::string warning = follow_choice(search.request(), search.choice(), options, plan);
    if (!warning.empty() && plan.spec.verbosity >= 0) Log{"dlaunch"}.warn(warning);
    files.observer.gpus_taken = [slot = search.slot()](const GpuUse& use) { slot.amend(use); };
    return {.slot = search.slot()};
}

}  // namespace dlaunch
