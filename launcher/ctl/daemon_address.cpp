#include "launcher/ctl/daemon_address.hpp"

#include "common/failure.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {

std::optional<DaemonAddress> DaemonAddress::find(const DaemonFlags& flags, const Environment& environment) {
    const auto setting = [&](const std::string& flag, const char* variable) {
        return flag.empty() ? lookup(environment, variable).value_or("") : flag;
    };
    const std::string text = setting(flags.daemon, "DLAUNCH_DAEMON");
    if (text.empty()) return std::nullopt;
    const auto endpoint = Endpoint::parse(trim(text));
    if (!endpoint)
        reject_input("{} takes HOST, HOST:PORT or [IPV6]:PORT, not {}",
                     flags.daemon.empty() ? "DLAUNCH_DAEMON" : "--daemon", quote(text));
    DaemonAddress address;
    address.endpoint_ = *endpoint;
    if (std::string secret =
            find_daemon_secret(setting(flags.secret_file.native(), "DLAUNCH_SECRET_FILE"), environment);
        !secret.empty()) {
        address.user_ = name_in_secret(secret);
        address.key_.emplace(std::move(secret));
    }
    return address;
}

BlockingLink DaemonAddress::connect(Service service, TimePoint deadline) const {
    BlockingLink::Securer secure;
    if (key_) secure = [key = *key_](int socket) { return key.secure_client(socket); };
    return {endpoint_.host, endpoint_.port.value_or(default_daemon_port), Hello{.service = service}, secure, deadline};
}

std::string DaemonAddress::name() const {
    return fmt::format("rendezvousd at {}",
                       printable(host_and_port(endpoint_.host, endpoint_.port.value_or(default_daemon_port))));
}

}  // namespace dlaunch
