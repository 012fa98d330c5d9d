#include "agent/sweep/claim_board.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "agent/sweep/ancestors.hpp"
#include "common/failure.hpp"
#include "common/net/user_socket.hpp"
#include "common/os/random.hpp"
#include "common/os/readiness.hpp"
#include "common/os/unnamed_file.hpp"
#include "common/protocol/codec.hpp"

namespace dlaunch {
namespace {

/// A claim's file only grows, so that a reader never meets half of a change: a Claim, and then each GpuUse.
using ClaimRecord = std::variant<Claim, GpuUse>;

/// Nobody accepts: those who wait stay in the backlog, and are woken when it is thrown away.
constexpr int most_waiters = 4096;
constexpr std::size_t most_claim_bytes = 256U << 20U;
/// A turn takes about a millisecond.
constexpr Duration longest_turn = 10s;
/// For a name that is taken by something that does not listen.
constexpr Duration longest_refusal = 2s;

std::optional<Claim> parse_claim(std::string_view bytes) {
    const auto first = codec::decode<ClaimRecord>(take_frame(bytes).value_or(""));
    if (!first || !std::holds_alternative<Claim>(*first)) return std::nullopt;
    Claim claim = std::get<Claim>(*first);
    while (const auto body = take_frame(bytes)) {
        const auto record = codec::decode<ClaimRecord>(*body);
        const GpuUse* use = record ? std::get_if<GpuUse>(&*record) : nullptr;
        if (use != nullptr && use->node >= 0 && use->node < std::ssize(claim.nodes))
            claim.nodes[static_cast<std::size_t>(use->node)].use = *use;
    }
    return claim;
}

std::optional<Claim> read_claim(const std::string& path) {
    if (!links_to_unnamed_file(path)) return std::nullopt;
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 0 ||
        status.st_uid != ::geteuid())
        return std::nullopt;
    const UniqueFd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
    return file ? parse_claim(read_all(file.get(), most_claim_bytes).value_or("")) : std::nullopt;
}

}  // namespace

struct ClaimSlot::State {
    std::mutex mutex;
    UniqueFd file;
    UniqueFd socket = make_unix_socket();
    std::vector<pid_t> holders{::getpid()};
    bool posted = false;
};

ClaimSlot::ClaimSlot() : state_{std::make_shared<State>()} {
    try {
        state_->file = make_unnamed_file();
    } catch (const Failure&) {
        state_->socket.reset();
    }
}

void ClaimSlot::share_with(pid_t process) const {
    const std::scoped_lock lock{state_->mutex};
    state_->holders.push_back(process);
}

void ClaimSlot::post(const std::string& prefix, Claim claim) const {
    const std::scoped_lock lock{state_->mutex};
    if (!state_->socket || std::exchange(state_->posted, true)) return;
    std::string name = fmt::format("{}{}-{}", prefix, random_hex(4), state_->file.get());
    for (const pid_t holder : state_->holders) name += fmt::format("-{}", holder);
    claim.socket = name;
    if (write_all(state_->file.get(), codec::encode(ClaimRecord{std::move(claim)})) != 0 ||
        !listen_abstract(state_->socket.get(), name, most_waiters))
        state_->socket.reset();
}

void ClaimSlot::amend(const GpuUse& use) const {
    const std::scoped_lock lock{state_->mutex};
    if (state_->socket && state_->posted) write_all(state_->file.get(), codec::encode(ClaimRecord{use}));
}

void ClaimSlot::withdraw() const {
    const std::scoped_lock lock{state_->mutex};
    state_->file.reset();
    state_->socket.reset();
}

ClaimBoard::ClaimBoard(const std::string& scheduler_job, const Environment& environment) {
    const std::filesystem::path folder = lookup(environment, "TMPDIR").value_or("/tmp");
    name_ = fmt::format("dlaunch-claim-{}-{:08x}", ::geteuid(),
                        stable_hash(scheduler_job + '\n' + (folder / "").lexically_normal().native()));
}

UniqueFd ClaimBoard::take_turn() const {
    for (TimePoint give_up = Clock::now() + longest_refusal; Clock::now() < give_up;) {
        if (UniqueFd turn = listen_abstract(name_, most_waiters); turn || errno != EADDRINUSE) return turn;
        const UniqueFd other = connect_abstract(name_);
        if (!other) {
            std::this_thread::sleep_for(1ms);
            continue;
        }
        if (!pid_of_own_peer(other.get()) || !becomes_ready(other.get(), POLLIN, Clock::now() + longest_turn)) break;
        give_up = Clock::now() + longest_refusal;
    }
    return {};
}

std::vector<Claim> ClaimBoard::read() const {
    const std::set<std::string> sockets = list_abstract(name_ + '-');
    if (sockets.empty()) return {};
    const std::vector<pid_t> ancestors = list_ancestors();
    std::vector<Claim> claims;
    std::set<std::string> outer_jobs;
    // Anybody can make up names, so only a file of this user's that repeats the name counts, and each is read once.
    std::map<std::string, std::optional<Claim>> files;
    for (const std::string& socket : sockets) {
        // A random word, the descriptor, and each process that has it.
        const std::vector<std::string> parts = split(socket.substr(name_.size() + 1), '-');
        std::optional<Claim> claim;
        bool is_outer = false;
        for (std::size_t index = 2; index < parts.size(); ++index) {
            const std::int64_t pid = parse_integer(parts[index]).value_or(0);
            is_outer |= std::ranges::count(ancestors, pid) > 0;
            if (claim) continue;
            const auto [file, is_new] =
                files.try_emplace(fmt::format("/proc/{}/fd/{}", pid, parse_integer(parts[1]).value_or(-1)));
            std::optional<Claim>& found = file->second;
            if (is_new) found = read_claim(file->first);
            if (found && found->socket == socket) claim = found;
        }
        if (claim && is_outer) outer_jobs.insert(claim->job);
        if (claim) claims.push_back(std::move(*claim));
    }
    std::erase_if(claims, [&](const Claim& claim) { return outer_jobs.contains(claim.job); });
    return claims;
}

std::string describe_holder(const AgentSpec& spec) {
    std::vector<std::string> command{spec.program.name};
    if (spec.program.kind != Program::Kind::python_call) extend(command, spec.program.arguments);
    return fmt::format("job {} (pid {}: {})", spec.job_id.empty() ? "none" : printable(spec.job_id, 40), ::getpid(),
                       printable(join(command, " "), 60));
}

}  // namespace dlaunch
