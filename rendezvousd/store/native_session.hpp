#pragma once

#include <map>

#include "rendezvousd/store/reply_frame.hpp"
#include "rendezvousd/store/store_service.hpp"

namespace dlaunch {

/// Serves one client of the native store protocol. Every request gets exactly one reply with its id.
class NativeSession final : public StoreSession {
public:
    NativeSession(StoreService& service, std::unique_ptr<Link> link);
    ~NativeSession() override;

    void released(Ticket ticket, StoreStatus status, const std::string& failure) override;
    void resume() override;
    [[nodiscard]] int socket() const override { return link_->stream().socket(); }

private:
    struct Parked {
        Parked(EventLoop& loop, std::int64_t id) : request_id{id}, deadline{loop} {}
        std::int64_t request_id;
        Timer deadline;
    };

    void receive(std::string_view body);
    /// False if the connection is to be closed.
    [[nodiscard]] bool answer(StoreRequest& request, std::size_t request_bytes);
    /// Whether to go on with a request. If not, it has been refused, or put back until there is room for its reply.
    [[nodiscard]] bool finds_room(std::int64_t request_id, std::size_t bytes_of_reply);
    void execute(StoreRequest& request, std::size_t request_bytes);
    /// Decides about the bytes that are left of a read, and counts them.
    void keep(std::string_view rest);
    /// Reserves the memory of a large frame that has begun to arrive, or waits for that, or refuses it unread.
    /// Returns whether its bytes are kept.
    [[nodiscard]] bool admit_frame(std::int64_t request_id, std::size_t length);
    void report_holding();
    void park(const StoreRequest& request);
    void time_out(Ticket ticket);
    [[nodiscard]] StoreReply cancel(std::int64_t request_id);
    void reply(std::int64_t request_id, StoreReply reply, std::size_t change_bytes = 0);
    /// Sends it once all that it could show is saved. `change_bytes` is what its request has left for the disk.
    void send_when_saved(ReplyFrame frame, std::size_t change_bytes = 0);
    /// Refuses a request for the sake of a limit, which need not wait for the disk.
    void refuse_now(std::int64_t request_id, const std::string& reason);
    [[nodiscard]] bool is_behind() const;

    StoreService& service_;
    std::unique_ptr<Link> link_;
    std::map<Ticket, Parked> parked_;
    /// The cost of the replies that wait for the disk.
    std::size_t held_bytes_ = 0;
    /// The length of the large frame that is arriving, or 0.
    std::size_t reserved_bytes_ = 0;
    Lifetime lifetime_;
};

}  // namespace dlaunch
