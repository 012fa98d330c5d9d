#include "agent/process/preloader.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {
namespace {

constexpr Duration fork_timeout = 30s;
/// The interpreter and -u.
constexpr std::ptrdiff_t interpreter_words = 2;

/// Blocks. Returns why the program cannot be preloaded, or nothing.
std::string write_template_script(const Command& command, const std::string& name,
                                  const std::filesystem::path& script) {
    if (!command.is_python || (command.words.size() == interpreter_words + 1 && !is_file(command.words.back())))
        return fmt::format("{} is not a Python file or module", quote(name));
    for (const auto& [path, text] :
         {std::pair{script, preload_script()}, {script.parent_path() / "preload_auto.py", preload_auto_script()}}) {
        const UniqueFd file{::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
        if (const int error = file ? write_all(file.get(), text) : errno; error != 0)
            return fmt::format("cannot write {}: {}", quote(path.native()), error_text(error));
    }
    return {};
}

std::string as_frame(const std::vector<std::string>& fields) {
    std::string frame = std::string(frame_header_bytes, '\0') + join(fields, {"\0", 1});
    seal_frame(frame);
    return frame;
}

std::string encode_order(const RankPlan& plan, const Environment& of_template) {
    std::string cpus;
    for (const int cpu : plan.cpus) cpus += fmt::format("{} ", cpu);
    std::vector<std::string> fields{std::to_string(::getpid()), cpus,
                                    std::to_string(std::ssize(plan.words) - interpreter_words)};
    fields.insert(fields.end(), plan.words.begin() + interpreter_words, plan.words.end());
    Environment changed;
    std::ranges::set_difference(plan.environment, of_template, std::inserter(changed, changed.end()));
    extend(fields, to_assignments(changed));
    for (const auto& [name, value] : of_template) {
        if (!plan.environment.contains(name)) fields.push_back(name);
    }
    return as_frame(fields);
}

}  // namespace

Preloader::Preloader(EventLoop& loop, KeeperLink& keeper, OutputSink& sink, const AgentSpec& spec, const Survey& survey,
                     SpawnRank start)
    : loop_{loop}, keeper_{keeper}, sink_{sink}, spec_{spec}, writing_script_{loop}, deadline_{loop} {
    const std::filesystem::path script = keeper.scratch_folder().path() / "preload.py";
    writing_script_.start([command = survey.command, name = spec.program.name,
                           script] { return write_template_script(command, name, script); },
                          [this, &survey, script, start = std::move(start)](const std::string& objection) {
                              try {
                                  if (objection.empty()) {
                                      start_template(survey, script, start);
                                  } else {
                                      give_up(objection);
                                  }
                              } catch (const Failure& failure) {
                                  give_up(failure.what());
                              }
                          });
}

void Preloader::start_template(const Survey& survey, const std::filesystem::path& script, SpawnRank order) {
    RankPlan plan = plan_template(spec_, survey, keeper_.scratch_folder().path());
    words_ = plan.words;
    plan.words.insert(plan.words.begin() + interpreter_words, {script.native(), join(spec_.preload, ",")});
    environment_ = std::move(plan.environment);
    order.rank = template_rank;
    order.words = std::move(plan.words);
    order.environment = to_assignments(environment_);
    order.cpus = std::move(plan.cpus);

    auto [near_end, far_end] = make_socket_pair();
    order_socket_.reset(::fcntl(near_end.get(), F_DUPFD_CLOEXEC, 0));
    if (!order_socket_) throw_errno("reach the process that imports them");
    orders_.emplace(loop_, order_socket_.get());
    keeper_.send(order, {far_end.get(), far_end.get(), far_end.get()});
    link_.emplace(loop_, std::move(near_end))
        .start({.data = [this](std::string_view bytes) { return receive(bytes); },
                .closed =
                    [this](const Transfer&) {
                        give_up(fmt::format("the process that imports them died{}{}", last_line_.empty() ? "" : ": ",
                                            last_line_));
                    }});
}

std::size_t Preloader::receive(std::string_view bytes) {
    const std::size_t whole = bytes.rfind('\n') + 1;
    for (const std::string& line : split(bytes.substr(0, whole), '\n')) {
        const std::vector<std::string> parts = words(line);
        if (parts.size() >= 2 && parts[0] == "dlaunch") {
            if (state_ != State::given_up) hear(parts, line);
        } else if (!parts.empty()) {
            last_line_ = printable(line);
        }
    }
    return whole;
}

void Preloader::hear(const std::vector<std::string>& words, std::string_view line) {
    const std::vector<std::string> rest{words.begin() + 2, words.end()};
    const std::string text = printable(trim(line.substr(line.find(words[1]) + words[1].size())), 400);
    if (words[1] == "ready") {
        state_ = State::ready;
        readers_ = from_assignments(rest);
        proceed();
    } else if (words[1] == "note") {
        if (spec_.verbosity >= 0) sink_.say(fmt::format("--preload auto on {} {}", this_host(), text));
    } else if (words[1] != "forked") {
        give_up(text);
    } else if (cancelled_orders_ > 0) {
        --cancelled_orders_;
    } else {
        adopt(rest);
    }
}

void Preloader::fork(std::vector<PreparedRank> ranks, Done done) {
    waiting_ = std::move(ranks);
    done_ = std::move(done);
    proceed();
}

void Preloader::proceed() {
    if (!done_) return;
    if (state_ == State::given_up) {
        std::exchange(done_, nullptr)(std::exchange(waiting_, {}));
    } else if (state_ == State::importing) {
        const Duration notice =
            spec_.stall_warning > 0ms ? std::min(spec_.stall_warning, spec_.join_timeout) : spec_.join_timeout;
        deadline_.after(notice, [this, notice] {
            if (spec_.verbosity >= 0)
                sink_.say(fmt::format("--preload is still importing on {} after {}", this_host(), describe(notice)));
            deadline_.after(spec_.join_timeout - notice,
                            [this] { give_up("the imports took longer than --join-timeout"); });
        });
    } else if (const std::string misreading = find_misreading(); !misreading.empty()) {
        give_up(misreading);
    } else {
        send_orders();
    }
}

std::string Preloader::find_misreading() const {
    const auto value = [](const Environment& environment, const std::string& name) {
        return environment.contains(name) ? std::optional{environment.at(name)} : std::nullopt;
    };
    for (const auto& [name, reader] : readers_) {
        for (const PreparedRank& rank : waiting_) {
            if (name == "sys.argv" ? rank.plan.words != words_
                                   : value(rank.plan.environment, name) != value(environment_, name))
                return fmt::format("the imports read {}, which differs between ranks or attempts (in {})",
                                   printable(name), printable(reader));
        }
    }
    return {};
}

void Preloader::send_orders() {
    if (!orders_) return;
    try {
        for (const PreparedRank& rank : waiting_) {
            Pipe gate = make_pipe();
            gates_.push_back(std::move(gate.write));
            std::vector descriptors{rank.streams[0].get(), rank.streams[1].get(), rank.streams[2].get(),
                                    gate.read.get()};
            if (rank.pmi_socket) descriptors.push_back(rank.pmi_socket.get());
            orders_->send(encode_order(rank.plan, environment_), descriptors);
        }
        orders_->send(as_frame({}));
        deadline_.after(fork_timeout, [this] { give_up("the process that imported them does not answer"); });
    } catch (const Failure& failure) {
        give_up(failure.what());
    }
}

void Preloader::adopt(const std::vector<std::string>& pids) {
    if (!done_ || pids.size() != gates_.size()) {
        give_up("a fork failed");
        return;
    }
    for (std::size_t index = 0; index < pids.size(); ++index) {
        keeper_.send(AdoptRank{waiting_[index].plan.rank, static_cast<int>(parse_integer(pids[index]).value_or(0))},
                     {gates_[index].get()});
    }
    gates_.clear();
    waiting_.clear();
    deadline_.cancel();
    std::exchange(done_, nullptr)({});
}

void Preloader::cancel() {
    if (!gates_.empty()) ++cancelled_orders_;
    gates_.clear();
    waiting_.clear();
    deadline_.cancel();
    done_ = nullptr;
}

void Preloader::give_up(const std::string& why) {
    if (std::exchange(state_, State::given_up) == State::given_up) return;
    sink_.say(fmt::format("--preload is off on {}: {}; ranks start in the ordinary way", this_host(), why));
    writing_script_.cancel();
    orders_.reset();
    keeper_.send(KillTemplate{});
    if (link_) link_->pause();
    gates_.clear();
    deadline_.cancel();
    proceed();
}

}  // namespace dlaunch
