#include "agent/diagnosis/error_file_reader.hpp"

#include "agent/diagnosis/error_file.hpp"
#include "agent/plan/hook_variables.hpp"
#include "agent/watch/hook_answer.hpp"

namespace dlaunch {

namespace {

/// The ranks' stop waits for this, and their output nearly always holds the same traceback.
constexpr Duration error_file_timeout = 20s;

ErrorFileReader::Tracebacks read_error_files(const ErrorFileReader::Files& files) {
    ErrorFileReader::Tracebacks tracebacks;
    for (const auto& [number, rank] : files) {
        tracebacks[number] = {read_error_file(rank.error_file).value_or(""),
                              read_last_trace(last_trace_file(rank.heartbeat_file))};
    }
    return tracebacks;
}

}  // namespace

void ErrorFileReader::then(Files files, Step step) {
    waiting_.push_back({std::move(files), std::move(step)});
    if (!in_step_) proceed();
}

void ErrorFileReader::clear() {
    waiting_.clear();
    deadline_.cancel();
    reading_.cancel();
}

void ErrorFileReader::proceed() {
    if (deadline_.pending()) return;
    while (!waiting_.empty() && (waiting_.front().files.empty() || reading_.pending())) run_first({});
    if (waiting_.empty()) return;
    deadline_.after(error_file_timeout, [this] { proceed(); });
    reading_.start([files = waiting_.front().files] { return read_error_files(files); },
                   [this](const Tracebacks& tracebacks) {
                       if (!deadline_.pending()) return;
                       deadline_.cancel();
                       run_first(tracebacks);
                       proceed();
                   });
}

void ErrorFileReader::run_first(const Tracebacks& tracebacks) {
    const Step step = std::move(waiting_.front().step);
    waiting_.pop_front();
    in_step_ = true;
    step(tracebacks);
    in_step_ = false;
}

}  // namespace dlaunch
