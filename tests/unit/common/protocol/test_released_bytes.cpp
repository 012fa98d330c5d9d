// The bytes of every message, as the code of release 0.1.0 encoded them. Programs of different releases meet, so a
// recording is never changed. A message that has grown gets its present bytes as a second string.

#include <algorithm>

#include "agent/launch_messages.hpp"
#include "common/protocol/control_messages.hpp"
#include "common/protocol/frame.hpp"
#include "common/protocol/greeting.hpp"
#include "common/protocol/store_messages.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

std::string from_hex(const std::string& hex) {
    std::string bytes;
    for (std::size_t at = 0; at < hex.size(); at += 2)
        bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
    return bytes;
}

template <class Message>
struct MessageSet {
    std::string (*encode)(const Message&);
    std::optional<Message> (*decode)(std::string_view);

    /// The message sets each field that the release had, and leaves later ones at their defaults.
    void check(const Message& message, const std::string& released, const std::string& grown = "") const {
        const std::string present = grown.empty() ? released : grown;
        CHECK(to_hex(encode(message)) == present);

        const std::optional<Message> decoded = decode(from_hex(released).substr(frame_header_bytes));
        CHECK((decoded ? to_hex(encode(*decoded)) : "refused") == present);
    }
};

template <class Enumeration>
constexpr bool are_numbered_from(int number, std::initializer_list<Enumeration> values) {
    return std::ranges::all_of(values, [&](Enumeration value) { return static_cast<int>(value) == number++; });
}

RankEvidence sample_evidence() {
    return {.gpus = "0,1",
            .exception = "Error",
            .excerpt = "words",
            .memory = "memory",
            .out_of_memory = true,
            .logs = "logs"};
}

Verdict sample_verdict() {
    return {.exit_code = 7,
            .reason = "reason",
            .details = {.culprit = Culprit{.rank = 11,
                                           .host = "host",
                                           .node_rank = 12,
                                           .pid = 13,
                                           .exit_code = 14,
                                           .signal = 15,
                                           .evidence = sample_evidence()},
                        .failed = {{.ranks = "0-8", .count = 9, .how = "how", .like_culprit = true}},
                        .lost_peer = 16,
                        .stopped = 17,
                        .stacks = "stacks",
                        .whole_stacks = "whole",
                        .left_early = 18},
            .of_job = true,
            .lead = false};
}

/// For messages that hold a verdict, whose own fields are pinned once.
Verdict brief_verdict() { return {.exit_code = 8, .reason = "why"}; }

Recovery sample_recovery() {
    return {.least_members = 21, .member_multiple = 22, .spares = 23, .last_call = 24ms, .no_restart_on = {25, 26}};
}

Join sample_join() {
    return {.agent = "agent",
            .host = "host",
            .pid = 4321,
            .members = 2,
            .node_rank = 3,
            .task = Task{.rank = 4, .local_rank = 5},
            .ranks = 6,
            .role = "role",
            .max_restarts = 7,
            .hosted_store = false,
            .heartbeat_timeout = 8ms,
            .join_timeout = 9ms,
            .resuming = true,
            .addresses = {"a1", "a2"},
            .addresses_fixed = true,
            .master_named = true,
            .fault = brief_verdict(),
            .library_addresses = {"l1", "l2"},
            .report = {.version = "version",
                       .clock_ms = -10,
                       .gpus = 11,
                       .gpu_claims = {"claim"},
                       .facts = {{.name = "name", .value = "value", .fix = "fix"}},
                       .findings = {{.severity = Severity::error_for_nccl,
                                     .text = "text",
                                     .fix = "mend",
                                     .only_across_hosts = true}},
                       .errors_are_fatal = false},
            .recovery = sample_recovery(),
            .life = 12,
            .stall_warning = 13ms,
            .hang_timeout = 14ms,
            .program = "program"};
}

RankStatus sample_rank_status() {
    return {.id = 1,
            .ranks = {{.rank = 2,
                       .life = RankState::Life::in_kernel,
                       .host = "host",
                       .node_rank = 4,
                       .pid = 5,
                       .gpus = "gpus",
                       .exit_code = 6,
                       .signal = 7,
                       .since_output = 8ms,
                       .store_sockets = {"own"},
                       .stack = "stack",
                       .stack_advice = "advice",
                       .same_stack = true}},
            .waits = {{.socket = "socket", .key = "key", .members = 9}},
            .departed_clients = 10,
            .state = "state",
            .spares = {"spare"},
            .last = false};
}

Progress sample_progress() {
    return {.attempt = 1,
            .restarts = 2,
            .world_size = 3,
            .nodes = 4,
            .phases = {{.name = "phase", .microseconds = 5}},
            .logs = "logs",
            .between_rounds = true};
}

AgentSpec sample_spec() {
    return {.job_id = "job",
            .rendezvous = {.hosting = Rendezvous::Hosting::first_node,
                           .hosts = {"host"},
                           .ports = {29400},
                           .secret = "secret",
                           .allocation = {"node"},
                           .at_first_node = true},
            .members = 2,
            .node_rank = 3,
            .task = Task{.rank = 4, .local_rank = 5},
            .program = {.kind = Program::Kind::python_file,
                        .name = "name",
                        .arguments = {"argument"},
                        .pass_local_rank = true},
            .ranks = {.rule = RankCount::Rule::gpus_else_cpus, .given = 6, .source = "source"},
            .gpu_share = {.index = 7, .count = 8, .positions = {9}},
            .role = "role",
            .extra_environment = {"A=1"},
            .hosted_store = false,
            .master_port = 29500,
            .master_name = "master",
            .master_named = true,
            .local_address = "local",
            .network = "network",
            .store_allow = {"allow"},
            .max_restarts = 10,
            .join_timeout = 11ms,
            .heartbeat_timeout = 12ms,
            .shutdown_timeout = 13ms,
            .verbosity = -1,
            .scheduler_job = "batch",
            .slurm_variables = true,
            .binding = {.gpus = BindingPolicy::Gpus::none,
                        .gpus_per_rank = 14,
                        .oversubscribe = true,
                        .cpus = BindingPolicy::Cpus::core_complex},
            .tasks_here = 15,
            .errors_are_fatal = false,
            .recovery = sample_recovery(),
            .stall_warning = 16ms,
            .hang_timeout = 17ms,
            .output = {.label = true,
                       .log_dir = "logs",
                       .redirects = {.of_all = 1, .by_local_rank = {2}},
                       .tee = {.of_all = 3, .by_local_rank = {1, 0}},
                       .prefix_template = "prefix",
                       .shown_local_ranks = {18},
                       .stdout_filters = {"out"},
                       .stderr_filters = {"err"}},
            .stdin_rank = 19,
            .preload = {"module"},
            .stop_signals = {20},
            .shares_output = true};
}

TerminalShape sample_terminal() { return {.rows = 24, .columns = 80, .erase_key = 127, .takes_errors = true}; }

StopRequest sample_stop_request() {
    return {.signal = 15, .kill = true, .from_scheduler = true, .host = "host", .may_leave = true, .by_command = true};
}

Heartbeat sample_heartbeat() { return {.sent_at = 1'234'567'890'123, .fenced = true}; }

Query sample_query() { return {.id = 1, .depth = Depth::stacks}; }

Note sample_note() { return {.text = "text", .lead = false}; }

RollCall sample_roll_call() { return {.text = "text", .fleeting = true}; }

}  // namespace

TEST_CASE("the greeting keeps the release's bytes") {
    constexpr MessageSet<Greeting> set{encode_greeting, decode_greeting};
    set.check(Hello{.version = 2, .service = Service::probe, .job = "job", .addresses = {"a1", "a2"}},
              "0e000000000406066a6f6204046131046132", "10000000000406066a6f62040461310461320000");
    set.check(Welcome{.version = 2, .standing = true}, "0400000002040200", "050000000204020000");
    set.check(Welcome{.version = 2, .durable = true}, "0400000002040002", "050000000204000200");
    set.check(Refusal{.reason = "reason"}, "08000000040c726561736f6e");
}

TEST_CASE("store messages keep the release's bytes") {
    constexpr MessageSet<StoreMessage> set{encode_store, decode_store};
    set.check(StoreRequest{.id = 1,
                           .op = StoreOp::barrier,
                           .keys = {"k1", "k2"},
                           .values = {"value"},
                           .number = -2,
                           .timeout = 3ms,
                           .member = 4,
                           .token = "token"},
              "1b00000000021c04046b31046b32020a76616c7565030602080a746f6b656e");
    set.check(
        StoreReply{
            .id = 1, .status = StoreStatus::refused, .values = {"v1", "v2"}, .number = INT64_MIN, .reason = "reason"},
        "1b00000002020804047631047632ffffffffffffffffff010c726561736f6e");
}

TEST_CASE("an agent's messages to the daemon keep the release's bytes") {
    constexpr MessageSet<JobMessage> set{encode_job, decode_job};
    set.check(sample_join(),
              "88000000000a6167656e7408686f7374c243040206020608020a0c08726f6c650e00101202040461310461320202021e"
              "10067768790e00000000000000000204046c31046c32640e76657273696f6e130216020a636c61696d021e086e616d65"
              "0a76616c7565066669780218040874657874086d656e6402000e2a2c2e30043234181a1c0e70726f6772616d",
              "90000000000a6167656e7408686f7374c243040206020608020a0c08726f6c650e0010120204046131046132020202241006"
              "7768791200000000000000000000020004046c31046c32640e76657273696f6e130216020a636c61696d021e086e616d650a"
              "76616c7565066669780218040874657874086d656e640200102a2c2e3004323400181a1c0e70726f6772616d00000000");
    set.check(sample_heartbeat(), "08000000029693d89fee4702");
    set.check(StoreOpened{.attempt = 1, .port = 65535, .token = "token", .loopback = "::1"},
              "0f0000000402feff070a746f6b656e063a3a31", "100000000402feff070a746f6b656e063a3a3100");
    set.check(Probed{.attempt = 1, .stage = 2, .errors = {"", "error"}, .stranded_libraries = {3}},
              "0d00000006020404000a6572726f720206");
    set.check(PortFreed{.attempt = 1}, "020000000802");
    set.check(RankFailed{.attempt = 1,
                         .rank = 2,
                         .pid = 3,
                         .exit_code = 4,
                         .signal = 5,
                         .lost_peer = true,
                         .evidence = sample_evidence(),
                         .dying_for = 6ms,
                         .doubtful = true,
                         .lingered = true},
              "280000000a020406080a023a06302c310a4572726f720a776f7264730c6d656d6f727902086c6f67730c0202",
              "2c0000000a020406080a023a06302c310a4572726f720a776f7264730c6d656d6f727902086c6f67730c020200000000");
    set.check(RankFinished{.attempt = 1, .rank = 2}, "03000000320204");
    set.check(Ended{.attempt = 1, .stopped = 2}, "030000000c0204", "040000000c020400");
    set.check(Symptoms{.attempt = 1,
                       .silent = true,
                       .hung = true,
                       .stopped_beating = 2,
                       .store_stalled = true,
                       .store_unmet = true},
              "080000002602020202040202", "0c000000260202020204020200000000");
    set.check(sample_query(), "030000002c0204", "050000002c02040000");
    set.check(sample_stop_request(), "0b0000000e1e020208686f73740202");
    set.check(Fault{.verdict = brief_verdict()}, "11000000101e10067768790e000000000000000002",
              "15000000102410067768791200000000000000000000020000");
    set.check(sample_rank_status(),
              "460000002a02024a040608686f7374080a08677075730c0e021002066f776e0a737461636b0c6164766963650202180c"
              "736f636b6574066b657912140a7374617465020a737061726500",
              "520000002a020254040608686f7374080a08677075730c0e021002066f776e0a737461636b0c616476696365020000000000"
              "02180c736f636b6574066b657912140a7374617465020a73706172650000000000000000");
}

TEST_CASE("the daemon's messages to an agent keep the release's bytes") {
    constexpr MessageSet<JobMessage> set{encode_job, decode_job};
    set.check(HeartbeatAck{.sent_at = 2, .resilient = true}, "03000000120402");
    set.check(sample_roll_call(), "0700000014087465787402");
    set.check(sample_note(), "0700000016087465787400");
    set.check(OpenStore{.attempt = 2, .loopback_only = true, .world_size = 3}, "0400000018040206");
    set.check(Probe{.attempt = 1,
                    .stage = 2,
                    .addresses = {"address"},
                    .port = 3,
                    .token = "token",
                    .library_addresses = {"library"}},
              "1c0000001a0204020e61646472657373060a746f6b656e020e6c696272617279");
    set.check(FreePort{.attempt = 1}, "020000001c02");
    set.check(Round{.attempt = 1,
                    .restarts = 2,
                    .max_restarts = 3,
                    .placement = {.node_rank = 4,
                                  .nodes = 5,
                                  .first_rank = 6,
                                  .world_size = 7,
                                  .first_local_rank = 8,
                                  .local_world_size = 9,
                                  .first_role_rank = 10,
                                  .role_world_size = 11},
                    .master_address = "master",
                    .master_port = 12,
                    .hosted_store = false,
                    .fenced = false,
                    .stranded_libraries = {13},
                    .ranks_per_node = "8(x3)",
                    .master_seen_at = "seen",
                    .resilient = true},
              "250000001e02040610080a0c0e101214160c6d6173746572180000021a0a3828783329087365656e02",
              "280000001e02040610080a0c0e101214160c6d6173746572180000021a0a3828783329087365656e02000000");
    set.check(Stop{.attempt = 2, .signal = 3, .from_scheduler = true, .likely = brief_verdict(), .after_failure = true},
              "15000000200406021e10067768790e00000000000000000202",
              "18000000200406022410067768791200000000000000000000020002");
    set.check(sample_verdict(),
              "54000000220e0c726561736f6e8e0102501608686f7374181a1c1e3a06302c310a4572726f720a776f7264730c6d656d"
              "6f727902086c6f6773021406302d381206686f770220220c737461636b730a77686f6c6502240200",
              "59000000220e0c726561736f6e960102541608686f7374181a1c1e3a06302c310a4572726f720a776f7264730c6d656d6f72"
              "7902086c6f67730000021406302d381206686f770220220c737461636b730a77686f6c6502240000020000");
    set.check(Forgotten{}, "0100000024");
    set.check(Inquire{.id = 3, .depth = Depth::stacks, .about_store = true}, "0400000028060402", "050000002806040200");
    set.check(Standby{.attempt = 2, .resilient = true, .spare = true}, "040000002e040202", "050000002e04020200");
    set.check(Dismissed{.reason = "reason"}, "08000000300c726561736f6e");
}

TEST_CASE("control messages keep the release's bytes") {
    constexpr MessageSet<ControlMessage> set{encode_control, decode_control};
    set.check(JobSummary{.job_id = "job",
                         .identity = "identity",
                         .role = "role",
                         .program = "program",
                         .state = "state",
                         .age = 6ms,
                         .progress = sample_progress(),
                         .user = "user",
                         .verdict = brief_verdict()},
              "4c00000000066a6f62106964656e7469747908726f6c650e70726f6772616d0a73746174650c2602040608020e0a7068"
              "6173650a086c6f6773020875736572021e10067768790e000000000000000002",
              "5000000000066a6f62106964656e7469747908726f6c650e70726f6772616d0a73746174650c2602040608020e0a70686173"
              "650a086c6f6773020875736572022410067768791200000000000000000000020000");
    set.check(sample_query(), "03000000020204", "050000000202040000");
    set.check(sample_rank_status(),
              "460000000402024a040608686f7374080a08677075730c0e021002066f776e0a737461636b0c6164766963650202180c"
              "736f636b6574066b657912140a7374617465020a737061726500",
              "5200000004020254040608686f7374080a08677075730c0e021002066f776e0a737461636b0c616476696365020000000000"
              "02180c736f636b6574066b657912140a7374617465020a73706172650000000000000000");
    set.check(sample_stop_request(), "0b000000061e020208686f73740202");
    set.check(EndOfSummaries{}, "0100000008", "020000000800");
    set.check(ChooseJob{.identity = "identity"}, "0a0000000a106964656e74697479");
}

TEST_CASE("the ticket, and messages between a launcher and its agents, keep the release's bytes") {
    constexpr MessageSet<LaunchMessage> set{encode_launch, decode_launch};
    set.check(
        LaunchTicket{
            .job_id = "job", .secret = "secret", .launcher_host = "host", .addresses = {"a1", "a2"}, .port = 40000},
        "1b00000000066a6f620c73656372657408686f73740404613104613280f104",
        "1d00000000066a6f620c73656372657408686f73740404613104613280f1040000");
    set.check(AgentArrival{.node = "node", .version = "version", .returning = true},
              "0f00000002086e6f64650e76657273696f6e02");
    set.check(Launch{.spec = sample_spec(),
                     .environment = {"B=2"},
                     .fallback_environment = {"C=3"},
                     .directory = "directory",
                     .umask = 027,
                     .has_input = true,
                     .terminal = sample_terminal(),
                     .phases = sample_progress().phases},
              "eb000000048203066a6f6232060208686f737402b0cb030c73656372657402086e6f646502040206020608020a220608"
              "6e616d650210617267756d656e740212080c0c736f75726365080e10021208726f6c650206413d310002f8cc030c6d61"
              "73746572020a6c6f63616c0e6e6574776f726b020a616c6c6f771416181a010a6261746368020a041c0202061e000e2a"
              "2c2e3004323420224402086c6f67730602020408060402000c707265666978022402066f757402066572720226020c6d"
              "6f64756c650228020206423d320206433d33126469726563746f72792e02020c30a001fe0102020e0a70686173650a",
              "0401000004b403066a6f6236060208686f737402b0cb030c73656372657402086e6f6465020000040206020608020a220608"
              "6e616d650210617267756d656e740212080c0c736f75726365080e10021208726f6c650206413d310002f8cc030c6d617374"
              "6572020a6c6f63616c0e6e6574776f726b020a616c6c6f771416181a010a6261746368020c041c020206001e00102a2c2e30"
              "0432340020224402086c6f67730602020408060402000c707265666978022402066f757402066572720226020c6d6f64756c"
              "650228020000000000000000000400000200000000000000000206423d320206433d33126469726563746f72792e02020c30"
              "a001fe0102020e0a70686173650a");
    set.check(sample_stop_request(), "0b000000061e020208686f73740202");
    set.check(SignalRanks{.signal = 10, .from_scheduler = true}, "03000000081402");
    set.check(Output{.rank = 1, .channel = Channel::errors, .bytes = "bytes", .prefix = "prefix"},
              "100000000a02040a62797465730c707265666978");
    set.check(sample_note(), "070000000c087465787400");
    set.check(brief_verdict(), "100000000e10067768790e000000000000000002",
              "130000000e100677687912000000000000000000000200");
    set.check(sample_heartbeat(), "08000000109693d89fee4702");
    set.check(sample_roll_call(), "0700000012087465787402");
    set.check(Input{.bytes = "bytes", .end = true, .resized = sample_terminal()},
              "10000000140a627974657302020c30a001fe0102");
    set.check(InputWanted{}, "0100000016");
    set.check(sample_progress(), "140000001802040608020e0a70686173650a086c6f677302");
    set.check(sample_query(), "030000001a0204", "050000001a02040000");
    set.check(sample_rank_status(),
              "460000001c02024a040608686f7374080a08677075730c0e021002066f776e0a737461636b0c6164766963650202180c"
              "736f636b6574066b657912140a7374617465020a737061726500",
              "520000001c020254040608686f7374080a08677075730c0e021002066f776e0a737461636b0c616476696365020000000000"
              "02180c736f636b6574066b657912140a7374617465020a73706172650000000000000000");
}

TEST_CASE("switches that stand side by side keep their order") {
    constexpr MessageSet<JobMessage> set{encode_job, decode_job};
    set.check(Join{.addresses_fixed = true},
              "26000000000000000200000200000200000000020000000e000000000000020c000200f02e0000000000",
              "2b000000000000000200000200000200000000020000000e000000000000020e000200f02e00000000000000000000");
    set.check(RankFailed{.doubtful = true}, "110000000a0000000000000c000000000000000200",
              "150000000a0000000000000c00000000000000020000000000");
    set.check(Symptoms{.silent = true, .store_stalled = true}, "0700000026000200000200",
              "0b0000002600020000020000000000");
    set.check(StopRequest{.kill = true, .may_leave = true}, "070000000e000200000200");
    set.check(Round{.fenced = false}, "150000001e0000001000020002000200020000020000000000",
              "180000001e0000001000020002000200020000020000000000000000");
    set.check(Standby{.spare = true}, "040000002e000002", "050000002e00000200");
}

// Values are wire format too.
static_assert(are_numbered_from(0, {Service::store, Service::membership, Service::launcher, Service::probe,
                                    Service::control}));
static_assert(are_numbered_from(0, {StoreOp::set, StoreOp::get, StoreOp::add, StoreOp::compare_set, StoreOp::append,
                                    StoreOp::erase, StoreOp::check, StoreOp::list, StoreOp::count, StoreOp::queue_push,
                                    StoreOp::queue_pop, StoreOp::queue_length, StoreOp::wait, StoreOp::cancel,
                                    StoreOp::barrier}));
static_assert(are_numbered_from(0, {StoreStatus::ok, StoreStatus::missing, StoreStatus::timed_out,
                                    StoreStatus::cancelled, StoreStatus::refused}));
static_assert(are_numbered_from(0, {Severity::warning, Severity::error, Severity::error_for_nccl}));
static_assert(are_numbered_from(0, {Depth::states, Depth::gentle_stacks, Depth::stacks}));
static_assert(are_numbered_from(0, {Library::nccl, Library::gloo}));
static_assert(are_numbered_from(1, {Channel::output, Channel::errors}));
static_assert([] {
    using enum RankState::Life;
    return are_numbered_from(0, {starting, running, stopped, in_kernel, exited, unknown});
}());
static_assert([] {
    using enum Program::Kind;
    return are_numbered_from(0, {any, module, executable, python_file});
}());
static_assert([] {
    using enum RankCount::Rule;
    return are_numbered_from(0, {given, gpus_else_one, gpus, cpus, gpus_else_cpus});
}());
static_assert([] {
    using enum Rendezvous::Hosting;
    return are_numbered_from(0, {alone, elsewhere, if_local, first_node, here});
}());
static_assert([] {
    using enum BindingPolicy::Gpus;
    return are_numbered_from(0, {all, single, none, whole_node});
}());
static_assert([] {
    using enum BindingPolicy::Cpus;
    return are_numbered_from(0, {node, socket, exclusive, core_complex});
}());
