#include "launcher/roles/role_process.hpp"

#include <csignal>

#include "agent/process/keeper_session.hpp"
#include "common/failure.hpp"
#include "common/os/exec.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

/// What a role gets to end in, beyond its own timeouts.
constexpr Duration role_exit_allowance = 30s;
/// A keeper that is stuck in the kernel may hold the link open after the process has exited.
constexpr Duration role_link_allowance = 10s;

RoleOrder order_for(const PlannedRole& role, AgentSpec spec) {
    const Plan& plan = role.plan;
    std::vector<std::string> arguments = role.options.launcher_arguments;
    extend(arguments, plan.ssh_arguments);
    return {.spec = std::move(spec),
            .starter = plan.mode == Plan::Mode::fan_out ? std::string{plan.starter->name} : "",
            .missing_starter = plan.missing_starter,
            .hosts = plan.hosts,
            .nproc_given = plan.nproc_given,
            .whole_allocation = plan.whole_allocation,
            .chose_master_port = !role.options.spec.master_port,
            .inside_task = plan.inside_task,
            .own_host = plan.own_host,
            .launcher_arguments = std::move(arguments),
            .sync = role.options.sync};
}

}  // namespace

RoleProcess::RoleProcess(EventLoop& loop, std::pair<UniqueFd, UniqueFd> sockets, const Environment& environment)
    : child_{{.words = {own_executable(), std::string{role_process_flag}},
              .environment = environment,
              .conversation = sockets.second.get(),
              .own_session = !scheduler_goes_by_session(environment)}},
      link_{std::make_unique<Link>(loop, std::move(sockets.first))},
      errors_watch_{loop, child_.output()},
      deadline_{loop},
      ending_{loop} {}

RoleProcess::RoleProcess(EventLoop& loop, const PlannedRole& role, AgentSpec spec, const Environment& environment,
                         Handlers handlers)
    : RoleProcess{loop, make_socket_pair(), environment} {
    handlers_ = std::move(handlers);
    patience_ = spec.shutdown_timeout + spec.heartbeat_timeout + role_exit_allowance;
    const auto closed = [this](const Transfer&) {
        link_.reset();
        check_exit();
    };
    link_->start(launch_frame_limit, {.frame = [this](std::string_view body) { receive(body); }, .closed = closed});
    send(order_for(role, std::move(spec)));
    read_errors();
}

void RoleProcess::stop(const StopRequest& request) {
    send(request);
    child_.signal(SIGCONT);
    if (!deadline_.pending()) deadline_.after(patience_, [this] { lose_patience(); });
}

void RoleProcess::hold(HoldOutput hold) {
    if (std::exchange(held_, hold) != hold) send(hold);
}

void RoleProcess::check_exit() {
    if (!child_.exit_code()) return;
    if (!link_) {
        ending_.soon([this] { finish(); });
    } else if (!ending_.pending()) {
        ending_.after(role_link_allowance, [this] { finish(); });
    }
}

void RoleProcess::send(const RoleMessage& message) {
    if (link_) link_->send(encode_role(message));
}

void RoleProcess::receive(std::string_view body) {
    auto message = decode_role(body);
    if (!message) return;
    if (auto* outcome = std::get_if<RoleOutcome>(&*message)) {
        outcome_ = std::move(*outcome);
    } else {
        handlers_.message(*message);
    }
}

void RoleProcess::read_errors() {
    errors_watch_.when_readable([this] {
        if (child_.read_output(errors_)) read_errors();
    });
}

void RoleProcess::lose_patience() {
    if (held_ != HoldOutput{}) {
        // Its ranks are dead, so little output is left to hold.
        send(HoldOutput{});
        deadline_.after(role_exit_allowance, [this] {
            held_ = {};
            lose_patience();
        });
        return;
    }
    errors_ += fmt::format("\nit was killed, since it had not ended {} after it was told to stop", describe(patience_));
    child_.signal(SIGKILL);
}

void RoleProcess::finish() {
    const int code = child_.exit_code().value_or(exit_code::cannot_run);
    child_.read_output(errors_);
    RoleOutcome outcome = outcome_.value_or(RoleOutcome{});
    if (!outcome_ || (outcome.verdict.exit_code == 0 && code != 0 && !deadline_.pending())) {
        outcome.verdict = {exit_code::cannot_run,
                           fmt::format("lost its dlaunch on {}, which ended with code {}{}{}", this_host(), code,
                                       trim(errors_).empty() ? "" : "\n", printable_lines(trim(errors_)))};
    }
    std::exchange(handlers_.ended, nullptr)(std::move(outcome));
}

}  // namespace dlaunch
