#include "agent/mpi/pmi1_server.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Takes the text up to the separator off the front.
std::string_view take_until(char separator, std::string_view& text) {
    const std::string_view piece = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    return piece;
}

/// The requests whose answer is always the same.
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> fixed_replies{{
    {"get_maxes", "maxes kvsname_max=256 keylen_max=64 vallen_max=1024"},
    {"get_appnum", "appnum appnum=0"},
    {"publish_name", "publish_result rc=-1 msg=dlaunch_has_no_name_service"},
    {"unpublish_name", "unpublish_result rc=-1 msg=dlaunch_has_no_name_service"},
    {"lookup_name", "lookup_result rc=-1 msg=dlaunch_has_no_name_service"},
}};

}  // namespace

std::string describe_process_mapping(const std::vector<RankRun>& runs) {
    // The whole reply must fit the 1,024 bytes that a client has for a line.
    constexpr std::size_t longest = 950;
    std::string text = "(vector";
    for (const RankRun& run : runs) text += fmt::format(",({},{},{})", run.first_node, run.nodes, run.ranks_each);
    return runs.empty() || text.size() >= longest ? "" : text + ")";
}

std::string name_pmi1_store(const MpiWorld& world) { return fmt::format("dlaunch-{:08x}", stable_hash(world.name)); }

Pmi1Server::Pmi1Server(const MpiWorld& world, Reply reply, MpiEvents events)
    : store_name_{name_pmi1_store(world)},
      world_size_{world.size},
      own_ranks_{world.own_ranks},
      reply_{std::move(reply)},
      events_{std::move(events)} {
    // Without it, the ranks compare their hosts' names.
    if (std::string mapping = describe_process_mapping(world.runs); !mapping.empty())
        values_["PMI_process_mapping"] = std::move(mapping);
}

bool Pmi1Server::receive(int rank, std::string_view bytes) {
    std::string& line = unread_[rank];
    while (!bytes.empty()) {
        const bool is_whole = contains(bytes, "\n");
        line += take_until('\n', bytes);
        if (line.size() > longest_line) {
            events_.failed(
                fmt::format("rank {} on {} sent a line of more than {} bytes to PMI_FD, which is for MPI alone", rank,
                            this_host(), longest_line));
            return false;
        }
        if (is_whole && !handle(rank, std::exchange(line, {}))) return false;
    }
    return true;
}

bool Pmi1Server::handle(int rank, std::string_view line) {
    Request request;
    for (std::string_view rest = line; !rest.empty();) {
        std::string_view word = take_until(' ', rest);
        const std::string_view name = take_until('=', word);
        request.emplace(name, word);
    }
    const auto answer = [&](std::string_view text) { reply_(rank, fmt::format("cmd={}\n", text)); };
    const std::string_view command = request["cmd"];
    const auto* const fixed = std::ranges::find(fixed_replies, command, [](const auto& row) { return row.first; });
    if (request.contains("mcmd") || spawning_.contains(rank)) {
        spawning_.insert(rank);
        if (!request.contains("endcmd")) return true;
        events_.failed(fmt::format(
            "rank {} on {} called MPI_Comm_spawn, and dlaunch starts no more ranks; run it with its own mpiexec", rank,
            this_host()));
        return false;
    }
    if (fixed != fixed_replies.end()) {
        answer(fixed->second);
    } else if (command == "init") {
        // Subversion 2 would promise barriers of groups.
        const bool is_known = request["pmi_version"] == "1";
        if (is_known) events_.initialized(rank);
        answer(fmt::format("response_to_init pmi_version=1 pmi_subversion=1 rc={}", is_known ? 0 : -1));
    } else if (command == "get_my_kvsname") {
        answer("my_kvsname kvsname=" + store_name_);
    } else if (command == "get_universe_size") {
        answer(fmt::format("universe_size size={}", world_size_));
    } else if (command == "get") {
        answer(get(request));
    } else if (command == "put") {
        answer(put(request));
    } else if (command == "barrier_in") {
        enter_barrier(rank);
    } else if (command == "finalize") {
        events_.finalized(rank);
        answer("finalize_ack");
    } else if (command == "abort") {
        events_.aborted(rank, static_cast<int>(parse_integer(request["exitcode"]).value_or(1)));
    } else {
        events_.failed(fmt::format(
            "rank {} on {} sent {} to PMI_FD, which is not PMI-1; try --mpi pmix, or the program's own mpiexec", rank,
            this_host(), quote(line)));
        return false;
    }
    return true;
}

std::string Pmi1Server::get(Request& request) const {
    const auto found = values_.find(request["key"]);
    return found == values_.end() ? "get_result rc=-1 msg=key_not_found value=unknown"
                                  : "get_result rc=0 msg=success value=" + found->second;
}

std::string Pmi1Server::put(Request& request) {
    const std::string_view key = request["key"];
    const std::string_view value = request["value"];
    if (key.empty() || key.size() > longest_key || value.size() > longest_value)
        return "put_result rc=-1 msg=key_or_value_too_long";
    const std::string pair = fmt::format("{} {}\n", key, value);
    if (put_bytes_ + pair.size() > most_put_bytes) return "put_result rc=-1 msg=no_room_for_more_keys";
    put_bytes_ += pair.size();
    unshared_ += pair;
    values_.insert_or_assign(std::string{key}, value);
    return "put_result rc=0 msg=success";
}

void Pmi1Server::enter_barrier(int rank) {
    if (!in_barrier_.insert(rank).second || std::ssize(in_barrier_) < own_ranks_) return;
    events_.fence(std::exchange(unshared_, {}), [this](const std::string& pairs) { leave_barrier(pairs); });
}

void Pmi1Server::leave_barrier(std::string_view pairs) {
    while (!pairs.empty()) {
        std::string_view pair = take_until('\n', pairs);
        const std::string_view key = take_until(' ', pair);
        values_.insert_or_assign(std::string{key}, pair);
    }
    for (const int rank : std::exchange(in_barrier_, {})) reply_(rank, "cmd=barrier_out\n");
}

}  // namespace dlaunch
