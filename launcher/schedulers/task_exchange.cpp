#include "launcher/schedulers/task_exchange.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/net/interfaces.hpp"
#include "common/net/socket.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/random.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view failed_mark = "!";

/// What the first task tells the others: "crowded,job id,key,address,address...".
std::string make_announcement(ProcessManager& manager, const TaskGroup& tasks) {
    bool crowded = tasks.crowded;
    for (int rank = 1; rank < tasks.size && !crowded; ++rank) crowded = manager.get(rank, "dlaunch-crowded") == "1";
    std::vector<std::string> addresses = outward_addresses(list_interfaces());
    addresses.resize(std::min<std::size_t>(addresses.size(), 12));  // Hydra takes 1024 bytes.
    if (addresses.empty()) addresses = {Address::loopback().text()};
    return fmt::format("{},{}-{},{},{}", crowded ? 1 : 0, tasks.scheduler->name, random_hex(8), random_hex(32),
                       join(addresses, ","));
}

}  // namespace

TaskExchange::~TaskExchange() {
    if (pmi_descriptor_) finalize_pmi(*pmi_descriptor_);
}

void TaskExchange::consult(TaskGroup& tasks) {
    const auto descriptor = lookup_number(environment_, "PMI_FD");
    if (descriptor && ::fcntl(*descriptor, F_GETFD) >= 0) pmi_descriptor_ = descriptor;
    if (!pmi_descriptor_ && !lookup(environment_, "PMIX_NAMESPACE")) return;

    // With PMIx's shared-memory stores, the job's data goes when as many clients have left as the node has
    // tasks, and a later MPI_Init would fail. All clients of a job must use one kind of store.
    constexpr const char* store_variable = "PMIX_GDS_MODULE";
    if (!pmi_descriptor_) environment_[store_variable] = "hash";

    // A PMIx client that leaves is taken out of its node's open fences, and out of all later ones if the server sees
    // it go before noting that it had finalized. MPI_Init then hangs or lacks a peer, so ours outstays the ranks.
    std::function<void()> before_exit;
    if (!pmi_descriptor_) before_exit = [this] { manager_.reset(); };

    // In a process of its own: libpmix starts threads, and neither service has timeouts.
    const auto work = [&] {
        ::setenv(store_variable, "hash", 1);
        return converse(tasks);
    };
    const std::string text = await_answer(helper_.emplace(work, pmi_descriptor_.value_or(-1), before_exit), tasks);
    if (!before_exit) helper_.reset();
    const std::vector<std::string> fields = split(text, ',');
    if (text.starts_with(failed_mark) || fields.size() < 6) {
        tasks.exchange_error = text.empty() ? "its process manager crashed" : text.substr(failed_mark.size());
        return;
    }
    tasks.size = static_cast<int>(parse_integer(fields[0]).value_or(tasks.size));
    tasks.tasks_here = static_cast<int>(parse_integer(fields[1]).value_or(tasks.tasks_here));
    tasks.crowded = fields[2] == "1";
    tasks.job_id = fields[3];
    tasks.secret = fields[4];
    if (!tasks.one_host) tasks.first_task_at = {fields.begin() + 5, fields.end()};
}

std::string TaskExchange::converse(TaskGroup tasks) {
    try {
        manager_ = pmi_descriptor_ ? connect_pmi(*pmi_descriptor_, tasks.rank) : connect_pmix(environment_);
        if (!manager_) return fmt::format("{}libpmix.so.2 was not found", failed_mark);
        if (tasks.size == 0) tasks.size = manager_->count_tasks();  // No variable of PALS has it.
        manager_->put("dlaunch-crowded", tasks.crowded ? "1" : "0");
        manager_->fence();
        std::string announcement;
        if (tasks.rank == 0) {
            announcement = make_announcement(*manager_, tasks);
            manager_->put("dlaunch-first", announcement);
        }
        manager_->fence();
        if (tasks.rank != 0) announcement = manager_->get(0, "dlaunch-first");
        const std::string mapping = tasks.tasks_here_is_guess ? manager_->process_mapping() : "";
        manager_->fence();  // The first task must not end before everybody has read.
        return fmt::format("{},{},{}", tasks.size,
                           count_tasks_beside(tasks.rank, tasks.size, mapping).value_or(tasks.tasks_here),
                           announcement);
    } catch (const std::exception& error) {
        return fmt::format("{}{}", failed_mark, error.what());
    }
}

std::string TaskExchange::await_answer(HelperProcess& helper, const TaskGroup& tasks) const {
    const std::string awaited = fmt::format("all of {}'s {}tasks to start dlaunch", tasks.scheduler->task_command,
                                            tasks.size > 0 ? fmt::format("{} ", tasks.size) : "");
    const TimePoint deadline = Clock::now() + timeout_;
    while (true) {
        if (auto answer = helper.await(std::min(deadline, Clock::now() + 5s))) return std::move(*answer);
        if (Clock::now() >= deadline)
            throw Failure{exit_code::deadline,
                          fmt::format("--join-timeout passed waiting for {}; see the others' output", awaited)};
        if (tasks.local_rank == 0) Log{"dlaunch"}.say(fmt::format("{} is waiting for {}", this_host(), awaited));
    }
}

}  // namespace dlaunch
