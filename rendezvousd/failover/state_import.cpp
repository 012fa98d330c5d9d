#include "rendezvousd/failover/state_import.hpp"

#include <thread>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "rendezvousd/failover/etcd_database.hpp"

namespace dlaunch {
namespace {

[[noreturn]] void refuse_import(const EtcdSettings& settings, std::string_view why) {
    throw Failure{exit_code::cannot_run, fmt::format("cannot import the state from {} to {} in etcd: {}", this_host(),
                                                     quote(settings.prefix), why)};
}

/// Begins a term that has no holder, which fences the import, and which the first daemon to start may end at once.
std::int64_t claim_for_import(const EtcdSettings& settings) {
    LeaderKeys keys{settings, {.lease = settings.lease}};
    const LeaderRecord found = keys.look(never);
    if (!found.holder.empty()) {
        const Duration patience = found.lease + found.lease / 10;
        Log{"rendezvousd"}.say(fmt::format("waiting up to {} to see whether rendezvousd at {} still leads",
                                           describe(patience), found.address));
        const TimePoint end = Clock::now() + patience;
        while (Clock::now() < end && keys.look(never) == found) std::this_thread::sleep_for(250ms);
    }
    const Election::Answer answer = keys.carry_out({Election::Request::Kind::claim, found}, never);
    if (answer.full) refuse_import(settings, etcd_is_full);
    if (!answer.succeeded)
        refuse_import(settings,
                      fmt::format("rendezvousd at {} leads there; stop every daemon first", answer.record.address));
    return answer.record.term;
}

}  // namespace

void import_into_etcd(const EtcdSettings& settings, const std::vector<JournalEntry>& entries) try {
    EtcdSettings patient = settings;
    patient.lease = std::max<Duration>(settings.lease, 1min);  // Nothing is tried again, so each member gets long.
    EtcdState state{patient, claim_for_import(patient)};
    static_cast<void>(state.load());
    if (!state.is_empty()) refuse_import(settings, "etcd has a state there already; choose another etcd_prefix");
    state.save(entries);
} catch (const EtcdError& error) {
    if (error.kind != EtcdError::Kind::no_space) refuse_import(settings, error.what());
    refuse_import(settings,
                  fmt::format("{}. First remove what was written, with `etcdctl del --prefix`", etcd_is_full));
} catch (const EtcdState::Deposed& deposed) {
    refuse_import(settings, fmt::format("{}; stop every daemon first", deposed.what()));
}

}  // namespace dlaunch
