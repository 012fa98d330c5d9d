#include "launcher/ctl/doctor.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/failure.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"
#include "common/protocol/verdicts.hpp"
#include "launcher/ctl/diagnosis.hpp"
#include "launcher/ctl/examination.hpp"
#include "launcher/plan/plan.hpp"

namespace dlaunch {
namespace {

std::string program_beside_this(std::string_view name) {
    const std::string own = own_executable();
    return fmt::format("{}{}", own.substr(0, own.rfind('/') + 1), name);
}

struct Run {
    int exit_code = 0;
    std::vector<std::string> lines;

    /// The end of what it said, which is where the cause is.
    [[nodiscard]] std::string excerpt() const {
        std::vector<std::string> kept;
        for (const std::string& line : lines) {
            // The report's quotations repeat what the ranks have just said.
            if (!line.starts_with("dlaunch: waiting") && !line.starts_with("dlaunch:   | ") &&
                !line.starts_with("dlaunch: warning"))
                kept.push_back(line.starts_with("dlaunch: ") ? line.substr(9) : line);
        }
        kept.erase(kept.begin(), kept.end() - std::min<std::ptrdiff_t>(std::ssize(kept), 8));
        return printable_lines(join(kept, "\n  "));
    }
};

/// dlaunch has deadlines of its own. Its roll call is passed on, so that a slow host is not waited for in silence.
Run run_dlaunch(const std::vector<std::string>& user_options, const std::vector<std::string>& rest,
                const Environment& environment) {
    std::vector<std::string> words{program_beside_this("dlaunch")};
    extend(words, user_options);
    // The user's variables are for their own jobs.
    extend(words, {"--label=0", "--redirects=0", "--tee=0", "--local-ranks-filter=", "--log-dir=", "--hang-timeout=off",
                   "--stall-warning=off"});
    extend(words, rest);
    Environment inherited = environment;
    for (const char* name : {"DLAUNCH_PRELOAD", "DLAUNCH_REPORT"}) inherited.erase(name);
    ChildProcess child{{.words = std::move(words), .environment = std::move(inherited)}};

    Run run;
    std::string unfinished;
    std::array<char, 8192> chunk{};
    for (ssize_t got = 0; (got = ::read(child.output(), chunk.data(), chunk.size())) > 0;) {
        std::vector<std::string> lines =
            split(unfinished + std::string{chunk.data(), static_cast<std::size_t>(got)}, '\n');
        unfinished = std::move(lines.back());
        lines.pop_back();
        for (const std::string& line : lines) {
            if (line.starts_with("dlaunch: ") && line.find("waiting for") != std::string::npos)
                write_all(STDERR_FILENO, line + '\n');
        }
        extend(run.lines, lines);
    }
    run.exit_code = child.wait();
    return run;
}

Diagnosis examine(const std::vector<std::string>& options, bool is_peer, const Environment& environment) {
    std::vector<std::string> job{"--no-checks",    "--nproc-per-node=1", "--gpu-bind=none",
                                 "--store=hosted", "--per-node=0",       "--max-restarts=0",
                                 "--no-python",    own_executable(),     std::string{examine_command}};
    if (is_peer) job.emplace_back("all");
    const Run run = run_dlaunch(options, job, environment);

    Diagnosis diagnosis;
    if (run.exit_code != 0) {
        diagnosis.findings.push_back(
            {true, {}, run.excerpt(), "no job can start until that is mended; then run the doctor again"});
        return diagnosis;
    }
    for (const std::string& line : run.lines) {
        if (auto node = parse_examination(line)) diagnosis.nodes.push_back(member_of(*node));
    }
    if (diagnosis.nodes.empty())
        throw Failure{exit_code::cannot_run, "no node reported; is dlaunchctl the same version on every node?"};
    std::vector<const Member*> members;
    members.reserve(diagnosis.nodes.size());
    for (const Member& node : diagnosis.nodes) members.push_back(&node);
    diagnosis.findings = check_nodes(members);
    return diagnosis;
}

void check_nccl(const std::vector<std::string>& options, bool uses_gpus, const Environment& environment,
                Diagnosis& diagnosis) {
    const std::string program = program_beside_this("dlaunch-nccl-check");
    std::string unfit;
    for (const Member& node : diagnosis.nodes) {
        const auto fact = std::ranges::find(node.report.facts, unfit_for_nccl, &Fact::name);
        if (fact != node.report.facts.end()) unfit = fact->value;
    }
    if (diagnosis.has_error()) {
        diagnosis.nccl_detail = "the errors come first";
    } else if (std::ranges::none_of(diagnosis.nodes, [](const Member& node) { return node.report.gpus > 0; })) {
        diagnosis.nccl_detail = "there is no GPU";
    } else if (!uses_gpus) {
        diagnosis.nccl_detail = "--gpu-bind none was given";
    } else if (!unfit.empty()) {
        diagnosis.nccl_detail = fmt::format("NCCL does not run on {}", printable(unfit));
    } else if (!is_executable_file(program)) {
        diagnosis.nccl_detail = "dlaunch was built without NCCL";
    } else {
        const Run run = run_dlaunch(
            options, {"--quiet", "--store=hosted", "--per-node=0", "--max-restarts=0", "--no-python", program},
            environment);
        diagnosis.nccl_status = run.exit_code == 0 ? "passed" : "failed";
        diagnosis.nccl_detail = run.exit_code == 0 ? run.excerpt() : fmt::format("exit code {}", run.exit_code);
        if (run.exit_code == 0) return;
        diagnosis.findings.insert(diagnosis.findings.begin(),
                                  {true,
                                   {},
                                   "the NCCL check failed:\n  " + run.excerpt(),
                                   "if that does not say enough, run `dlaunch -x NCCL_DEBUG=INFO dlaunch-nccl-check`"});
    }
}

}  // namespace

int run_doctor(std::vector<std::string> arguments) {
    const bool as_json = std::erase(arguments, "--json") > 0;
    const LaunchContext context = read_launch_context();
    CommandLine line = read_command_line(arguments, context.environment);
    if (!line.program.empty())
        reject_input("doctor takes options and no program, so not {}", quote(line.program.front()));
    line.program = {"doctor"};
    const Options options = interpret(line, context.environment, starter_names());
    if (options.dry_run != Options::DryRun::no) reject_input("doctor has no --dry-run; dlaunch has");
    const Plan plan = make_plan(options, context, nullptr);
    if (plan.spec.task) reject_input("run doctor once for the job, or once on each node, and not in every task");

    Diagnosis diagnosis = examine(arguments, plan.mode == Plan::Mode::peer, context.environment);
    check_nccl(arguments, options.spec.binding.gpus != BindingPolicy::Gpus::none, context.environment, diagnosis);
    write_all(STDOUT_FILENO, as_json ? diagnosis_as_json(diagnosis) : diagnosis_as_text(diagnosis));
    return diagnosis.has_error() ? 1 : 0;
}

}  // namespace dlaunch
