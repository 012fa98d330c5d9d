#include "rendezvousd/diagnosis/node_failures.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_suspects = std::size_t{2} * most_evictions;
constexpr std::size_t most_failures_kept = 3;
constexpr std::size_t most_programs_failures = 16;
constexpr std::size_t longest_evidence_line = 400;
/// A verdict must fit one message, with the stacks that it may have.
constexpr std::size_t most_evidence_bytes = 4096;

/// As CUDA's runtime, its driver and NVML put them. An illegal access or a failed launch may be the program's doing.
constexpr auto fatal_gpu_errors = std::to_array<std::string_view>(
    {"uncorrectable ECC error encountered", "cudaErrorECCUncorrectable", "CUDA_ERROR_ECC_UNCORRECTABLE",
     "uncorrectable NVLink error detected", "cudaErrorNvlinkUncorrectable", "CUDA_ERROR_NVLINK_UNCORRECTABLE",
     "GPU is lost", "GPU has fallen off the bus", "GPU requires reset"});

bool is_alike(const SuspectRecord& suspect, const NodeFailure& failure) {
    return !suspect.latest.empty() && suspect.latest.back().signature == failure.signature;
}

/// Whether it happened where the suspect's ranks are now. The last node stands in for places that are gone.
bool is_in_its_place(const SuspectRecord& suspect, const NodeFailure& failure, int nodes) {
    return failure.node_rank == std::min(suspect.latest.back().node_rank, nodes - 1);
}

/// Whether the attempt got no further than the suspect's did, so that the eviction has gained nothing.
bool is_as_early(const SuspectRecord& suspect, const NodeFailure& failure) {
    return failure.lasted <= 2 * std::ranges::max(suspect.latest, {}, &NodeFailure::lasted).lasted + 30s;
}

}  // namespace

std::string find_fatal_gpu_error(const RankEvidence& evidence) {
    for (const std::string& line : split(fmt::format("{}\n{}", evidence.exception, evidence.excerpt), '\n')) {
        if (std::ranges::any_of(fatal_gpu_errors, [&](std::string_view sign) { return contains(line, sign); }))
            return std::string{trim(line)};
    }
    return {};
}

std::vector<NodeName> NodeFailures::acquit(const NodeFailure& failure, int nodes) {
    // A bug of one rank strikes in the same place, and one of all ranks anywhere.
    const auto is_repeated = [&](const SuspectRecord& suspect) {
        return suspect.evicted_for == Eviction::Cause::failures && is_alike(suspect, failure) &&
               (is_in_its_place(suspect, failure, nodes) || is_as_early(suspect, failure));
    };
    std::vector<NodeName> acquitted;
    if (std::ranges::none_of(record_.suspects, is_repeated)) return acquitted;
    std::erase_if(record_.suspects, [&](const SuspectRecord& suspect) {
        if (!is_alike(suspect, failure)) return false;
        if (suspect.evicted_for == Eviction::Cause::failures) acquitted.push_back(suspect.name);
        return suspect.evicted_for.value_or(Eviction::Cause::failures) == Eviction::Cause::failures;
    });
    std::vector<std::string>& known = record_.programs_failures;
    if (known.size() >= most_programs_failures) known.erase(known.begin());
    known.push_back(failure.signature);
    return acquitted;
}

bool NodeFailures::is_the_programs(const NodeFailure& failure) const {
    return std::ranges::count(record_.programs_failures, failure.signature) > 0;
}

bool NodeFailures::repeats_gpu_error(const NodeFailure& failure, int nodes) const {
    return std::ranges::any_of(record_.suspects, [&](const SuspectRecord& suspect) {
        return suspect.evicted_for == Eviction::Cause::gpu_error && is_alike(suspect, failure) &&
               is_in_its_place(suspect, failure, nodes) && is_as_early(suspect, failure);
    });
}

int NodeFailures::count(const NodeName& node, NodeFailure failure) {
    SuspectRecord& suspect = bring_up(node);
    failure.evidence = truncated(failure.evidence, longest_evidence_line);
    if (suspect.latest.size() >= most_failures_kept) suspect.latest.erase(suspect.latest.begin());
    suspect.latest.push_back(std::move(failure));
    return ++suspect.failures;
}

void NodeFailures::note_eviction(const NodeName& node, Eviction::Cause cause, std::string reason) {
    SuspectRecord& suspect = bring_up(node);
    suspect.evicted_for = cause;
    suspect.reason = std::move(reason);
}

void NodeFailures::take_back(const std::string& host, int pid) {
    for (SuspectRecord& suspect : record_.suspects) {
        if (suspect.name.is_agent(host, pid)) suspect.evicted_for.reset();
    }
}

SuspectRecord& NodeFailures::bring_up(const NodeName& node) {
    std::vector<SuspectRecord>& suspects = record_.suspects;
    const auto known = std::ranges::find_if(suspects, [&](const SuspectRecord& suspect) {
        return suspect.name.host == node.host && (!suspect.name.pid || !node.pid || suspect.name.pid == node.pid);
    });
    if (known != suspects.end()) {
        known->name = node;
        std::rotate(known, std::next(known), suspects.end());
        return suspects.back();
    }
    const auto oldest = std::ranges::find_if(suspects, [](const SuspectRecord& each) { return !each.evicted_for; });
    if (suspects.size() >= most_suspects && oldest != suspects.end()) suspects.erase(oldest);
    return suspects.emplace_back(SuspectRecord{.name = node});
}

const SuspectRecord* NodeFailures::find(const std::string& host, int pid) const {
    const auto found = std::ranges::find_if(
        record_.suspects, [&](const SuspectRecord& suspect) { return suspect.name.is_agent(host, pid); });
    return found == record_.suspects.end() ? nullptr : &*found;
}

int NodeFailures::evicted_count() const {
    return static_cast<int>(std::ranges::count_if(
        record_.suspects, [](const SuspectRecord& each) { return each.evicted_for.has_value(); }));
}

std::vector<Eviction> NodeFailures::evictions() const {
    std::vector<Eviction> evictions;
    std::size_t bytes = 0;
    for (const SuspectRecord& suspect : std::views::reverse(record_.suspects)) {
        if (!suspect.evicted_for) continue;
        Eviction& eviction = evictions.emplace_back(Eviction{suspect.name.host, *suspect.evicted_for, suspect.reason});
        for (const NodeFailure& failure : suspect.latest) {
            bytes += failure.evidence.size();
            if (bytes <= most_evidence_bytes) eviction.evidence.push_back(failure.evidence);
        }
    }
    std::ranges::reverse(evictions);
    return evictions;
}

}  // namespace dlaunch
