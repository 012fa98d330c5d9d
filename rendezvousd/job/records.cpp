#include "rendezvousd/job/records.hpp"

#include <algorithm>
#include <variant>

#include "rendezvousd/job/record_codec.hpp"

namespace dlaunch {
namespace {

/// A record's position here is its type on disk.
using AnyJobRecord = std::variant<HostedJobRecord, MemberRecord, FormerRecord>;

}  // namespace

bool SavedJob::is_whole() const {
    if (std::ssize(members) != header.members) return false;
    const auto in_round = [](const auto& entry) { return !entry.second.spare; };
    return header.verdict || (from_record(header.settings).valid() && std::ranges::any_of(members, in_round));
}

SettingsRecord to_record(const JobSettings& settings) {
    return {.members = settings.members,
            .of_tasks = settings.of_tasks,
            .max_restarts = settings.max_restarts,
            .hosted_store = settings.hosted_store,
            .heartbeat_timeout = settings.heartbeat_timeout,
            .join_timeout = settings.join_timeout,
            .stall_warning = settings.stall_warning,
            .hang_timeout = settings.hang_timeout,
            .recovery = settings.recovery,
            .program = settings.program,
            .store_key_id = settings.store_key_id};
}

JobSettings from_record(const SettingsRecord& record) {
    return {.members = record.members,
            .of_tasks = record.of_tasks,
            .max_restarts = record.max_restarts,
            .hosted_store = record.hosted_store,
            .heartbeat_timeout = record.heartbeat_timeout,
            .join_timeout = record.join_timeout,
            .stall_warning = record.stall_warning,
            .hang_timeout = record.hang_timeout,
            .recovery = record.recovery,
            .program = record.program,
            .store_key_id = record.store_key_id};
}

AgentRecord to_record(const Member& member) {
    return {.agent = member.agent,
            .life = member.life,
            .host = member.host,
            .pid = member.pid,
            .node_rank = member.node_rank,
            .task = member.task,
            .ranks = member.ranks,
            .role = member.role,
            .program = member.program,
            .heartbeat_timeout = member.heartbeat_timeout,
            .addresses = member.addresses,
            .addresses_fixed = member.addresses_fixed,
            .master_named = member.master_named,
            .library_addresses = member.library_addresses,
            .report = member.report,
            .local_address = member.route.local.address.text(),
            .peer_address = member.route.peer.address.text()};
}

Member from_record(const AgentRecord& record) {
    return {.agent = record.agent,
            .life = record.life,
            .host = record.host,
            .pid = record.pid,
            .node_rank = record.node_rank,
            .task = record.task,
            .ranks = record.ranks,
            .role = record.role,
            .program = record.program,
            .heartbeat_timeout = record.heartbeat_timeout,
            .addresses = record.addresses,
            .addresses_fixed = record.addresses_fixed,
            .master_named = record.master_named,
            .library_addresses = record.library_addresses,
            .report = record.report,
            .route = {.local = {Address::parse(record.local_address).value_or(Address{})},
                      .peer = {Address::parse(record.peer_address).value_or(Address{})}}};
}

std::string encode_record(HostedJobRecord record) { return codec::encode(AnyJobRecord{std::move(record)}); }
std::string encode_record(MemberRecord record) { return codec::encode(AnyJobRecord{std::move(record)}); }
std::string encode_record(FormerRecord record) { return codec::encode(AnyJobRecord{std::move(record)}); }

std::optional<HostedJobRecord> decode_job_record(std::string_view bytes) {
    return decode_record<AnyJobRecord, HostedJobRecord>(bytes);
}

std::optional<MemberRecord> decode_member_record(std::string_view bytes) {
    return decode_record<AnyJobRecord, MemberRecord>(bytes);
}

std::optional<FormerRecord> decode_former_record(std::string_view bytes) {
    return decode_record<AnyJobRecord, FormerRecord>(bytes);
}

}  // namespace dlaunch
