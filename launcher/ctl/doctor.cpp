#include "launcher/ctl/doctor.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "agent/report/report.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/protocol/verdicts.hpp"
#include "launcher/ctl/captured_job.hpp"
#include "launcher/ctl/diagnosis.hpp"
#include "launcher/ctl/examination.hpp"
#include "launcher/plan/plan.hpp"

namespace dlaunch {
namespace {

std::filesystem::path program_beside_this(std::string_view name) { return own_executable().parent_path() / name; }

/// The options of a job that runs this program on the nodes that the user's options choose.
Options doctor_job(const Options& user, const std::filesystem::path& program) {
    Options job = placement_only(user);
    job.agent_program = program_beside_this("dlaunch");
    job.spec.program = {.kind = Program::Kind::executable, .name = program};
    job.spec.stall_warning = {};
    job.spec.watch = false;
    return job;
}

/// A job with one examiner on each node. It runs whatever the checks find, so that the examiners can report that.
Options examination_job(const Options& user, bool is_peer) {
    Options job = doctor_job(user, own_executable());
    job.spec.program.arguments = {std::string{examine_command}};
    if (is_peer) job.spec.program.arguments.emplace_back("all");
    job.nproc_given = true;
    job.spec.ranks = {RankCount::Rule::given, 1};
    job.spec.binding.gpus = BindingPolicy::Gpus::none;
    job.spec.errors_are_fatal = false;
    job.spec.verbosity = std::min(user.spec.verbosity, 0);
    return job;
}

/// A job that runs the NCCL check with the ranks and GPUs that the user's own job would have.
Options nccl_job(const Options& user, const std::filesystem::path& program) {
    Options job = doctor_job(user, program);
    job.spec.binding = user.spec.binding;
    if (user.per_node) {
        job.spec.binding.gpus = BindingPolicy::Gpus::all;  // The check starts no workers, so it needs a rank per GPU.
    } else {
        job.total_ranks = user.total_ranks;
        job.nproc_given = user.nproc_given;
        job.spec.ranks = user.spec.ranks;
    }
    job.spec.errors_are_fatal = user.spec.errors_are_fatal;
    job.spec.verbosity = -1;
    return job;
}

/// The last lines of a job, for a finding: what its ranks printed, and then the report of a failure.
std::string ending_of(CapturedJob job) {
    constexpr std::ptrdiff_t most_lines = 8;
    std::string text = std::move(job.output);
    if (auto& culprit = job.verdict.details.culprit) {
        // The failed rank's error output comes first, and is not quoted again within the report.
        const std::string excerpt = std::exchange(culprit->evidence.excerpt, {});
        text += excerpt + '\n';
        if (const std::string_view hint = hint_for(excerpt); !hint.empty())
            job.verdict.reason += fmt::format("\nhint: {}", hint);
    }
    if (job.verdict.exit_code != 0) text += report_as_text(job.verdict, {});
    std::vector<std::string> lines = split(text, '\n');
    std::erase(lines, "");
    lines.erase(lines.begin(), lines.end() - std::min(std::ssize(lines), most_lines));
    return printable_lines(join(lines, "\n  "));
}

Diagnosis examine(const Options& options, bool is_peer, const LaunchContext& context) {
    const CapturedJob job = run_captured_job(examination_job(options, is_peer), context);
    Diagnosis diagnosis;
    if (job.verdict.exit_code != 0) {
        diagnosis.findings.push_back(
            {true,
             {},
             ending_of(job),
             job.verdict.exit_code == exit_code::not_found
                 ? "unlike a job over ssh, the doctor needs dlaunchctl at this path on every node; install it there"
                 : "no job can start until that is mended; then run the doctor again"});
        return diagnosis;
    }
    for (const std::string& line : split(job.output, '\n')) {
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

void check_nccl(const Options& options, const LaunchContext& context, Diagnosis& diagnosis) {
    const std::filesystem::path program = program_beside_this("dlaunch-nccl-check");
    std::string unfit;
    for (const Member& node : diagnosis.nodes) {
        const auto fact = std::ranges::find(node.report.facts, unfit_for_nccl, &Fact::name);
        if (fact != node.report.facts.end()) unfit = fact->value;
    }
    if (diagnosis.has_error()) {
        diagnosis.nccl_detail = "the errors come first";
    } else if (std::ranges::none_of(diagnosis.nodes, [](const Member& node) { return node.report.gpus > 0; })) {
        diagnosis.nccl_detail = "there is no GPU";
    } else if (options.spec.binding.gpus == BindingPolicy::Gpus::none) {
        diagnosis.nccl_detail = "--gpu-bind none was given";
    } else if (!unfit.empty()) {
        diagnosis.nccl_detail = fmt::format("NCCL does not run on {}", printable(unfit));
    } else if (!is_executable_file(program)) {
        diagnosis.nccl_detail = fmt::format(
            "dlaunch was built without NCCL, as its wheel is. To get dlaunch-nccl-check, go to dlaunch's source on a "
            "machine with CUDA and NCCL, and run `cmake --preset release && cmake --build build -t dlaunch-nccl-check "
            "&& cmake --install build --component nccl --prefix {}`",
            quote(program.parent_path().parent_path().native()));
    } else {
        const CapturedJob job = run_captured_job(nccl_job(options, program), context);
        const bool passed = job.verdict.exit_code == 0;
        diagnosis.nccl_status = passed ? "passed" : "failed";
        diagnosis.nccl_detail = passed ? ending_of(job) : fmt::format("exit code {}", job.verdict.exit_code);
        if (passed) return;
        diagnosis.findings.insert(diagnosis.findings.begin(),
                                  {true,
                                   {},
                                   "the NCCL check failed:\n  " + ending_of(job),
                                   "if that does not say enough, run `dlaunch -x NCCL_DEBUG=INFO dlaunch-nccl-check`"});
    }
}

}  // namespace

int run_doctor(std::vector<std::string> arguments) {
    const bool as_json = std::erase(arguments, "--json") > 0;
    const LaunchContext context = read_launch_context();
    CommandLine line = read_command_line(arguments, context.environment);
    if (!line.program.empty() && !line.program_is_saved)
        reject_input("doctor takes options and no program, so not {}", quote(line.program.front()));
    line.program = {"doctor"};
    const Options options = interpret(line, context.environment, starter_names());
    if (options.dry_run != Options::DryRun::no) reject_input("doctor has no --dry-run; dlaunch has");
    const Plan plan = make_plan(options, context, nullptr);
    if (plan.spec.task) reject_input("run doctor once for the job, or once on each node, and not in every task");

    Diagnosis diagnosis = examine(options, plan.mode == Plan::Mode::peer, context);
    check_nccl(options, context, diagnosis);
    write_all(STDOUT_FILENO, as_json ? diagnosis_as_json(diagnosis) : diagnosis_as_text(diagnosis));
    return diagnosis.has_error() ? 1 : 0;
}

}  // namespace dlaunch
