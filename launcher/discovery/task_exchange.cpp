#include "launcher/discovery/task_exchange.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "common/descriptor.hpp"
#include "common/failure.hpp"
#include "common/interfaces.hpp"
#include "common/random.hpp"
#include "common/socket.hpp"
#include "launcher/discovery/process_manager.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view failed_mark = "!";

/// "crowded,job id,key,address,address...", from the first task.
std::string make_announcement(ProcessManager& manager, const TaskGroup& tasks) {
    bool crowded = tasks.crowded;
    for (int rank = 1; rank < tasks.size && !crowded; ++rank) crowded = manager.get(rank, "dlaunch-crowded") == "1";
    std::vector<std::string> addresses = outward_addresses(list_interfaces());
    addresses.resize(std::min<std::size_t>(addresses.size(), 12));  // Hydra takes 1024 bytes.
    if (addresses.empty()) addresses = {Address::loopback().text()};
    return cat(crowded ? 1 : 0, ",mpi-", random_hex(8), ',', random_hex(32), ',', join(addresses, ","));
}

}  // namespace

TaskExchange::~TaskExchange() {
    if (pmi_descriptor_) finalize_pmi(*pmi_descriptor_);
}

void TaskExchange::consult(TaskGroup& tasks) {
    const auto descriptor = lookup_number(environment_, "PMI_FD");
    if (descriptor && ::fcntl(*descriptor, F_GETFD) >= 0) pmi_descriptor_ = descriptor;
    if (!pmi_descriptor_ && !lookup(environment_, "PMIX_NAMESPACE")) return;

    // With PMIx's shared-memory stores, the job's data goes when its first client leaves, and MPI_Init would
    // then fail. All clients of a job must use one kind of store.
    constexpr const char* store_variable = "PMIX_GDS_MODULE";
    if (!pmi_descriptor_) environment_[store_variable] = "hash";

    // In a process of its own: libpmix starts threads, and neither service has timeouts.
    Pipe answer = make_pipe();
    const pid_t helper = ::fork();
    if (helper < 0) throw_errno("start a process on ", this_host());
    if (helper == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::setenv(store_variable, "hash", 1);
        write_all(answer.write.get(), converse(tasks));
        ::_exit(0);
    }
    answer.write.reset();
    const std::optional<std::string> text = await_answer(answer.read.get(), tasks);
    if (!text) ::kill(helper, SIGKILL);
    ::waitpid(helper, nullptr, 0);

    if (!text) {
        throw Failure{exit_code::deadline, cat("--join-timeout passed: not all of mpirun's ", tasks.size,
                                               " tasks have started dlaunch; see the others' output")};
    }
    const std::vector<std::string> fields = split(*text, ',');
    if (text->starts_with(failed_mark) || fields.size() < 4) {
        tasks.exchange_error = text->empty() ? "its process manager crashed" : text->substr(failed_mark.size());
        return;
    }
    tasks.crowded = fields[0] == "1";
    tasks.job_id = fields[1];
    tasks.secret = fields[2];
    tasks.first_task_at = {fields.begin() + 3, fields.end()};
}

std::string TaskExchange::converse(const TaskGroup& tasks) const {
    try {
        const auto manager = pmi_descriptor_ ? connect_pmi(*pmi_descriptor_, tasks.rank) : connect_pmix(environment_);
        if (!manager) return cat(failed_mark, "libpmix.so.2 was not found");
        manager->put("dlaunch-crowded", tasks.crowded ? "1" : "0");
        manager->fence();
        std::string announcement;
        if (tasks.rank == 0) {
            announcement = make_announcement(*manager, tasks);
            manager->put("dlaunch-first", announcement);
        }
        manager->fence();
        if (tasks.rank != 0) announcement = manager->get(0, "dlaunch-first");
        manager->fence();  // The first task must stay until everybody has read.
        return announcement;
    } catch (const std::exception& error) {
        return cat(failed_mark, error.what());
    }
}

std::optional<std::string> TaskExchange::await_answer(int from_helper, const TaskGroup& tasks) const {
    const TimePoint deadline = Clock::now() + timeout_;
    pollfd answered{from_helper, POLLIN, 0};
    while (::poll(&answered, 1, poll_timeout(std::min(deadline, Clock::now() + 5s))) <= 0) {
        if (Clock::now() >= deadline) return std::nullopt;
        if (tasks.local_rank == 0) {
            write_all(STDERR_FILENO, cat("dlaunch: ", this_host(), " is waiting for all of mpirun's ", tasks.size,
                                         " tasks to start dlaunch\n"));
        }
    }
    return read_all(from_helper, 65536).value_or("");
}

}  // namespace dlaunch
