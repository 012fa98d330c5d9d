#include "launcher/roles/role_main.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "agent/peer_agent.hpp"
#include "common/failure.hpp"
#include "common/net/link.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/frame.hpp"
#include "launcher/fan_out/fan_out.hpp"
#include "launcher/roles/role_messages.hpp"

namespace dlaunch {
namespace {

/// Sends a role's output to the supervisor, and takes that one's orders.
class RoleConsole final : public JobConsole {
public:
    RoleConsole(EventLoop& loop, UniqueFd socket, ReaderGone stop) : stop_{std::move(stop)}, review_{loop} {
        const auto closed = [this](const Transfer&) {
            link_.reset();
            held_ = {};
            review();
            stop_({.signal = SIGTERM, .host = this_host()});
        };
        link_.emplace(loop, std::move(socket))
            .start(job_frame_limit, {.frame = [this](std::string_view body) { receive(body); },
                                     .closed = closed,
                                     .drained = [this] { review(); }});
    }

    void send(const RoleMessage& message) {
        if (link_) link_->send(encode_role(message));
    }

    void write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) override {
        send(Output{rank, channel, std::string{bytes}, std::string{prefix}});
    }
    void say(const std::string& text) override { send(Note{text}); }
    /// That is the report, and the supervisor gives one for the whole job.
    void say_loudly(const std::string& /*text*/) override {}
    void show_count(const std::string& text, bool fleeting) override { send(RollCall{text, fleeting}); }

    [[nodiscard]] bool congested(Channel channel) const override {
        return (channel == Channel::errors ? held_.errors : held_.output) || unsent() > most_unsent_bytes;
    }

    void when_flushed(Callback flushed) override {
        flushed_ = std::move(flushed);
        review_.soon([this] { review(); });
    }

private:
    static constexpr std::size_t most_unsent_bytes = 256U << 10U;

    [[nodiscard]] std::size_t unsent() const { return link_ ? link_->held_bytes() : 0; }

    void receive(std::string_view body) {
        const auto message = decode_role(body);
        if (!message) return;
        std::visit(Overloaded{[this](const StopRequest& request) { stop_(request); },
                              // The job passes its own USR1 and USR2 on.
                              [](const SignalRanks& order) { ::kill(::getpid(), order.signal); },
                              [this](const HoldOutput& hold) {
                                  held_ = hold;
                                  review();
                              },
                              [](const auto&) {}},
                   *message);
    }

    void review() {
        notify_drained();
        if (flushed_ && (!link_ || link_->stream().unsent() == 0)) std::exchange(flushed_, nullptr)();
    }

    ReaderGone stop_;
    std::optional<Link> link_;
    HoldOutput held_;
    Callback flushed_;
    Timer review_;
};

/// Moves the link out of the way of the ranks, which get no input.
UniqueFd take_supervisor_link() {
    UniqueFd link = duplicate(STDIN_FILENO);
    const UniqueFd null{::open("/dev/null", O_RDWR | O_CLOEXEC)};
    if (!null) throw_errno("open /dev/null");
    ::dup2(null.get(), STDIN_FILENO);
    ::dup2(null.get(), STDOUT_FILENO);
    return link;
}

/// Blocks until the order is there, or the supervisor has gone.
RoleOrder read_role_order(int link) {
    const auto length = frame_length(read_all(link, frame_header_bytes).value_or(""));
    auto message = length ? decode_role(read_all(link, *length).value_or("")) : std::nullopt;
    if (!message || !std::holds_alternative<RoleOrder>(*message))
        reject_input("{} is for dlaunch's own use; to run roles, use --job FILE", role_process_flag);
    return std::get<RoleOrder>(std::move(*message));
}

int run_role_order(const RoleOrder& order, ReportFiles files) {
    const Environment environment = current_environment();
    if (order.starter.empty()) return run_peer_agent(order.spec, environment, std::move(files));
    const Plan plan{.mode = Plan::Mode::fan_out,
                    .spec = order.spec,
                    .nproc_given = order.nproc_given,
                    .starter = &find_starter(order.starter),
                    .missing_starter = order.missing_starter,
                    .hosts = order.hosts,
                    .whole_allocation = order.whole_allocation,
                    .beside_other_jobs = true,
                    .chose_master_port = order.chose_master_port,
                    .inside_task = order.inside_task,
                    .own_host = order.own_host};
    const Options options{.launcher_arguments = order.launcher_arguments, .sync = order.sync};
    return run_fan_out(plan, options, environment, std::move(files));
}

}  // namespace

int run_role_process() {
    const UniqueFd link = take_supervisor_link();
    const RoleOrder order = read_role_order(link.get());
    RoleConsole* console = nullptr;
    ReportFiles files;
    files.observer.open_console = [&](EventLoop& loop, JobConsole::ReaderGone stop) {
        auto made = std::make_unique<RoleConsole>(loop, duplicate(link.get()), std::move(stop));
        console = made.get();
        return made;
    };
    files.observer.running = [&] { console->send(RanksRun{}); };
    files.observer.ended = [&](const Verdict& verdict, const Progress& progress, const JobHistory& history) {
        const Duration stopping = history.attempts.empty() ? 0ms : history.attempts.back().lost.stopping;
        const Duration now = std::chrono::ceil<Duration>(Clock::now().time_since_epoch());
        console->send(RoleOutcome{verdict, progress, history, now - stopping});
    };
    try {
        return run_role_order(order, std::move(files));
    } catch (const Failure& failure) {
        write_all(link.get(), encode_role(RoleOutcome{{failure.code(), failure.what()}}));
        return failure.code();
    }
}

}  // namespace dlaunch
