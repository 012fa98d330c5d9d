#include "rendezvousd/server/job_memory.hpp"

#include <algorithm>
#include <utility>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// A member's places in its job's tables, with its latest order.
constexpr std::size_t bytes_per_member = 2048;
/// What is kept of a rank that fails without evidence.
constexpr std::size_t bytes_per_rank = 256;
constexpr std::size_t bytes_per_former_agent = 256;

}  // namespace

JobMemory::JobMemory(const SavedJob& saved) {
    if (saved.header.verdict) for_life_ += memory_of(*saved.header.verdict);
    for (const std::string& agent : saved.header.agents) for_life_ += bytes_per_former_agent + agent.size();
    for (const auto& [agent, record] : saved.former)
        for_life_ += bytes_per_former_agent + agent.size() + record.why.reason.size();
    for (const auto& [number, record] : saved.members) {
        const Member member = from_record(record.agent);
        add_member({.agent = member.agent,
                    .host = member.host,
                    .ranks = member.ranks,
                    .role = member.role,
                    .addresses = member.addresses,
                    .library_addresses = member.library_addresses,
                    .report = member.report,
                    .program = member.program});
    }
}

void JobMemory::add_member(const Join& join) {
    const auto ranks = static_cast<std::size_t>(std::clamp(join.ranks, 0, most_ranks_per_member));
    for_life_ += memory_of(join) + bytes_per_member + ranks * bytes_per_rank;
}

void JobMemory::add(const JobMessage& message) {
    if (std::holds_alternative<Fault>(message) || std::holds_alternative<StopRequest>(message)) {
        for_life_ += memory_of(message);
    } else if (std::holds_alternative<RankFailed>(message)) {
        for_attempt_ += memory_of(message);
    } else if (std::holds_alternative<RankStatus>(message)) {
        for_inquiries_ += memory_of(message);
    }
}

void JobMemory::review(const Job& job) {
    for_history_ = job.recorder().bytes();
    for_fences_ = job.fence_bytes();
    if (!job.has_open_inquiries()) for_inquiries_ = 0;
    if (std::exchange(attempt_, job.progress().attempt) != job.progress().attempt) for_attempt_ = 0;
}

bool cut_to_essentials(JobMessage& message) {
    constexpr std::size_t longest_text = 200;
    if (auto* failure = std::get_if<RankFailed>(&message)) {
        failure->evidence = {};
        failure->last_trace.reset();
        failure->how = truncated(failure->how, longest_text);
    } else if (auto* fault = std::get_if<Fault>(&message)) {
        fault->verdict = {fault->verdict.exit_code, truncated(fault->verdict.reason, longest_text)};
    } else if (auto* request = std::get_if<StopRequest>(&message)) {
        request->host = truncated(request->host, longest_text);
    } else if (auto* piece = std::get_if<FenceEntry>(&message); piece != nullptr && !piece->bytes.empty()) {
        // The job then ends as it would if the fence had outgrown its own limit.
        piece->bytes.clear();
        piece->offset = most_fence_bytes;
    }
    return !std::holds_alternative<RankStatus>(message);
}

}  // namespace dlaunch
