#include "agent/mpi/pmix_server.hpp"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "agent/mpi/pmix_abi.hpp"
#include "agent/mpi/pmix_library.hpp"
#include "agent/mpi/pmix_messages.hpp"
#include "agent/process/signal_timer.hpp"
#include "common/failure.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {
namespace {

using OperationDone = void (*)(int status, void* context);
using Release = void (*)(void* context);
using FenceDone = void (*)(int status, const char* data, std::size_t size, void* context, Release,
                           void* release_context);

/// The link to the agent. The library's threads make calls, and the main thread takes the answers.
class AgentCalls {
public:
    using Finish = std::function<void(std::string)>;

    /// The library's callbacks have no argument to carry it.
    static AgentCalls& instance() {
        static AgentCalls calls;
        return calls;
    }

    void tell(const PmixMessage& message) {
        const std::scoped_lock lock{writing_};
        write_all(socket_.get(), encode_pmix(message));
    }

    int call(PmixCall call, Finish finish) {
        {
            const std::scoped_lock lock{listing_};
            call.id = ++last_id_;
            unanswered_[call.id] = std::move(finish);
        }
        tell(call);
        return pmix::success;
    }

    void finish(PmixAnswer answer) {
        std::unique_lock lock{listing_};
        const auto entry = unanswered_.extract(answer.id);
        lock.unlock();
        if (entry) entry.mapped()(std::move(answer.bytes));
    }

    /// Blocks. Empty once the agent has hung up.
    [[nodiscard]] std::optional<PmixMessage> next_message() const {
        const auto length = frame_length(read_all(socket_.get(), frame_header_bytes).value_or(""));
        return length ? decode_pmix(read_all(socket_.get(), *length).value_or("")) : std::nullopt;
    }

private:
    /// What the library prints must not get among the frames.
    AgentCalls() : socket_{duplicate(STDIN_FILENO)} { ::dup2(STDERR_FILENO, STDOUT_FILENO); }

    UniqueFd socket_;
    std::mutex writing_;
    std::mutex listing_;
    std::int64_t last_id_ = 0;
    std::map<std::int64_t, Finish> unanswered_;
};

int call_about_rank(PmixCall::Kind kind, const pmix::Process& process, int code, OperationDone done, void* context) {
    return AgentCalls::instance().call({.kind = kind, .rank = static_cast<int>(process.rank), .code = code},
                                       [=](const std::string& /*bytes*/) {
                                           if (done != nullptr) done(pmix::success, context);
                                       });
}

int on_connected(const pmix::Process* process, void* /*object*/, OperationDone done, void* context) {
    return call_about_rank(PmixCall::Kind::connected, *process, 0, done, context);
}

int on_finalized(const pmix::Process* process, void* /*object*/, OperationDone done, void* context) {
    return call_about_rank(PmixCall::Kind::finalized, *process, 0, done, context);
}

int on_abort(const pmix::Process* process, void* /*object*/, int code, const char* /*message*/,
             const pmix::Process* /*targets*/, std::size_t /*count*/, OperationDone done, void* context) {
    return call_about_rank(PmixCall::Kind::aborted, *process, code, done, context);
}

int on_fence(const pmix::Process* members, std::size_t count, const pmix::Info* /*info*/, std::size_t /*infos*/,
             const char* data, std::size_t size, FenceDone done, void* context) {
    // The daemon's fences are of all nodes.
    if (count != 1 || members->rank != pmix::any_rank) return pmix::not_supported;
    PmixCall call{.kind = PmixCall::Kind::fence, .bytes = size > 0 ? std::string{data, size} : ""};
    return AgentCalls::instance().call(std::move(call), [=](std::string bytes) {
        // The library reads them on its own thread, and then gives them back.
        std::string* const lent = std::make_unique<std::string>(std::move(bytes)).release();
        const Release take_back = [](void* text) {
            std::unique_ptr<std::string>{static_cast<std::string*>(text)}.reset();
        };
        done(pmix::success, lent->data(), lent->size(), context, take_back, lent);
    });
}

/// The library keeps the lists of files to remove after a client by itself, but only for a server that has this.
int on_job_control() { return pmix::not_supported; }

/// The library's table of callbacks. It grows with each version, so there are nulls to spare.
struct ServerCallbacks {
    decltype(&on_connected) connected = on_connected;
    decltype(&on_finalized) finalized = on_finalized;
    decltype(&on_abort) abort = on_abort;
    decltype(&on_fence) fence = on_fence;
    std::array<void*, 15> unused{};
    decltype(&on_job_control) job_control = on_job_control;
    std::array<void*, 64> later{};
};

pmix::Info make_info(std::string_view key, const pmix::Value& value) {
    pmix::Info info{.value = value};
    std::ranges::copy(key, info.key.begin());
    return info;
}

class PmixServer {
public:
    explicit PmixServer(PmixJob job) : library_{load_pmix_library()}, job_{std::move(job)} {
        std::ranges::copy(truncated(job_.name, client_.space.size() - 1), client_.space.begin());
        if (::mkdir(job_.folder.c_str(), 0700) != 0) throw_errno("make {} on {}", quote(job_.folder), this_host());
        start();
        register_job();
    }

    [[nodiscard]] std::uint16_t port() const {
        char** variables = nullptr;  // Never freed, and asked for once.
        check("PMIx_server_setup_fork", &client_, &variables);
        // NOLINTNEXTLINE(*-pointer-arithmetic): the list ends with a null.
        for (char* const* each = variables; each != nullptr && *each != nullptr; ++each) {
            const std::string_view variable{*each};
            const auto port = parse_integer(variable.substr(variable.rfind(':') + 1));
            if (variable.starts_with("PMIX_SERVER_URI") && contains(variable, ";tcp4://127.0.0.1:") && port)
                return static_cast<std::uint16_t>(*port);
        }
        throw Failure{exit_code::cannot_run,
                      fmt::format("libpmix on {} does not listen on 127.0.0.1; unset PMIX_MCA_ptl_*", this_host())};
    }

    /// Has the library remove the shared memory of ranks that were killed. Finalizing it would only take longer.
    void clean_up() {
        for (int index = 0; index < job_.own_ranks; ++index) {
            client_.rank = static_cast<std::uint32_t>(job_.first_rank + index);
            static_cast<void>(library_.call("PMIx_server_deregister_client", &client_, nullptr, nullptr));
        }
        static_cast<void>(library_.call("PMIx_server_deregister_nspace", client_.space.data(), nullptr, nullptr));
        std::error_code absent;
        std::filesystem::remove_all(job_.folder, absent);
    }

private:
    void start() {
        std::array settings{make_info("pmix.srvr.tmpdir", pmix::text_value(job_.folder.c_str())),
                            make_info("pmix.sys.tmpdir", pmix::text_value(job_.folder.c_str())),
                            make_info("pmix.srv.nspace", pmix::text_value("dlaunch")),
                            make_info("pmix.srv.rank", pmix::number_value(0, pmix::rank_type)),
                            make_info("pmix.hname", pmix::text_value(this_host().c_str()))};
        check("PMIx_server_init", &callbacks_, settings.data(), settings.size());
    }

    void register_job() {
        const pmix::Value size = pmix::number_value(static_cast<std::uint32_t>(job_.size));
        const pmix::Value folder = pmix::text_value(job_.folder.c_str());
        const std::string session = job_.folder + "/ranks";
        std::array facts{make_info("pmix.job.size", size),
                         make_info("pmix.univ.size", size),
                         make_info("pmix.max.size", size),
                         make_info("pmix.appnum", pmix::number_value(0)),
                         make_info("pmix.tmpdir", folder),
                         make_info("pmix.nsdir", pmix::text_value(session.c_str())),
                         make_info("pmix.nmap", pmix::text_value(job_.node_map.c_str())),
                         make_info("pmix.pmap", pmix::text_value(job_.rank_map.c_str()))};
        // Without a callback, each of these returns once it is done.
        check("PMIx_server_register_nspace", client_.space.data(), job_.own_ranks, facts.data(), facts.size(), nullptr,
              nullptr);
        for (int index = 0; index < job_.own_ranks; ++index) {
            client_.rank = static_cast<std::uint32_t>(job_.first_rank + index);
            check("PMIx_server_register_client", &client_, ::geteuid(), ::getegid(), nullptr, nullptr, nullptr);
        }
    }

    template <class... Arguments>
    void check(const char* name, Arguments... arguments) const {
        const int status = library_.call(name, arguments...);
        if (status == pmix::success || status == pmix::operation_succeeded) return;
        throw Failure{exit_code::cannot_run,
                      fmt::format("{} returned {} on {}; {}", name, status, this_host(), pmix_advice)};
    }

    SharedLibrary library_;
    PmixJob job_;
    ServerCallbacks callbacks_;
    pmix::Process client_;
};

}  // namespace

int run_pmix_server() {
    ::prctl(PR_SET_NAME, "pmix-server");
    // A scheduler signals every process of a job, and ranks that save a checkpoint then still need their server.
    const AllSignalsBlocked blocked;
    AgentCalls& agent = AgentCalls::instance();
    auto first = agent.next_message();
    if (!first || !std::holds_alternative<PmixJob>(*first))
        reject_input("{} is for dlaunch's own use", pmix_server_flag);
    try {
        PmixServer server{std::get<PmixJob>(std::move(*first))};
        agent.tell(PmixListens{server.port()});
        while (auto message = agent.next_message()) agent.finish(std::get<PmixAnswer>(std::move(*message)));
        // The agent may be dead, and then nobody else would end a library that hangs.
        SignalTimer deadline{SIGKILL};
        deadline.at(Clock::now() + 5s);
        server.clean_up();
        ::_exit(0);  // The library's threads still run.
    } catch (const Failure& failure) {
        agent.tell(PmixFailed{failure.what()});
        ::_exit(failure.code());
    }
}

}  // namespace dlaunch
