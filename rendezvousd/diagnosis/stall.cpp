#include "rendezvousd/diagnosis/stall.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "common/failure.hpp"
#include "common/text.hpp"
#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "rendezvousd/diagnosis/holdup.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_lines = 4;
constexpr std::size_t most_frames = 6;

/// The ranks, by how they stand to the store.
struct Standing {
    explicit Standing(const RankStatus& status) {
        std::map<std::string_view, const StoreWait*> by_socket;
        for (const StoreWait& wait : status.waits) by_socket.emplace(wait.socket, &wait);
        for (const RankState& rank : status.ranks) {
            const auto socket =
                std::ranges::find_if(rank.store_sockets, [&](auto& own) { return by_socket.contains(own); });
            if (socket != rank.store_sockets.end()) {
                waiting.push_back(rank.rank);
                by_key[by_socket.at(*socket)->key].push_back(rank.rank);
            } else {
                (rank.store_sockets.empty() ? absent : connected).push_back(rank);
            }
        }
    }

    std::vector<int> waiting;
    std::map<std::string, std::vector<int>> by_key;
    std::vector<RankState> connected;
    std::vector<RankState> absent;
};

/// A line for each few ranks that are at one place. The verbs say how they stand to the store.
std::string locate(const std::vector<RankState>& ranks, std::string_view one, std::string_view several) {
    const std::vector<StackGroup> groups = group_stacks(ranks);
    const std::span listed = std::span{groups}.first(std::min(groups.size(), most_lines));
    std::int64_t unlisted_ranks = std::ssize(ranks);
    std::string text;
    for (const StackGroup& group : listed) {
        unlisted_ranks -= std::ssize(group.ranks);
        const RankState& first = group.example;
        const bool alone = group.ranks.size() == 1;
        const std::string who = alone ? identify(first) : name_ranks(group.ranks);
        if (first.life == RankState::Life::exited) {
            text += fmt::format("\n{} {}{}", who, whereabouts(first), contains(one, "never") ? " without joining" : "");
        } else if (!group.has_stack) {
            text += fmt::format("\n{} {}", who, whereabouts(first));
        } else {
            text += fmt::format("\n{} {}; {} {}", who, alone ? one : several, alone ? "it" : identify(first),
                                whereabouts(first));
        }
    }
    if (unlisted_ranks > 0) {
        text += fmt::format("\nand {} in {}; `dlaunchctl stacks` shows them", count_of(unlisted_ranks, "more rank"),
                            count_of(std::ssize(groups) - std::ssize(listed), "other place"));
    }
    const std::string advice = stack_advice(ranks);
    return advice.empty() ? text : fmt::format("{}\n{}", text, advice);
}

/// Whether PyTorch is calling the store that MASTER_ADDR and MASTER_PORT name. For a rank that is not connected to
/// dlaunch's, they must have been changed.
bool dials_by_variables(const RankState& rank) {
    return contains(rank.stack, "_create_c10d_store") && contains(rank.stack, "_env_rendezvous_handler");
}

bool lacks_python_stack(const RankState& rank) { return contains(rank.stack_advice, "py-spy"); }

/// A line on a program that sets its own MASTER_ADDR or MASTER_PORT, if the absent ranks' stacks show or may hide one.
std::string advise_on_variables(const std::vector<RankState>& absent, bool may_guess) {
    constexpr std::string_view cure =
        "MASTER_ADDR or MASTER_PORT itself, so it calls a store that nobody serves; remove those lines or use "
        "os.environ.setdefault, or add --store rank0";
    if (std::ranges::any_of(absent, dials_by_variables)) return fmt::format("\nthe program seems to set {}", cure);
    if (may_guess && std::ranges::any_of(absent, lacks_python_stack))
        return fmt::format("\nthe program may set {}", cure);
    return {};
}

/// A line on where the ranks may be calling instead, when none has come to the store.
std::string advise_on_other_store(const std::vector<RankState>& ranks) {
    if (std::ranges::any_of(ranks, dials_by_variables)) return advise_on_variables(ranks, false);
    // Told that dlaunch hosts the store, an older PyTorch's rank 0 does not serve one at the program's own tcp://
    // address.
    if (std::ranges::any_of(ranks, [](const RankState& rank) { return contains(rank.stack, "_create_c10d_store"); })) {
        return "\nif the program names a tcp:// address of its own, one rank must be rank 0 and serve it; for an older "
               "PyTorch to do that, add --store rank0";
    }
    if (std::ranges::none_of(ranks, lacks_python_stack)) return {};
    return "\nif the program is stuck, and sets MASTER_ADDR or MASTER_PORT itself or names a tcp:// address of its "
           "own, "
           "add --store rank0";
}

std::string locate_absent(const Standing& standing, const RankStatus& status) {
    // MASTER_ADDR=localhost works on the first node, and on no other.
    const auto is_elsewhere = [](const RankState& rank) { return rank.node_rank > 0; };
    const bool only_first_node_came = std::ranges::all_of(standing.absent, is_elsewhere) &&
                                      std::ranges::count_if(status.ranks, is_elsewhere) == std::ssize(standing.absent);
    const std::string advice = advise_on_variables(standing.absent, only_first_node_came);
    // Only an open connection can be traced to its rank.
    if (status.departed_clients > 0) return locate(standing.absent, "is not connected", "are not connected") + advice;
    return locate(standing.absent, "has never connected", "have never connected") + advice;
}

/// How many members a wait is for, at least. Gloo's keys end in the rank that is to set them.
std::int64_t members_implied(const StoreWait& wait) {
    if (wait.members > 0 || !contains(wait.key, "/cpu/")) return wait.members;
    return std::min<std::int64_t>(parse_integer(wait.key.substr(wait.key.rfind('/') + 1)).value_or(-1), INT32_MAX) + 1;
}

std::string list_keys(const Standing& standing) {
    std::string text;
    std::size_t lines = 0;
    for (const auto& [key, ranks] : standing.by_key) {
        if (++lines > most_lines)
            return fmt::format("{}\nthe others wait for {} more keys", text, standing.by_key.size() - most_lines);
        text += fmt::format("\n{} for {}", subject(ranks, "waits", "wait"), quote(key));
    }
    return text;
}

}  // namespace

std::string explain_waits(const RankStatus& status, Duration waited) {
    if (status.waits.empty()) return {};
    const Standing standing{status};
    const std::string start = fmt::format("stalled for {}: ", describe(waited));
    // Address translation between the nodes, or a client from outside the job, hides whose a connection is.
    const std::string waiters = standing.waiting.empty()
                                    ? fmt::format("{}{}", count_of(std::ssize(status.waits), "client"),
                                                  status.waits.size() == 1 ? " is" : " are")
                                    : subject(standing.waiting, "is", "are");
    const std::string head = fmt::format("{}{} waiting in the store for ", start, waiters);

    const StoreWait& widest = *std::ranges::max_element(status.waits, {}, members_implied);
    if (members_implied(widest) > std::ssize(status.ranks)) {
        return fmt::format(
            "{}more ranks than the {} that were launched ({} needs at least {})\nhave the program take its size from "
            "WORLD_SIZE, or raise --nnodes or --nproc-per-node",
            head, status.ranks.size(), quote(widest.key), members_implied(widest));
    }
    if (!standing.absent.empty())
        return fmt::format("{}{}{}", head, name_ranks(numbers_of(standing.absent)), locate_absent(standing, status));
    const std::string busy =
        locate(standing.connected, "is connected but not waiting", "are connected but not waiting");
    const std::string stacks = busy.empty() ? '\n' + describe_stacks(status.ranks, most_lines, most_frames) : busy;
    // PyTorch puts a group's name before each of its keys.
    const auto group_of = [](const std::string& key) { return key.substr(0, key.rfind('/')); };
    if (std::ranges::any_of(standing.by_key, [&](const auto& entry) {
            return group_of(entry.first) != group_of(standing.by_key.begin()->first);
        }))
        return fmt::format("{}different keys; every rank must create the same groups, in the same order{}{}", head,
                           list_keys(standing), stacks);
    if (busy.empty() || standing.waiting.empty())
        return fmt::format("{}{}, which no rank has set; do two claim one number?{}", head, quote(widest.key), stacks);
    return fmt::format("{}{}{}{}", head, name_ranks(numbers_of(standing.connected)), list_keys(standing), busy);
}

std::string explain_silence(const RankStatus& status, Duration waited, bool hosted_store) {
    const Standing standing{status};
    const std::string start = fmt::format("no output for {}", describe(waited));
    const std::string stacks = describe_stacks(status.ranks, most_lines, most_frames);
    if (!hosted_store) return fmt::format("{}: {}", start, stacks);
    // A lone rank needs no store, unless it is seen to call one.
    if (standing.absent.empty() || (status.ranks.size() == 1 && !dials_by_variables(status.ranks.front()))) return {};

    // NCCL's ranks wait for each other outside the store.
    if (standing.absent.size() < status.ranks.size()) {
        std::vector<int> present = numbers_of(standing.connected);
        present.insert(present.end(), standing.waiting.begin(), standing.waiting.end());
        std::ranges::sort(present);
        return fmt::format("{}: {} come to the store, but not {}{}", start, subject(present, "has", "have"),
                           name_ranks(numbers_of(standing.absent)), locate_absent(standing, status));
    }

    return fmt::format("{}, and no rank is connected to the store at MASTER_ADDR: {}{}", start, stacks,
                       advise_on_other_store(status.ranks));
}

std::string explain_unanswered(int rank, const std::string& host, const std::string& target,
                               const std::string& target_host) {
    const std::string start = fmt::format("rank {} on {} gets no answer from {}", rank, host, printable(target));
    if (target_host.empty())
        return start +
               ", which is not an address that a node of the job reported; is there a route, or a proxy, to it?";
    return fmt::format(
        "{} ({}), as when a firewall drops packets; Gloo and NCCL choose ports of their own, so it must open all ports "
        "between the nodes, and not only dlaunch's. --network chooses another network",
        start, target_host);
}

Verdict hang_verdict(const RankStatus& status, Duration timeout, std::optional<int> stopped_beating) {
    const std::string sign =
        stopped_beating
            ? fmt::format("a heartbeat file was not touched for {} (rank {}'s, which may only be waiting for another)",
                          describe(timeout), *stopped_beating)
            : fmt::format("no rank has written output for {}", describe(timeout));
    Verdict verdict{exit_code::deadline, "--hang-timeout passed: " + sign};
    if (std::optional<Holdup> holdup = explain_hang(status)) {
        verdict.details.culprit = std::move(holdup->culprit);
        verdict.details.finding = std::move(holdup->finding);
        if (verdict.details.finding) verdict.reason += "; " + holdup->summary;
    }
    // The short form must fit a report of one screen.
    const std::string evidence = verdict.details.finding ? "" : describe_all_evidence(status, few_evidence_lines);
    const std::size_t lines =
        verdict.details.finding ? 14 : 19 - static_cast<std::size_t>(std::ranges::count(evidence, '\n'));
    const std::size_t groups = std::clamp<std::size_t>(group_stacks(status.ranks).size(), 1, 3);
    verdict.details.stacks = describe_stacks(status.ranks, groups, lines / groups - 1) + evidence;
    verdict.details.whole_stacks =
        describe_whole_stacks(status.ranks, describe_all_evidence(status, many_evidence_lines));
    return verdict;
}

}  // namespace dlaunch
