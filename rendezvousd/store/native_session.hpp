#pragma once

#include <map>

#include "rendezvousd/store/store_service.hpp"

namespace dlaunch {

/// Serves one client of the native store protocol. Every request gets exactly one reply with its id.
class NativeSession final : public StoreSession {
public:
    NativeSession(StoreService& service, std::unique_ptr<Link> link);
    ~NativeSession() override;

    void released(Ticket ticket, StoreStatus status, const std::string& failure) override;
    [[nodiscard]] int socket() const override { return link_->stream().socket(); }

private:
    struct Parked {
        Parked(EventLoop& loop, std::int64_t id) : request_id{id}, deadline{loop} {}
        std::int64_t request_id;
        Timer deadline;
    };

    void receive(std::string_view body);
    void park(const StoreRequest& request);
    void time_out(Ticket ticket);
    [[nodiscard]] StoreReply cancel(std::int64_t request_id);
    void reply(std::int64_t request_id, StoreReply reply);
    [[nodiscard]] bool is_behind() const;

    StoreService& service_;
    std::unique_ptr<Link> link_;
    std::map<Ticket, Parked> parked_;
    /// The cost of the replies that wait for the disk.
    std::size_t held_bytes_ = 0;
    Lifetime lifetime_;
};

}  // namespace dlaunch
