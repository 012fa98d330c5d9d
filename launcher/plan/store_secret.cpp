#include "launcher/plan/store_secret.hpp"

#include "agent/plan/store_keys.hpp"
#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {

void choose_store_secret(const Options& options, const Environment& environment, Plan& plan) {
    AgentSpec& spec = plan.spec;
    if (plan.mode != Plan::Mode::peer || (spec.members == 1 && !spec.recovery.expects_losses())) {
        spec.store_secret = random_hex(32);  // A launcher's links to its agents have TLS.
        return;
    }
    const OwnTls own = find_own_tls(spec.extra_environment, environment);
    if (own == OwnTls::key || own == OwnTls::certificates) return;

    std::string& shared = spec.rendezvous.secret;
    if (shared.empty()) shared = find_daemon_secret(options.secret_file, environment);
    spec.store_secret = shared;
    if (!shared.empty()) return;
    reject_input(
        "--store-tls needs a key that the job's nodes share, and {} has none; dlaunch never sends one in the clear. "
        "Use one of:\n{}  TORCH_TCPSTORE_TLS_PSK_FILE=FILE    a key for the store alone, the same on every node\n"
        "or run dlaunch once, and let it start the other nodes",
        this_host(),
        options.daemon ? "  --secret-file FILE                  your key for the daemon, if that has keys\n"
                       : "  dlaunchctl keygen $USER             once, if the nodes share your home folder\n"
                         "  --secret-file FILE                  a copy of one key on every node\n");
}

}  // namespace dlaunch
