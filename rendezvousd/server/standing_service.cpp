#include "rendezvousd/server/standing_service.hpp"

#include <algorithm>
#include <utility>

#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "rendezvousd/server/format_1.hpp"

namespace dlaunch {

StandingService::StandingService(EventLoop& loop, UniqueFd listening, Journal* journal, std::vector<JournalEntry> saved,
                                 Warn warn,
                                 std::function<void(const std::string&, const std::string&, const Verdict&)> on_verdict)
    : loop_{loop},
      journal_{journal},
      warn_{throttled(warn)},
      keys_{random_hex(32)},
      users_{warn_},
      daemon_{loop,
              {.on_verdict =
                   [this, tell = std::move(on_verdict)](const std::string& user, const std::string& job,
                                                        const Verdict& verdict) {
                       ++(verdict.exit_code == 0 ? outcomes_[user].succeeded : outcomes_[user].failed);
                       tell(user, job, verdict);
                   },
               .journal = journal}},
      torch_store_{loop, warn_},
      server_{loop, std::move(listening), std::nullopt, std::move(warn)} {
    restore(std::move(saved));
    server_.offer(Service::membership, [this](Client client) {
        if (const auto user = users_.admit(client)) daemon_.serve(std::move(client), *user);
    });
    server_.offer(Service::control, [this](Client client) {
        if (const auto user = users_.admit(client)) daemon_.serve_control(std::move(client), *user);
    });
    server_.offer(Service::store, [this](Client client) {
        if (const auto user = users_.admit(client))
            store_of(user->name).serve_native(client.welcome({.standing = true, .durable = journal_ != nullptr}));
    });
    server_.offer_torch({.admits = [this](const Route& route) { return admits_torch(route); },
                         .serve = [this](UniqueFd socket) { serve_torch(std::move(socket)); }});
}

void StandingService::answer_only_if(Gate gate) {
    gate_ = std::move(gate);
    server_.wrap_transports([this](int socket, std::unique_ptr<Transport> inner) {
        return std::make_unique<GatedTransport>(socket, std::move(inner), gate_);
    });
}

void StandingService::serve_torch(UniqueFd socket) {
    auto transport = gate_ ? std::make_unique<GatedTransport>(socket.get(), nullptr, gate_) : nullptr;
    torch_store_.serve_torch(std::move(socket), std::move(transport));
}

void StandingService::restore(std::vector<JournalEntry> saved) {
    using enum JournalEntry::Kind;
    std::vector<JournalEntry> of_jobs;
    JobSerial last_serial = 0;
    const auto others = std::ranges::partition(saved, is_part_of_store, &JournalEntry::kind);
    restore_stores({saved.begin(), others.begin()});
    for (JournalEntry& entry : others) {
        if (is_part_of_job(entry.kind)) {
            of_jobs.push_back(std::move(entry));
        } else if (entry.kind == job_of_format_1) {
            convert(entry, of_jobs);
        } else if (entry.kind == last_job) {
            last_serial = parse_integer(entry.bytes.value_or("")).value_or(0);
        } else {
            reject_entry(entry);
        }
    }
    daemon_.restore(load_jobs(of_jobs), last_serial);
}

void StandingService::restore_stores(std::span<JournalEntry> saved) {
    if (!std::ranges::is_sorted(saved, {}, &JournalEntry::user)) std::ranges::sort(saved, {}, &JournalEntry::user);
    while (!saved.empty()) {
        const std::string user = saved.front().user;
        const auto count =
            static_cast<std::size_t>(std::ranges::upper_bound(saved, user, {}, &JournalEntry::user) - saved.begin());
        // Limits that have been lowered since cost nothing that was stored.
        stores_.try_emplace(user, loop_, warn_, SIZE_MAX).first->second.save_to(*journal_, user, saved.first(count));
        saved = saved.subspan(count);
    }
}

/// Every job is converted in the journal's first batch, so a crash leaves either format whole. That batch leaves only
/// when the loop runs, so a state that is refused stays as it was.
void StandingService::convert(const JournalEntry& old_job, std::vector<JournalEntry>& of_jobs) {
    for (JournalEntry& entry : convert_job_of_format_1(old_job)) {
        journal_->put(entry);
        of_jobs.push_back(std::move(entry));
    }
    journal_->put({old_job.kind, old_job.user, old_job.name});
}

void StandingService::configure(ServiceRules rules) {
    rules_ = std::move(rules);
    keys_.admit_only(rules_.access.secrets);
    server_.use_key(rules_.access.needs_key ? std::optional{keys_} : std::nullopt);
    server_.limit_handshakes(rules_.unfinished_handshakes);
    users_.configure(rules_.access);
    constexpr std::size_t room_for_largest_job = 64U << 20U;  // For the answers to dlaunchctl about it.
    users_.limit_backlogs(std::max(buffer_limit(), room_for_largest_job));
    daemon_.set_limits(rules_.jobs, rules_.job_bytes, rules_.keep_finished);
    for (auto& [user, store] : stores_) apply_limits(store);
    apply_limits(torch_store_);
}

std::size_t StandingService::buffer_limit() const {
    constexpr std::size_t least_default = 16U << 20U;
    return rules_.buffers.value_or(std::max(rules_.bytes, least_default));
}

void StandingService::apply_limits(StoreService& service) const {
    service.store().set_limits(rules_.bytes, rules_.keys);
    service.limit_buffers(buffer_limit());
}

StoreService& StandingService::store_of(const std::string& user) {
    const auto [entry, is_new] = stores_.try_emplace(user, loop_, warn_);
    if (is_new) apply_limits(entry->second);
    if (is_new && journal_ != nullptr) entry->second.save_to(*journal_, user);
    return entry->second;
}

std::vector<UserFigures> StandingService::figures() {
    std::map<std::string, UserFigures> by_name = outcomes_;
    for (const auto& [name, count] : users_.connections()) by_name[name].connections = count;
    for (const auto& [name, history] : daemon_.figures()) by_name[name].history = history;
    for (auto& [name, service] : stores_) {
        by_name[name].keys = service.store().count();
        by_name[name].bytes = service.store().used_bytes();
    }
    std::vector<UserFigures> figures;
    for (auto& [name, own] : by_name) {
        own.name = name;
        own.jobs = daemon_.live_jobs(name);
        figures.push_back(std::move(own));
    }
    return figures;
}

bool StandingService::admits_torch(const Route& route) const {
    const Address& peer = route.peer.address;
    if (std::ranges::none_of(rules_.torch_clients, [&](const Cidr& network) { return network.contains(peer); })) {
        warn_(fmt::format("dropped {}; if it is a PyTorch client, allow it with --torch-clients {}", route.peer.text(),
                          peer.text()));
        return false;
    }
    if (std::cmp_less(torch_store_.clients(), rules_.access.most_connections)) return true;
    warn_(fmt::format("dropped {}: PyTorch's clients are at the limit of {} connections", route.peer.text(),
                      rules_.access.most_connections));
    return false;
}

}  // namespace dlaunch
