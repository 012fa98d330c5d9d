#include "launcher/ssh/login_supplies.hpp"

#include "common/os/exec.hpp"
#include "launcher/ssh/file_list.hpp"

namespace dlaunch {
namespace {

std::filesystem::path find_tool_for_sync(const std::string& name, const Environment& environment) {
    if (auto path = find_in_path(name, environment)) return std::move(*path);
    throw Failure{exit_code::cannot_run,
                  fmt::format("--sync needs {}, which is not in PATH on {}; install it", name, this_host())};
}

}  // namespace

LoginSupplies::LoginSupplies(EventLoop& loop, Settings given_settings, Handlers given_handlers)
    : settings{std::move(given_settings)},
      handlers{std::move(given_handlers)},
      rsync{syncs() ? find_tool_for_sync("rsync", settings.environment) : std::filesystem::path{}},
      program{loop, [path = settings.executable] { return read_program_copy(path); }},
      offer{loop, [sources = settings.sync_sources, environment = settings.environment] {
                return std::make_shared<const std::string>(encode_session(offer_folder(sources.front(), environment)));
            }} {
    if (!syncs()) return;
    find_tool_for_sync("git", settings.environment);
    offer.begin();  // While ssh logs in.
}

void LoginSupplies::tell_of_sync(const std::string& host, const SyncAnswer& answer) {
    if (settings.verbosity < 0) return;
    const bool verbose = settings.verbosity > 0;
    const std::string source = quote(settings.sync_sources.front());
    if (answer.folder.empty()) {
        if (verbose) handlers.say(fmt::format("{} shares {}, and gets no copy", host, source));
        return;
    }
    if (!std::exchange(told_of_copy_, true) || verbose) {
        handlers.say(fmt::format("{} has its copy of {} in {}; {} to send", host, source, printable(answer.folder),
                                 count_of(std::ssize(answer.wanted), "file")));
    }
    if (!answer.kept.empty() && (!std::exchange(told_of_kept_files_, true) || verbose)) {
        handlers.say(fmt::format("warning: {} keeps what was written there later: {}; to replace a file, touch it here",
                                 host, printable(list_some(answer.kept), 600)));
    }
}

}  // namespace dlaunch
