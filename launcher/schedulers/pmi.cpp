#include <sys/socket.h>

#include <algorithm>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/readiness.hpp"
#include "common/time.hpp"
#include "launcher/schedulers/process_manager.hpp"

namespace dlaunch {
namespace {

/// A client of version 1 of the PMI wire protocol: one line of NAME=VALUE words each way.
class Pmi final : public ProcessManager {
public:
    Pmi(int descriptor, int rank) : descriptor_{descriptor}, rank_{rank} {
        ask("cmd=init pmi_version=1 pmi_subversion=1");
        space_ = ask("cmd=get_my_kvsname")["kvsname"];
    }

    void put(const std::string& key, const std::string& value) override {
        ask(fmt::format("cmd=put kvsname={} key={}-{} value={}", space_, key, rank_, value));
    }

    void fence() override { ask("cmd=barrier_in"); }

    std::string get(int rank, const std::string& key) override {
        return ask(fmt::format("cmd=get kvsname={} key={}-{}", space_, key, rank))["value"];
    }

    std::string process_mapping() override {
        // Flux leaves out one that is too long, and then answers with an error and no value.
        return from_assignments(
            words(send(fmt::format("cmd=get kvsname={} key=PMI_process_mapping", space_))))["value"];
    }

private:
    /// Returns the line that answers.
    // NOLINTNEXTLINE(readability-make-member-function-const): it advances the conversation.
    std::string send(const std::string& request) {
        write_all(descriptor_, request + '\n');
        // Byte by byte: whatever follows belongs to the rank.
        std::string line;
        while (!line.ends_with('\n')) {
            const std::string byte = read_all(descriptor_, 1).value_or("");
            if (byte.empty()) throw Failure{exit_code::cannot_run, "PMI_FD is closed"};
            line += byte;
        }
        return line;
    }

    /// Returns the fields of the answer, and throws if that is an error.
    Environment ask(const std::string& request) {
        const std::string line = send(request);
        Environment reply = from_assignments(words(line));
        if (lookup(reply, "rc").value_or("0") != "0")
            throw Failure{exit_code::cannot_run, fmt::format("PMI answered {}", quote(trim(line)))};
        return reply;
    }

    int descriptor_;
    int rank_;
    std::string space_;
};

}  // namespace

std::unique_ptr<ProcessManager> connect_pmi(int descriptor, int rank) {
    return std::make_unique<Pmi>(descriptor, rank);
}

std::optional<int> count_tasks_beside(int rank, int size, std::string_view mapping) {
    constexpr std::string_view start = "(vector,";
    if (!mapping.starts_with(start) || rank >= size) return std::nullopt;
    std::string list{mapping.substr(start.size())};
    std::erase_if(list, [](char letter) { return letter == '(' || letter == ')'; });
    // Blocks of three: the first node, the number of nodes, and the tasks on each. They repeat until all are placed.
    std::vector<std::int64_t> numbers;
    for (const std::string& text : split(list, ',')) {
        const std::int64_t least = numbers.size() % 3 == 0 ? 0 : 1;
        numbers.push_back(parse_integer(text).value_or(-1));
        if (numbers.back() < least || numbers.back() > size) return std::nullopt;
    }
    if (numbers.size() % 3 != 0) return std::nullopt;

    std::vector<std::int64_t> node_of_task;
    for (std::size_t block = 0; std::ssize(node_of_task) < size; block = (block + 3) % numbers.size()) {
        const std::int64_t each = numbers[block + 2];
        for (std::int64_t task = 0; task < numbers[block + 1] * each && std::ssize(node_of_task) < size; ++task)
            node_of_task.push_back(numbers[block] + task / each);
    }
    return static_cast<int>(std::ranges::count(node_of_task, node_of_task[static_cast<std::size_t>(rank)]));
}

void finalize_pmi(int descriptor) {
    // If the rank has finalized, Hydra has closed its end and this does nothing.
    constexpr std::string_view request = "cmd=finalize\n";
    if (::send(descriptor, request.data(), request.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0) return;
    // Hydra fails if it cannot deliver its answer.
    if (becomes_ready(descriptor, POLLIN, Clock::now() + 2s)) {
        std::string discarded(256, '\0');
        ::recv(descriptor, discarded.data(), discarded.size(), MSG_DONTWAIT);
    }
}

}  // namespace dlaunch
