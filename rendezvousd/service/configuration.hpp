#pragma once

#include "rendezvousd/failover/etcd_settings.hpp"
#include "rendezvousd/server/standing_service.hpp"
#include "rendezvousd/service/logging.hpp"

namespace dlaunch {

/// The command line. What is given there beats the file.
struct Flags {
    std::string config;
    std::string listen;
    std::string metrics_listen;
    std::string state_dir;
    std::string etcd;
    std::string import_state;
    std::string key_dir;
    std::string secret_file;
    std::string log_format;
    bool insecure = false;
    std::vector<std::string> torch_clients;
    std::size_t store_size = 0;
};

struct Configuration {
    // A change of these takes a restart.
    std::optional<Endpoint> listen;
    std::optional<Endpoint> metrics_listen;
    /// Empty if there is `etcd`.
    std::filesystem::path state_dir;
    std::optional<EtcdSettings> etcd;

    LogFormat log_format = LogFormat::automatic;
    ServiceRules rules;
};

/// Reads the file and the keys. Throws a Failure that names the setting at fault.
[[nodiscard]] Configuration load_configuration(const Flags& flags);

}  // namespace dlaunch
