#pragma once

#include "rendezvousd/store/store_service.hpp"
#include "rendezvousd/store/torch_parser.hpp"

namespace dlaunch {

/// Serves one TCPStore client. That protocol has no error replies: all that the server can do is hang up.
class TorchSession final : public StoreSession {
public:
    TorchSession(StoreService& service, UniqueFd socket, std::unique_ptr<Transport> transport);
    ~TorchSession() override { abandon_wait(); }

    void released(Ticket ticket, StoreStatus status, const std::string& failure) override;
    void resume() override;
    [[nodiscard]] int socket() const override { return stream_.socket(); }

private:
    std::size_t receive(std::string_view bytes);
    // These return the reason to hang up, if there is one.
    /// Executes a request, or puts it back until there is room for its reply.
    std::string answer(TorchRequest& request);
    /// Decides about the bytes that are left of a read, and counts them.
    std::string keep(std::string_view rest);
    std::string_view execute(TorchRequest& request);
    std::string_view compare_set(TorchRequest& request);
    std::string_view get(const std::vector<std::string>& keys);
    std::string_view list_keys();
    void queue_pop(const std::string& queue);

    /// An estimate, on the high side, of the memory that the reply would take.
    [[nodiscard]] std::size_t reply_bytes(const TorchRequest& request) const;
    [[nodiscard]] std::size_t holding(std::size_t unread_bytes) const;

    Ticket begin_wait();
    void abandon_wait();

    template <class Number>
    void reply_number(Number number);
    void reply_string(std::string_view text);
    void reply_value(const std::string& key, const std::string& value);

    StoreService& service_;
    Stream stream_;
    TorchParser parser_;
    /// The wait under way, or 0.
    Ticket wait_ = 0;
    /// The most that the large request that is arriving can take, or 0.
    std::size_t reserved_bytes_ = 0;
};

}  // namespace dlaunch
