#include <sys/socket.h>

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

private:
    // NOLINTNEXTLINE(readability-make-member-function-const): it advances the conversation.
    Environment ask(const std::string& request) {
        write_all(descriptor_, request + '\n');
        // Byte by byte: whatever follows belongs to the rank.
        std::string line;
        while (!line.ends_with('\n')) {
            const std::string byte = read_all(descriptor_, 1).value_or("");
            if (byte.empty()) throw Failure{exit_code::cannot_run, "PMI_FD is closed"};
            line += byte;
        }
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
