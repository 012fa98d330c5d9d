#include "agent/rendezvous/etcd_meeting.hpp"

#include <atomic>
#include <mutex>

#include "common/etcd/etcd_client.hpp"
#include "common/failure.hpp"
#include "common/json.hpp"
#include "common/os/await.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

using AnswerKind = EtcdMeeting::Answer::Kind;

constexpr Duration meeting_renewal = 2s;
constexpr Duration etcd_call_timeout = 5s;
constexpr std::size_t most_published_addresses = 64;
constexpr std::size_t longest_published_value = 16U << 10U;

EtcdAccess access_to(const EtcdPlace& place) {
    EtcdAccess access{.members = place.members, .tls = {place.authority_file, place.certificate_file, place.key_file}};
    if (place.members.size() == 1) access.member_timeout = etcd_call_timeout;
    return access;
}

/// The token tells apart two peers that have the same name and addresses, as containers can.
std::string encode_first_peer(FirstPeer peer) {
    peer.addresses.resize(std::min(peer.addresses.size(), most_published_addresses));
    const Json json{{"host", peer.host}, {"addresses", peer.addresses}, {"port", peer.port}, {"token", random_hex(16)}};
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<FirstPeer> decode_first_peer(const std::string& value) try {
    if (value.size() > longest_published_value) return std::nullopt;
    const Json json = Json::parse(value);
    const auto port = json.at("port").get<std::int64_t>();
    auto addresses = json.at("addresses").get<std::vector<std::string>>();
    if (port < 1 || port > UINT16_MAX || addresses.size() > most_published_addresses) return std::nullopt;
    return FirstPeer{json.at("host").get<std::string>(), std::move(addresses), static_cast<std::uint16_t>(port)};
} catch (const Json::exception&) {
    return std::nullopt;
}

}  // namespace

/// The calls to etcd, which block.
class EtcdMeeting::Claim {
public:
    Claim(EtcdAccess access, std::string key, std::string value)
        : access_{std::move(access)}, key_{std::move(key)}, value_{std::move(value)} {}

    Answer ask() {
        const std::scoped_lock one_at_a_time{mutex_};
        if (given_up_) return {};
        try {
            return read_or_create();
        } catch (const EtcdError& error) {
            const bool lasts = error.kind == EtcdError::Kind::refused || error.kind == EtcdError::Kind::no_space;
            return {.kind = lasts ? AnswerKind::refused : AnswerKind::unknown, .error = error.what()};
        } catch (const Failure& failure) {
            return {.kind = AnswerKind::refused, .error = failure.what()};
        }
    }

    /// Returns why the key stays until its lease ends, if it does.
    std::string give_up() {
        const std::scoped_lock one_at_a_time{mutex_};
        given_up_ = true;
        try {
            end_lease();
            return {};
        } catch (const EtcdError& error) {
            return error.what();
        }
    }

    [[nodiscard]] bool has_lease() const { return lease_ != 0; }
    [[nodiscard]] const std::string& key() const { return key_; }

private:
    static TimePoint deadline() { return Clock::now() + etcd_call_timeout; }

    Answer read_or_create() {
        EtcdClient& etcd = client_ ? *client_ : client_.emplace(access_);
        if (has_lease() && !etcd.keep_alive(lease_, deadline())) lease_ = 0;
        EtcdReply reply = etcd.range({key_}, deadline());
        if (reply.entries.empty()) {
            if (!has_lease()) lease_ = etcd.grant_lease(meeting_lease, deadline()).id;
            reply = etcd.transact(
                {.conditions = {{key_}}, .then = {EtcdPut{key_, value_, lease_}}, .otherwise = {EtcdRange{key_}}},
                deadline());
        }
        const std::string& value = reply.entries.empty() ? value_ : reply.entries.front().value;
        // An earlier try may have created the key, though its answer was lost.
        if (value == value_) return {AnswerKind::own};
        end_lease();
        if (auto first = decode_first_peer(value)) return {AnswerKind::other, std::move(*first)};
        return {.kind = AnswerKind::refused,
                .error =
                    fmt::format("etcd's key {} is not dlaunch's; delete it, or choose another --rdzv-id", quote(key_))};
    }

    void end_lease() {
        if (client_ && has_lease()) client_->revoke_lease(lease_, deadline());
        lease_ = 0;
    }

    const EtcdAccess access_;
    const std::string key_;
    const std::string value_;
    std::mutex mutex_;
    std::optional<EtcdClient> client_;
    std::atomic<std::int64_t> lease_ = 0;
    bool given_up_ = false;
};

EtcdMeeting::EtcdMeeting(EventLoop& loop, const EtcdPlace& place, const std::string& job_id, const FirstPeer& own,
                         Warn warn)
    : loop_{loop},
      warn_{std::move(warn)},
      claim_{std::make_shared<Claim>(access_to(place), meeting_key(place, job_id), encode_first_peer(own))} {}

Async<EtcdMeeting::Answer> EtcdMeeting::ask() {
    const std::function<Answer()> work = [claim = claim_] { return claim->ask(); };
    co_return co_await run_blocking(loop_, work);
}

void EtcdMeeting::hold() { errand_.start(keep_asking()); }

Async<> EtcdMeeting::keep_asking() {
    AnswerKind told = AnswerKind::own;
    for (TimePoint held = Clock::now();;) {
        co_await sleep_until(loop_, Clock::now() + meeting_renewal);
        const Answer answer = co_await ask();
        if (answer.kind == AnswerKind::own) held = Clock::now();
        const bool may_still_hold = answer.kind == AnswerKind::unknown && Clock::now() < held + meeting_lease;
        if (may_still_hold || std::exchange(told, answer.kind) == answer.kind) continue;
        if (answer.kind == AnswerKind::other) {
            warn_(fmt::format(
                "warning: while {} could not renew etcd's key {}, a peer on {} began a second job of this id; stop one "
                "of the two",
                this_host(), quote(claim_->key()), printable(answer.first.host)));
        } else if (answer.kind != AnswerKind::own) {
            warn_(
                fmt::format("warning: the job goes on, but no further peer can find it until {} reaches etcd again: {}",
                            this_host(), answer.error));
        }
    }
}

void EtcdMeeting::leave(Callback done) {
    if (claim_->has_lease()) {
        errand_.start(give_up_claim(std::move(done)));
    } else {
        errand_.cancel();
        done();
    }
}

Async<> EtcdMeeting::give_up_claim(Callback done) {
    Notification ended{loop_};
    std::string error = "it does not answer";
    BlockingCall call{loop_};
    call.start([claim = claim_] { return claim->give_up(); },
               [&](std::string outcome) {
                   error = std::move(outcome);
                   ended.notify();
               });
    co_await ended.wait(Clock::now() + etcd_call_timeout);
    if (!error.empty()) {
        warn_(fmt::format("{} leaves it to etcd to drop the key {}, which takes {}: {}", this_host(),
                          quote(claim_->key()), describe(meeting_lease), error));
    }
    done();
}

std::string meeting_key(const EtcdPlace& place, const std::string& job_id) {
    return fmt::format("{}{}dlaunch_{}", place.prefix, place.prefix.ends_with('/') ? "" : "/",
                       job_id.empty() ? "none" : job_id);
}

std::string etcd_urls_text(const EtcdPlace& place) {
    std::vector<std::string> urls(place.members.size());
    std::ranges::transform(place.members, urls.begin(), &EtcdUrl::text);
    return join(urls, ",");
}

void check_etcd_files(const EtcdPlace& place) { const EtcdClient client{access_to(place)}; }

}  // namespace dlaunch
