#include "agent/plan/store_keys.hpp"

#include <filesystem>

#include "common/failure.hpp"
#include "common/net/key.hpp"
#include "common/os/descriptor.hpp"
#include "common/protocol/store_tls.hpp"

namespace dlaunch {
namespace {

constexpr const char* psk_variable = "TORCH_TCPSTORE_TLS_PSK";
constexpr const char* psk_file_variable = "TORCH_TCPSTORE_TLS_PSK_FILE";

// PyTorch's bounds.
constexpr std::size_t shortest_psk = 32;
constexpr std::size_t longest_psk = 256;

std::string read_psk_file(const std::string& path) {
    namespace fs = std::filesystem;
    const std::string name = fmt::format("{} ({}) on {}", quote(path), psk_file_variable, this_host());
    std::error_code error;
    const fs::file_status status = fs::symlink_status(path, error);
    if (error) reject_input("cannot read {}: {}; every node needs it", name, error.message());
    if (!fs::is_regular_file(status)) reject_input("{} is not a plain file; PyTorch takes no link or pipe", name);
    if ((status.permissions() & (fs::perms::group_all | fs::perms::others_all)) != fs::perms::none)
        reject_input("{} is open to other users; chmod 600 it", name);
    const auto content = read_file(path, longest_psk + 1);
    if (!content) reject_input("cannot read {}: {}; it must be your own", name, error_text(errno));
    return *content;
}

/// Byte for byte, as PyTorch takes it.
std::string read_own_key(const Environment& environment) {
    const auto value = lookup(environment, psk_variable);
    const auto path = lookup(environment, psk_file_variable);
    if (value && path)
        reject_input("both {} and {} are set on {}; unset one", psk_variable, psk_file_variable, this_host());
    std::string key = path ? read_psk_file(*path) : value.value_or("");
    if (key.size() < shortest_psk || key.size() > longest_psk || key.find('\0') != std::string::npos) {
        reject_input("the key in {} on {} must have {} to {} bytes, and no NUL; `openssl rand -hex 32` makes one",
                     path ? psk_file_variable : psk_variable, this_host(), shortest_psk, longest_psk);
    }
    return key;
}

}  // namespace

OwnTls find_own_tls(const Environment& environment) {
    for (const char* name : {"TORCH_TCPSTORE_TLS_CERT", "TORCH_TCPSTORE_TLS_KEY", "TORCH_TCPSTORE_TLS_CA"}) {
        if (lookup(environment, name)) return OwnTls::certificates;
    }
    if (lookup(environment, psk_variable) || lookup(environment, psk_file_variable)) return OwnTls::key;
    return lookup(environment, "TORCH_TCPSTORE_TLS_REQUIRE").value_or("0") == "0" ? OwnTls::none : OwnTls::demand;
}

OwnTls find_own_tls(const std::vector<std::string>& extra, const Environment& environment) {
    Environment of_ranks = from_assignments(extra);
    of_ranks.insert(environment.begin(), environment.end());
    return find_own_tls(of_ranks);
}

StoreKeys::StoreKeys(const std::string& job_secret, bool hosted_store, const Environment& environment)
    : own_{find_own_tls(environment)} {
    if (own_ == OwnTls::certificates) {
        if (hosted_store) {
            reject_input(
                "TORCH_TCPSTORE_TLS_CERT, _KEY or _CA is set on {}, but the store that dlaunch hosts takes no "
                "certificates; unset them, or use --store rank0",
                this_host());
        }
        id_ = "certificates";
        return;
    }
    secret_ = own_ == OwnTls::key ? read_own_key(environment) : job_secret;
    if (secret_.empty())
        reject_input("--store-tls has no key on {}; keep {} set there", this_host(), psk_file_variable);
    id_ = derive_secret(secret_, "dlaunch store id").substr(0, 16);
}

AttemptKeys StoreKeys::of_attempt(const std::string& token) const {
    return {own_ == OwnTls::key ? secret_ : derive_secret(secret_, "dlaunch store torch " + token),
            derive_secret(secret_, "dlaunch store native " + token)};
}

Environment StoreKeys::rank_variables(const std::string& token, bool hosted_store) const {
    if (own_ == OwnTls::certificates) return {};
    const AttemptKeys keys = of_attempt(token);
    Environment variables;
    if (own_ != OwnTls::key) variables.emplace(psk_variable, keys.torch);
    if (hosted_store) variables.emplace(store_tls::native_key_variable, keys.native);
    return variables;
}

void drop_empty_tls_variables(Environment& environment) {
    std::erase_if(environment, [](const auto& variable) {
        return variable.first.starts_with("TORCH_TCPSTORE_TLS_") && variable.second.empty();
    });
}

}  // namespace dlaunch
