#include "agent/evidence/node_examination.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <thread>
#include <tuple>

#include "agent/evidence/tcp_connections.hpp"
#include "common/failure.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Between the two samples of a process.
constexpr Duration sample_gap = 300ms;
/// On a node with very many threads, the children that come last go unsampled.
constexpr Duration sampling_timeout = 1s;
constexpr std::size_t most_rank_phrases = 3;
constexpr std::size_t most_node_phrases = 16;
constexpr std::size_t longest_phrase = 300;

}  // namespace

NodeExamination::NodeExamination(NodeBaseline baseline, std::vector<RankFamily> ranks)
    : baseline_{std::move(baseline)}, ranks_{std::move(ranks)}, swap_ins_{count_swap_ins()} {
    std::vector<std::string> bus_ids;
    for (const auto& [bus_id, name] : baseline_.gpus) bus_ids.push_back(bus_id);
    try {
        if (!bus_ids.empty()) gpu_check_.emplace(bus_ids);
    } catch (const Failure&) {
        gpu_check_.reset();  // At the limit on processes, the other evidence is still worth having.
    }
    const TimePoint deadline = Clock::now() + sampling_timeout;
    for (const RankFamily& rank : ranks_) {
        for (const pid_t pid : rank.all) {
            if (pid != rank.main && Clock::now() >= deadline) continue;
            if (ProcessSample sample = sample_process(pid); sample.is_suspect())
                suspects_.push_back({&rank, std::move(sample)});
        }
    }
    sampled_ = Clock::now();
}

void NodeExamination::examine_suspects(RankStatus& status) const {
    std::this_thread::sleep_until(sampled_ + sample_gap);
    const std::int64_t swap_ins = count_swap_ins() - swap_ins_;
    for (const auto& [family, before] : suspects_) {
        RankState& rank = status.ranks.at(family->index);
        const bool is_main = before.pid == family->main;
        if (!is_main && rank.evidence.size() >= most_rank_phrases) continue;
        const ProcessSample after = sample_process(before.pid);
        if (is_main && stays_stopped(before, after)) {
            rank.life = RankState::Life::stopped;
            if (after.tracer == 0) continue;  // Its state says it all.
        }
        const std::string phrase = describe_hindrance(before, after, swap_ins);
        // A data loader's workers often wait for the same.
        const auto is_same = [&](const std::string& told) { return told.ends_with(phrase); };
        if (phrase.empty() || std::ranges::any_of(rank.evidence, is_same)) continue;
        rank.evidence.push_back(truncated(
            is_main ? phrase : fmt::format("has a process ({}, pid {}) that {}", after.name, after.pid, phrase),
            longest_phrase));
    }
}

std::vector<NodeEvidence> NodeExamination::examine_connections(const RankStatus& status) const {
    const Connections connections = retransmitting_connections();
    if (connections.empty()) return {};
    std::map<std::string, std::vector<int>> ranks_by_peer;
    for (const RankFamily& family : ranks_) {
        const int rank = status.ranks.at(family.index).rank;
        for (const std::string& far_end : connections_of(family.all, connections)) {
            std::vector<int>& ranks = ranks_by_peer[Endpoint::parse(far_end).value_or(Endpoint{}).host];
            if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
        }
    }
    std::vector<NodeEvidence> evidence;
    evidence.reserve(ranks_by_peer.size());
    for (const auto& [peer, ranks] : ranks_by_peer) {
        evidence.push_back(
            {.text = fmt::format("TCP retransmits from {} to {}, and gets no answer", name_ranks(ranks), peer),
             .kind = NodeEvidence::Kind::symptom});
    }
    return evidence;
}

void NodeExamination::finish(RankStatus& status) {
    if (!suspects_.empty()) examine_suspects(status);
    std::vector<NodeEvidence>& evidence = status.node_evidence;
    const auto add = [&](std::vector<NodeEvidence> more) { std::ranges::move(more, std::back_inserter(evidence)); };
    if (baseline_.links) add(describe_down_links(*baseline_.links, read_link_states("/")));
    add(examine_connections(status));
    if (!baseline_.gpus.empty()) add(describe_xids(read_xid_records(), baseline_.gpus, baseline_.began));
    if (gpu_check_) add(describe_gpu_health(gpu_check_->await(), baseline_.gpus));

    std::ranges::sort(evidence, {}, [](const NodeEvidence& seen) { return std::tie(seen.kind, seen.text); });
    evidence.resize(std::min(evidence.size(), most_node_phrases));
    for (NodeEvidence& seen : evidence) seen.text = truncated(seen.text, longest_phrase);
}

}  // namespace dlaunch
