#include "rendezvousd/failover/etcd_database.hpp"

#include "common/failure.hpp"

namespace dlaunch {

struct EtcdDatabase::Outcome {
    enum class Kind { done, unavailable, refused, unusable, deposed };
    Kind kind = Kind::done;
    std::string why;
};

/// What the work off the loop owns.
struct EtcdDatabase::Session {
    EtcdSettings settings;
    std::int64_t term = 0;
    /// Made off the loop, since that reads files.
    std::optional<EtcdState> state;

    Outcome run(const std::function<void(EtcdState&)>& work) {
        using enum Outcome::Kind;
        try {
            work(state ? *state : state.emplace(settings, term));
            return {};
        } catch (const EtcdError& error) {
            if (error.kind == EtcdError::Kind::no_space) return {refused, std::string{etcd_is_full}};
            if (error.kind != EtcdError::Kind::unavailable) return {refused, error.what()};
            if (state) state->be_more_patient();
            return {unavailable, error.what()};
        } catch (const EtcdState::Deposed&) {
            return {deposed};
        } catch (const Failure& failure) {
            return {unusable, failure.what()};
        }
    }
};

EtcdDatabase::EtcdDatabase(EventLoop& loop, EtcdSettings settings, std::int64_t term, LogCopy copy, Handlers handlers)
    : handlers_{std::move(handlers)},
      session_{std::make_shared<Session>(Session{settings, term})},
      journal_{loop, [this](std::vector<JournalEntry> batch) { save(std::move(batch)); }},
      call_{loop},
      retry_{loop} {
    if (settings.compacts) compactor_.emplace(loop, std::move(settings), handlers_.warn);
    const auto entries = std::make_shared<std::vector<JournalEntry>>();
    persist([entries, known = std::move(copy)](EtcdState& state) { *entries = state.load(known); },
            [this, entries] {
                loaded_ = true;
                handlers_.loaded(std::move(*entries));
            });
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of what a copied std::function owns.
void EtcdDatabase::save(std::vector<JournalEntry> batch) {
    const auto shared = std::make_shared<const std::vector<JournalEntry>>(std::move(batch));
    const auto written = std::make_shared<std::size_t>();
    persist([shared, written](EtcdState& state) { *written = state.save(*shared); },
            [this, written] {
                if (compactor_) compactor_->count_written(*written);
                journal_.committed();
            });
}

void EtcdDatabase::persist(std::function<void(EtcdState&)> work, Callback done) {
    auto attempt = [session = session_, work] { return session->run(work); };
    call_.start(std::move(attempt), [this, work = std::move(work), done = std::move(done)](const Outcome& outcome) {
        using Kind = Outcome::Kind;
        if (outcome.kind == Kind::deposed) return;  // The election finds that out too.
        if (outcome.kind == Kind::done) {
            failing_since_ = never;
            if (!std::exchange(trouble_, {}).empty()) handlers_.troubled("");
            done();
            return;
        }
        if (!loaded_ && outcome.kind == Kind::unusable) throw Failure{exit_code::cannot_run, outcome.why};
        const std::string why = fmt::format("rendezvousd on {} cannot {} its state: {}", this_host(),
                                            loaded_ ? "save" : "load", outcome.why);
        failing_since_ = std::min(failing_since_, Clock::now());
        // Clients are to wait for an outage, which passes within the lease or ends the term. If it does neither, then
        // etcd takes renewals but not the state.
        if (outcome.kind == Kind::unavailable && Clock::now() < failing_since_ + 2 * session_->settings.lease) {
            handlers_.warn(why);
        } else if (std::exchange(trouble_, why) != why) {
            if (loaded_) journal_.failed(why);
            handlers_.troubled(why);
        }
        retry_.after(outcome.kind == Kind::unavailable ? 100ms : 500ms, [this, work, done] { persist(work, done); });
    });
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

}  // namespace dlaunch
