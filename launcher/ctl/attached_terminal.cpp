#include "launcher/ctl/attached_terminal.hpp"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "agent/io/console.hpp"
#include "agent/io/stdin_reader.hpp"
#include "agent/launch_messages.hpp"
#include "agent/process/job_signals.hpp"
#include "common/failure.hpp"
#include "common/net/link.hpp"
#include "launcher/ctl/job_choice.hpp"

namespace dlaunch {
namespace {

/// Ctrl-], as in telnet. No line editor misses it much.
constexpr char leave_key = '\x1d';
constexpr Duration open_timeout = 30s;
constexpr std::size_t input_piece_bytes = 16U << 10U;
/// Keys are read ahead of a rank that does not read, so that the one to leave is seen.
constexpr std::size_t most_bytes_read_ahead = 1U << 20U;

class AttachedTerminal {
public:
    AttachedTerminal(UniqueFd control_port, const RankState& rank)
        : rank_{rank.rank},
          name_{fmt::format("rank {} on {}", rank.rank, printable(rank.host))},
          console_{loop_, [this](const StopRequest&) { loop_.stop(); }},
          signals_{loop_, stopping_signals({}), [this](ReceivedSignal) { leave(); }},
          reader_{loop_, true, [this](const Input& input) { take(input); }},
          link_{std::in_place, loop_, std::move(control_port)} {
        console_.on_drained([this] {
            if (link_ && !console_.congested(Channel::output)) link_->stream().resume();
        });
        link_->start(launch_frame_limit, {.frame = [this](std::string_view body) { receive(body); },
                                          .closed = [this](const Transfer&) { end("its job has ended"); }});
        send({.kind = AttachRequest::Kind::open, .shape = find_terminal()});
        deadline_.after(open_timeout, [this] {
            fail(exit_code::deadline, fmt::format("no answer in {}; see `dlaunchctl logs`", describe(open_timeout)));
        });
    }

    bool run() {
        loop_.run();
        if (failure_) throw Failure{failure_->exit_code, failure_->reason};
        return state_ != State::elsewhere;
    }

private:
    enum class State { opening, attached, leaving, elsewhere };

    void send(AttachRequest request) {
        request.rank = rank_;
        if (link_) link_->send(encode_control(request));
    }

    void receive(std::string_view body) {
        using enum AttachReply::Kind;
        const auto message = decode_control(body);
        const auto* reply = message ? std::get_if<AttachReply>(&*message) : nullptr;
        // What comes before `opened` was meant for whoever was attached before.
        if (reply == nullptr || (state_ == State::opening && reply->kind != opened && !reply->is_last())) return;
        switch (reply->kind) {
            case opened:
                begin();
                show(reply->text);
                break;
            case output:
                show(reply->text);
                break;
            case wants_input:
                may_send_ = true;
                pass_input_on();
                break;
            case waits:
                if (input_ended_ && unsent_.empty() && may_send_) leave();
                break;
            case ended:
                end(reply->text);
                break;
            case refused:
                fail(no_such_job, reply->text);
                break;
            case elsewhere:
                state_ = State::elsewhere;
                loop_.stop();
                break;
        }
    }

    void begin() {
        state_ = State::attached;
        deadline_.cancel();
        pass_input_on();
        if (has_keys_) console_.say(fmt::format("attached to {}; Ctrl-] or Ctrl-C leaves it running", name_));
    }

    void show(std::string_view bytes) {
        console_.write(rank_, Channel::output, bytes, "");
        if (link_ && console_.congested(Channel::output)) link_->stream().pause();
    }

    void take(const Input& input) {
        if (state_ != State::attached) return;
        if (input.resized) send({.kind = AttachRequest::Kind::input, .shape = input.resized});
        const std::size_t key = has_keys_ ? input.bytes.find(leave_key) : std::string::npos;
        unsent_ += input.bytes.substr(0, key);
        // The end is not passed on, since a debugger would take it for the order to quit.
        input_ended_ |= input.end;
        pass_input_on();
        if (key != std::string::npos || (has_keys_ && input.end)) leave();
    }

    void pass_input_on() {
        if (!unsent_.empty() && std::exchange(may_send_, false)) {
            send({.kind = AttachRequest::Kind::input, .bytes = unsent_.substr(0, input_piece_bytes)});
            unsent_.erase(0, input_piece_bytes);
        }
        if (!input_ended_ && unsent_.size() < most_bytes_read_ahead) reader_.request();
    }

    void leave() { finish(fmt::format("left {}, which goes on", name_)); }

    void end(const std::string& why) {
        if (state_ == State::opening) {
            fail(no_such_job, why);
        } else {
            finish(fmt::format("left {}, since {}; `dlaunchctl logs` shows the rest", name_, why));
        }
    }

    void finish(const std::string& line) {
        link_.reset();
        if (std::exchange(state_, State::leaving) != State::attached) {
            loop_.stop();  // There is nothing to show, or a signal has come while the reader has stalled.
            return;
        }
        console_.say(line);
        console_.when_flushed([this] { loop_.stop(); });
    }

    void fail(int code, const std::string& why) {
        failure_ = {code, fmt::format("cannot attach to {}: {}", name_, why)};
        loop_.stop();
    }

    int rank_;
    std::string name_;
    bool has_keys_ = ::isatty(STDIN_FILENO) == 1;
    EventLoop loop_;
    Console console_;
    SignalWatch signals_;
    StdinReader reader_;
    std::optional<Link> link_;
    Timer deadline_{loop_};
    State state_ = State::opening;
    std::string unsent_;
    /// The rank has asked for a piece, and has not had it.
    bool may_send_ = false;
    bool input_ended_ = false;
    std::optional<Verdict> failure_;
};

}  // namespace

bool run_attached_terminal(UniqueFd control_port, const RankState& rank) {
    return AttachedTerminal{std::move(control_port), rank}.run();
}

}  // namespace dlaunch
