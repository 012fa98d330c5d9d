#include "common/protocol/greeting.hpp"

#include <algorithm>

#include "common/protocol/eviction.hpp"
#include "common/protocol/fence.hpp"
#include "common/protocol/store_tls.hpp"
#include "common/text.hpp"

namespace dlaunch {

Features own_features() {
    return {
        // It skips an optional message that it does not know on every link, and not only on an agent's to the daemon.
        "optional-messages",
        // As a launcher's agent, it obeys the options of these names.
        "--chdir",
        "--detach",
        "--setup",
        "--wrap",
        "--python-call",
        "--daemon-list",
        "--wait-for-gpus",
        "--job",
        // An agent has --store-tls, and a daemon admits only agents that agree on its key.
        std::string{store_tls::feature},
        std::string{hangs_up_on_dismissal},
        std::string{eviction_feature},
        std::string{fence_feature},
    };
}

std::string encode_own_hello(Hello hello) {
    hello.features = own_features();
    return encode_greeting(std::move(hello));
}

std::string encode_own_welcome(Welcome welcome) {
    welcome.features = own_features();
    return encode_greeting(std::move(welcome));
}

std::string describe_unmet_needs(const Features& needs, const Features& offered, std::string_view host) {
    std::vector<std::string> unmet;
    for (const std::string& need : needs) {
        if (std::ranges::count(offered, need) == 0) unmet.push_back(quote(need));
    }
    if (unmet.empty()) return {};
    return fmt::format(
        "this job needs {}, which the older release on {} lacks; upgrade dlaunch and rendezvousd there, or leave out "
        "the options that need {}",
        list_some(unmet), printable(host), unmet.size() == 1 ? "it" : "them");
}

std::optional<Greeting> decode_answer(std::string_view body, const Hello& hello, std::string_view host) {
    std::optional<Greeting> answer = decode_greeting(body);
    const auto* welcome = answer ? std::get_if<Welcome>(&*answer) : nullptr;
    if (welcome == nullptr) return answer;
    std::string unmet = describe_unmet_needs(hello.needs, welcome->features, host);
    return unmet.empty() ? answer : Refusal{std::move(unmet)};
}

}  // namespace dlaunch
