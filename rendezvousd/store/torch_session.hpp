#pragma once

#include "rendezvousd/store/store_service.hpp"
#include "rendezvousd/store/torch_parser.hpp"

namespace dlaunch {

/// Serves one TCPStore client. That protocol has no error replies: all that the server can do is hang up.
class TorchSession final : public StoreSession {
public:
    TorchSession(StoreService& service, UniqueFd socket);
    ~TorchSession() override { abandon_wait(); }

    void released(Ticket ticket, StoreStatus status, const std::string& failure) override;
    [[nodiscard]] int socket() const override { return stream_.socket(); }

private:
    std::size_t receive(std::string_view bytes);
    /// Returns the reason to hang up, if there is one.
    std::string_view execute(TorchRequest& request);
    std::string_view compare_set(TorchRequest& request);
    std::string_view get(const std::vector<std::string>& keys);
    std::string_view list_keys();
    void queue_pop(const std::string& queue);

    Ticket begin_wait();
    void abandon_wait();

    template <class Number>
    void reply_number(Number number);
    void reply_string(std::string_view text);

    StoreService& service_;
    Stream stream_;
    TorchParser parser_;
    std::optional<Ticket> wait_;
};

}  // namespace dlaunch
