#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <CLI/CLI.hpp>

#include "common/failure.hpp"
#include "common/signals.hpp"
#include "common/version.hpp"
#include "rendezvousd/service.hpp"

namespace dlaunch {
namespace {

struct Arguments {
    std::string listen = cat("127.0.0.1:", default_daemon_port);
    std::vector<std::string> torch_clients;
    std::string secret_file;
    bool insecure = false;
    std::size_t store_capacity = Store::default_capacity;
};

void declare(CLI::App& app, Arguments& arguments) {
    app.set_version_flag("--version", cat("rendezvousd ", version));
    app.add_option("--listen", arguments.listen, "Where to listen; port 0 picks a free one, [::] means every address")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    app.add_option("--torch-clients", arguments.torch_clients, "Serve PyTorch's TCPStore protocol to this network")
        ->type_name("CIDR")
        ->delimiter(',');
    app.add_option("--secret-file", arguments.secret_file, "Require this key of agents and native clients")
        ->type_name("FILE");
    app.add_flag("--insecure", arguments.insecure, "Serve other hosts although there is no key");
    app.add_option("--store-size", arguments.store_capacity, "The most that each store holds, as in 64MiB (1GiB)")
        ->transform(CLI::AsSizeValue{false}.description(""))
        ->type_name("SIZE");
}

UniqueFd open_port(const std::string& text) {
    const auto endpoint = Endpoint::parse(text);
    if (!endpoint) reject_input("--listen takes HOST:PORT or [IPV6]:PORT, not ", quote(text));
    const Resolution found = resolve(endpoint->host);
    if (found.addresses.empty()) reject_input("--listen: cannot resolve ", quote(endpoint->host), ": ", found.error);

    const SocketAddress address{found.addresses.front(), endpoint->port.value_or(default_daemon_port)};
    UniqueFd socket = listen_on(address);
    if (!socket) throw_errno("listen on ", address.text(), " on ", this_host(), " (choose another with --listen)");
    return socket;
}

ServiceOptions service_options(const Arguments& arguments) {
    ServiceOptions options{.insecure = arguments.insecure, .store_capacity = arguments.store_capacity};
    if (!arguments.secret_file.empty()) options.key.emplace(read_secret_file(arguments.secret_file));
    for (const std::string& text : arguments.torch_clients) {
        const auto network = Cidr::parse(text);
        if (!network) reject_input("--torch-clients takes a network such as 10.0.0.0/8, not ", quote(text));
        options.torch_clients.push_back(*network);
    }
    options.warn = [](const std::string& line) { spdlog::warn("{}", line); };
    options.on_verdict = [](const std::string& job, const Verdict& verdict) {
        spdlog::info("job {} ended with code {}{}", quote(job), verdict.exit_code,
                     verdict.reason.empty() ? "" : ": " + printable(verdict.reason, 1000));
    };
    return options;
}

void serve(const Arguments& arguments) {
    ensure_standard_streams();
    raise_descriptor_limit();
    ignore_signal(SIGPIPE);
    spdlog::set_default_logger(spdlog::stderr_logger_st("rendezvousd"));
    spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e %n %l: %v");

    EventLoop loop;
    const SignalWatch signals{loop, {SIGTERM, SIGINT}, [&](ReceivedSignal) { loop.stop(); }};
    ServiceOptions options = service_options(arguments);
    const StandingService service{loop, open_port(arguments.listen), std::move(options)};
    // Scripts read the port from this line, and take it as the sign that the daemon is ready.
    write_all(STDOUT_FILENO, cat("listening on ", service.address().text(), '\n'));
    loop.run();
}

int run(int argc, char** argv) {
    CLI::App app{"The standing rendezvous daemon of dlaunch: job membership, a key-value store and barriers."};
    Arguments arguments;
    declare(app, arguments);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : exit_code::bad_input;
    }
    serve(arguments);
    return 0;
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("rendezvousd", [&] { return dlaunch::run(argc, argv); });
}
