#include "launcher/ctl/examination.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <span>

#include "agent/node/library_network.hpp"
#include "agent/node/node_health.hpp"
#include "agent/plan/survey.hpp"
#include "common/failure.hpp"
#include "common/net/socket.hpp"
#include "common/os/readiness.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/frame.hpp"
#include "dlaunch/rank.hpp"
#include "dlaunch/store.hpp"
#include "launcher/ctl/link_probe.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view line_start = "examined ";
constexpr Duration connect_timeout = 3s;
constexpr Duration step_timeout = 10min;

struct Contact {
    std::string host;
    SocketAddress address;
};

/// Returns each rank's value, once all have given theirs.
std::vector<std::string> share(StoreClient& store, const Rank& self, const std::string& topic, const std::string& value,
                               bool wanted = true) {
    store.set(fmt::format("doctor/{}/{}", topic, self.rank), value);
    store.barrier("doctor", self.world_size, self.rank, step_timeout);
    std::vector<std::string> keys;
    for (int rank = 0; wanted && rank < self.world_size; ++rank)
        keys.push_back(fmt::format("doctor/{}/{}", topic, rank));
    return store.multi_get(keys).value_or(std::vector<std::string>{});
}

std::string kind_unfit_for_nccl(const GpuGrant& grant) {
    if (std::ranges::any_of(grant.gpus, &GrantedGpu::is_mig_slice)) return "MIG slices";
    if (grant.gpus.empty() || !grant.gpus.front().device.model.empty()) return {};
    // Slurm sets CUDA's variable for AMD's GPUs too.
    return grant.source != "CUDA_VISIBLE_DEVICES" || ::access("/dev/kfd", F_OK) == 0 ? "AMD's GPUs" : "";
}

/// Connects to all contacts at once, and returns those that did not answer.
std::vector<std::string> find_unreachable(std::span<const Contact> contacts) {
    std::vector<UniqueFd> sockets;
    std::vector<int> errors;
    for (const Contact& contact : contacts) {
        sockets.push_back(begin_connect(contact.address));
        errors.push_back(errno);
    }
    const TimePoint deadline = Clock::now() + connect_timeout;
    std::vector<std::string> unreachable;
    for (std::size_t index = 0; index < contacts.size(); ++index) {
        const int socket = sockets[index].get();
        if (sockets[index])
            errors[index] = becomes_ready(socket, POLLOUT, deadline) ? connect_error(socket) : ETIMEDOUT;
        if (errors[index] != 0) {
            unreachable.push_back(fmt::format("{} ({}: {})", contacts[index].host,
                                              contacts[index].address.address.text(), error_text(errors[index])));
        }
    }
    return unreachable;
}

void clear_backlog(const UniqueFd& listener) {
    while (UniqueFd{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    }
}

/// Where each node listens, by rank. Like NCCL, they use NCCL's network and ports of the kernel's choosing.
std::vector<Contact> share_contacts(StoreClient& store, const Rank& self, const UniqueFd& listener, Survey& survey) {
    const auto interface = predict_nccl_interface(survey.interfaces, survey.environment);
    survey.addresses.push_back(Address::loopback().text());  // For a host with no network.
    const std::string own = interface ? interface->address.text() : survey.addresses.front();
    survey.addresses = {own};

    std::vector<Contact> contacts;
    for (const std::string& line : share(store, self, "contact",
                                         fmt::format("{} {} {}", join(split(this_host(), ' '), "\\x20"), own,
                                                     local_address(listener.get()).port))) {
        const std::vector<std::string> fields = words(line);
        contacts.push_back({fields.at(0),
                            {Address::parse(fields.at(1)).value_or(Address{}),
                             static_cast<std::uint16_t>(parse_integer(fields.at(2)).value_or(0))}});
    }
    return contacts;
}

/// Adds a finding if this node cannot connect to every other.
void check_reachability(StoreClient& store, const Rank& self, const UniqueFd& listener, std::vector<Contact> contacts,
                        NodeReport& report) {
    // Each starts with its successor, so that no node is called by all at once.
    std::ranges::rotate(contacts, contacts.begin() + self.rank);
    contacts.erase(contacts.begin());

    constexpr std::size_t batch = 256;
    std::vector<std::string> unreachable;
    for (std::size_t first = 0; first < contacts.size(); first += batch) {
        extend(unreachable,
               find_unreachable(std::span{contacts}.subspan(first, std::min(batch, contacts.size() - first))));
        store.barrier("doctor", self.world_size, self.rank, step_timeout);
        clear_backlog(listener);
    }
    if (unreachable.empty()) return;
    report.findings.push_back(
        {Severity::error, fmt::format("cannot reach {}", list_some(unreachable, 4)),
         "NCCL and Gloo need every port open between all nodes; check the firewall, or use --network"});
}

/// Adds a finding if this node's link is slow or broken. Every node hears all results, and so knows the next pairs.
void compare_links(StoreClient& store, const Rank& self, const UniqueFd& listener, const std::vector<Contact>& contacts,
                   NodeReport& report) {
    std::vector<LinkComparison::Node> nodes;
    nodes.reserve(contacts.size());
    for (const Contact& contact : contacts) nodes.push_back({contact.host, contact.address.address.text()});
    LinkComparison comparison{std::move(nodes)};
    for (auto pairs = comparison.next_pairs(); !pairs.empty(); pairs = comparison.next_pairs()) {
        clear_backlog(listener);
        store.barrier("doctor", self.world_size, self.rank, step_timeout);
        LinkResult own;
        for (const NodePair pair : pairs) {
            if (pair.caller == self.rank) own = measure_link(contacts[static_cast<std::size_t>(pair.answerer)].address);
            if (pair.answerer == self.rank) echo_for_partner(listener.get());
        }
        const std::vector<std::string> results = share(
            store, self, "link", fmt::format("{} {} {}", static_cast<int>(own.outcome), own.rate, own.rate_if_idle));
        for (const NodePair pair : pairs) {
            const std::vector<std::string> fields = words(results.at(static_cast<std::size_t>(pair.caller)));
            const auto number = [&](std::size_t index) { return parse_integer(fields.at(index)).value_or(0); };
            comparison.record(pair, {static_cast<LinkResult::Outcome>(number(0)), number(1), number(2)});
        }
    }
    if (auto finding = comparison.finding_for(self.rank)) report.findings.push_back(std::move(*finding));
}

}  // namespace

void examine_node(bool print_all) {
    const Rank self = this_rank();
    raise_descriptor_limit();
    // As for a job of several nodes that uses every GPU. The program is this one, which every node must have.
    AgentSpec spec{.members = 2, .program = {.name = "/proc/self/exe"}};
    spec.binding.gpus = BindingPolicy::Gpus::whole_node;
    spec.ranks.rule = RankCount::Rule::given;
    Survey survey = survey_node(spec, begin_survey(spec, current_environment()));
    if (survey.fault) throw Failure{survey.fault->exit_code, survey.fault->reason};
    if (survey.report.gpus == 0) check_limits("/", survey.report);  // A job checks them only where there are GPUs.

    if (std::string kind = kind_unfit_for_nccl(survey.gpus); !kind.empty()) {
        survey.report.facts.push_back({std::string{unfit_for_nccl}, std::move(kind), "ask for one kind"});
    }

    StoreClient store = StoreClient::of_this_rank();
    ignore_signal(SIGPIPE);
    const UniqueFd listener = listen_on({Address{}, 0});
    if (!listener) throw_errno("open a port on {}", this_host());
    const std::vector<Contact> contacts = share_contacts(store, self, listener, survey);
    check_reachability(store, self, listener, contacts, survey.report);
    compare_links(store, self, listener, contacts, survey.report);
    store.barrier("doctor", self.world_size, self.rank, step_timeout);
    survey.report.clock_ms = wall_clock_ms();  // All leave the barrier together.

    std::string lines;
    for (const std::string& frame :
         share(store, self, "report", encode_job(make_join(spec, survey)), print_all || self.rank == 0)) {
        lines += fmt::format("{}{}\n", line_start, to_hex(frame));
    }
    write_all(STDOUT_FILENO, lines);
}

std::optional<Join> parse_examination(const std::string& line) {
    if (!line.starts_with(line_start)) return std::nullopt;
    std::string frame;
    for (std::size_t at = line_start.size(); at + 2 <= line.size(); at += 2) {
        unsigned char byte = 0;
        std::from_chars(&line[at], &line[at] + 2, byte, 16);
        frame += static_cast<char>(byte);
    }
    std::string_view rest = frame;
    auto message = decode_job(take_frame(rest).value_or(""));
    if (!message || !std::holds_alternative<Join>(*message)) return std::nullopt;
    return std::get<Join>(std::move(*message));
}

}  // namespace dlaunch
