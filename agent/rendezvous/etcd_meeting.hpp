#pragma once

#include <memory>

#include "agent/plan/spec.hpp"
#include "common/os/coroutine.hpp"
#include "common/warn.hpp"

namespace dlaunch {

/// For so long, the key of a first peer that was killed holds up the next job of its id.
inline constexpr std::chrono::seconds meeting_lease = 10s;

/// Where the peer that embeds a job's daemon takes calls.
struct FirstPeer {
    std::string host;
    /// The likeliest first.
    std::vector<std::string> addresses;
    std::uint16_t port = 0;
};

/// Lets peers that know only an etcd agree on the one that embeds their daemon: the first to create the job's key.
///
/// The key holds that peer's addresses, and has a lease, so it goes soon after a peer that was killed.
class EtcdMeeting {
public:
    struct Answer {
        enum class Kind {
            /// This peer is the first.
            own,
            other,
            /// etcd has not answered, which may pass.
            unknown,
            refused,
        };
        Kind kind = Kind::unknown;
        FirstPeer first;
        std::string error;
    };

    EtcdMeeting(EventLoop& loop, const EtcdPlace& place, const std::string& job_id, const FirstPeer& own, Warn warn);

    /// Asks who the first peer is, and becomes it if there is none.
    Async<Answer> ask();
    /// For the first peer: keeps the key for those that come later, and makes it again if it has gone.
    void hold();
    /// Removes the key if it is this peer's, and calls back within a few seconds.
    void leave(Callback done);

private:
    class Claim;

    Async<> keep_asking();
    Async<> give_up_claim(Callback done);

    EventLoop& loop_;
    Warn warn_;
    /// Shared with the threads that call etcd.
    std::shared_ptr<Claim> claim_;
    Coroutine errand_{loop_};
};

/// etcd's key for the peers of that job.
[[nodiscard]] std::string meeting_key(const EtcdPlace& place, const std::string& job_id);
/// "http://a:2379,http://b:2379".
[[nodiscard]] std::string etcd_urls_text(const EtcdPlace& place);
/// Throws a Failure if one of the files for TLS cannot be used.
void check_etcd_files(const EtcdPlace& place);

}  // namespace dlaunch
