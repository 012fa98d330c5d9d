#pragma once

#include <functional>
#include <memory>

#include "common/net/transport.hpp"

namespace dlaunch {

/// Whether a daemon may still tell its clients anything.
using Gate = std::function<bool()>;

/// Asks a gate before every write, so that no kind of answer can leave a daemon that has lost the lead. What a write
/// holds was worked out before the gate was asked, so it is sound even if the process is frozen in between.
class GatedTransport final : public Transport {
public:
    /// Without an inner transport, in the clear. The gate must outlive it.
    GatedTransport(int socket, std::unique_ptr<Transport> inner, const Gate& gate)
        : Transport{socket}, inner_{inner ? std::move(inner) : std::make_unique<Transport>(socket)}, gate_{gate} {}

    Transfer read(std::span<char> buffer) override { return inner_->read(buffer); }
    Transfer write(std::string_view bytes) override {
        return gate_() ? inner_->write(bytes) : Transfer{Transfer::Status::broken, 0, "this daemon has lost the lead"};
    }
    [[nodiscard]] std::string peer_identity() const override { return inner_->peer_identity(); }

private:
    std::unique_ptr<Transport> inner_;
    const Gate& gate_;
};

}  // namespace dlaunch
