#include "rendezvousd/failover/compactor.hpp"

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// As Kubernetes does.
constexpr Duration compaction_interval = 5min;
constexpr std::size_t bytes_between_compactions = 32U << 20U;

struct Compaction {
    std::int64_t revision = 0;
    std::string trouble;
};

}  // namespace

Compactor::Compactor(EventLoop& loop, EtcdSettings settings, Warn warn)
    : settings_{std::move(settings)}, warn_{std::move(warn)}, call_{loop}, next_{loop} {
    compact();
}

void Compactor::count_written(std::size_t bytes) {
    written_bytes_ += bytes;
    if (written_bytes_ >= bytes_between_compactions && !call_.pending()) compact();
}

void Compactor::compact() {
    written_bytes_ = 0;
    next_.cancel();
    call_.start(
        [settings = settings_, noted = noted_revision_] {
            Compaction outcome{noted};
            try {
                EtcdClient client{settings.access()};
                outcome.revision = client.range({settings.prefix + "head"}, never).revision;
                if (noted != 0) client.compact(noted, never);
            } catch (const std::runtime_error& error) {
                if (!contains(error.what(), "has been compacted")) outcome.trouble = error.what();
            }
            return outcome;
        },
        [this](const Compaction& outcome) {
            noted_revision_ = outcome.revision;
            if (!outcome.trouble.empty()) warn_("etcd's history is not compacted this time: " + outcome.trouble);
            next_.after(compaction_interval, [this] { compact(); });
        });
}

}  // namespace dlaunch
