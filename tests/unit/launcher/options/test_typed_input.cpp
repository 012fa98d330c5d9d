#include <csignal>

#include "launcher/options/options.hpp"
#include "launcher/schedulers/scheduler.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

Options options_of(const Strings& arguments, const Environment& environment = {}) {
    return interpret(read_command_line(arguments, environment), environment, starter_names());
}

std::string error_of(const Strings& arguments) {
    return failure_of([&] { return options_of(arguments); });
}

std::string warnings_of(const std::string& line) { return join(options_of(words(line)).warnings, "\n"); }

Options with_env_file(const std::string& text) {
    TemporaryFolder folder;
    return options_of({"--env-file", folder.write("job.env", text), "train"});
}

}  // namespace

TEST_CASE("another launcher's flag is answered with ours") {
    const auto [flag, ours] = GENERATE(table<std::string, std::string>({
        {"--use_env", "leave it out"},
        {"--num_gpus=2", "--nproc-per-node N"},
        {"--num_nodes", "--nnodes N"},
        {"--venv_script", "--setup"},
        {"-np4", "-n N"},
        {"--ntasks", "-n N"},
        {"-N4", "--nnodes N"},
        {"--nodelist", "--hosts a:8,b:8"},
        {"--nodefile", "--hostfile FILE"},
        {"--ssh_port", "--launcher-arg=-pPORT"},
        {"--no_ssh", "--node-rank N"},
        {"--launcher_args", "--launcher-arg=ARG"},
        {"-timestamp-output", "--label"},
        {"-rdzv_id", "did you mean --rdzv-id?"},
        {"--gpus-per-node=8", "--nproc-per-node N"},
        {"--network-interface", "--network IFACE"},
        {"--num_cpu_threads_per_process", "OMP_NUM_THREADS"},
        {"--main_process_port", "--master-port PORT"},
    }));
    const std::string error = error_of({flag, "2", "train"});
    CAPTURE(error);
    CHECK(mentions(error, ours));
}

TEST_CASE("an abbreviation that is another launcher's flag keeps its meaning, with a warning") {
    CHECK(options_of(words("--np 4 train")).spec.ranks.given == 4);
    CHECK(mentions(warnings_of("--np 4 train"), "the ranks of each node"));
    CHECK(mentions(warnings_of("--gpus=4 train"), "--gpus is short for --gpus-per-rank"));
    CHECK(mentions(warnings_of("--local_rank 0 train"), "short for --local-ranks-filter"));
    CHECK(warnings_of("--nproc 4 --gpus-per-rank 2 --local-ranks-filter 0 train").empty());
}

TEST_CASE("an option after the program goes to the program, with one note") {
    const Options options = options_of(words("train --nproc_per_node=2 --lr 1 --label --label"));
    CHECK(options.spec.program.arguments == words("--nproc_per_node=2 --lr 1 --label --label"));
    REQUIRE(options.warnings.size() == 1);
    CHECK(options.warnings.front().starts_with("--nproc_per_node, --label go to the program;"));
    for (const char* line : {"--nnodes 1 train --nnodes 1", "-- train --nnodes 1", "train --help --verbose --nnode -l",
                             "--per-node torchrun --nnodes 1 train", "bin/dlaunch --nnodes 1 train"})
        CHECK(warnings_of(line).empty());
}

TEST_CASE("a word that was not meant as the program is explained") {
    CHECK(mentions(error_of({"--rdzv-id", "train.py"}), "--rdzv-id took 'train.py' as its value"));
    CHECK(options_of({"LR=1/train"}).spec.program.name == "LR=1/train");
    CHECK(mentions(warnings_of("--standalone true train"), "write --standalone=true"));
    CHECK(warnings_of("--standalone true").empty());
}

TEST_CASE("a launcher as the program earns a warning, unless each node runs one") {
    for (const char* line : {"torchrun train", "python -m torch.distributed.run train", "accelerate launch train",
                             "--nproc-per-node 8 env/bin/deepspeed train"})
        CHECK(mentions(warnings_of(line), "a launcher itself"));
    CHECK(warnings_of("--nproc-per-node 1 torchrun train").empty());
    CHECK(warnings_of("accelerate env").empty());
    CHECK(warnings_of("train.py -m torch.distributed.launch --nnodes 2").starts_with("--nnodes goes to the program"));
}

TEST_CASE("values are read whatever their letter case and outer blanks") {
    const Options options = options_of({"--nproc-per-node", "GPU", "--rdzv-backend", "C10D\r", "--stall-warning", "OFF",
                                        "--stdin-rank", "None", "--join-timeout", "5m\r", "--tee", "0:1, 1:3",
                                        "--signals-to-handle", "USR1, sigusr2,15", "train"});
    CHECK(options.spec.ranks.rule == RankCount::Rule::gpus);
    CHECK(options.c10d);
    CHECK(options.spec.stall_warning == 0s);
    CHECK_FALSE(options.spec.stdin_rank);
    CHECK(options.spec.join_timeout == 5min);
    CHECK(options.spec.output.tee.by_local_rank == std::vector{1, 3});
    CHECK(options.spec.stop_signals == std::vector{SIGUSR1, SIGUSR2, SIGTERM});
}

TEST_CASE("a path may begin with the home folder where the shell has not replaced it") {
    const Options options =
        options_of(words("--log-dir=~/logs --hostfile=~/h --report=~x --role=~/r train"), {{"HOME", "/home/me"}});
    CHECK(options.spec.output.log_dir == "/home/me/logs");
    CHECK(options.hostfile == "/home/me/h");
    CHECK(options.report == "~x");
    CHECK(options.spec.role == "~/r");
}

TEST_CASE("values that are valid but seldom meant earn a warning") {
    CHECK(mentions(warnings_of("--exclude a --exclude b train"), "only the last --exclude counts"));
    CHECK(mentions(warnings_of("--master-addr n[01-02] train"), "looks like a list"));
    CHECK(mentions(warnings_of("--rdzv-endpoint $(HEAD):29400 train"), "never replaced"));
    CHECK(mentions(warnings_of("-x A=1,B=2 train"), "--env A takes all that follows"));
    CHECK(warnings_of("--hosts a --hosts a --rdzv-endpoint [::1]:5 -x TAGS=a=1,b=2 train").empty());
    CHECK(mentions(error_of({"--rdzv-endpoint", ":29400", "train"}), "is a shell variable unset?"));
}

TEST_CASE("a value that the shell has left empty or unexpanded is named as that") {
    CHECK(mentions(error_of({"--nproc_per_node=", "train"}), "not ''; is a shell variable unset?"));
    CHECK(mentions(error_of({"--node_rank", "$SLURM_PROCID", "train"}), "no shell expanded that"));
}

TEST_CASE("a line of an environment file means what it would to a shell") {
    const auto [line, value] = GENERATE(table<std::string, std::string>({
        {"A=INFO  # chatty", "INFO"},
        {"export\tA=\"mlx5_0\"\t# the \"first\" card", "mlx5_0"},
        {"A='x # y' # z", "x # y"},
        {"A= # nothing", ""},
        {"A=#fff", "#fff"},
        {"A=x#y", "x#y"},
        {"A=don't # note", "don't"},
        {R"(A={"colour": "x #1"})", R"({"colour": "x #1"})"},
        {"A='$HOME'", "$HOME"},
        {"A=^a.*$", "^a.*$"},
        {"A = two words", "two words"},
    }));
    const Options options = with_env_file(line);
    CHECK(options.spec.extra_environment == Strings{"A=" + value});
    CHECK(options.warnings.empty());
}

TEST_CASE("a value that may not be what was meant gets a warning that names the line") {
    const auto [value, kept, doubt] = GENERATE(table<std::string, std::string, std::string>({
        {"/lib:$A", "/lib:$A", "keeps its $"},
        {"\"${HOME}/x\"", "${HOME}/x", "keeps its $"},
        {"`date`", "`date`", "keeps its $ or `"},
        {"~/cache", "~/cache", "keeps its ~"},
        {"hunter2 #1", "hunter2", "ends before the #"},
        {" #fff", "", "ends before the #"},
        {"x;", "x;", "keeps its last character"},
        {"1 B=2", "1 B=2", "takes all that follows"},
        {"x \\", "x \\", "keeps its last character"},
        {"\"open", "\"open", "keeps its quotes"},
        {"\u201cx\u201d", "\u201cx\u201d", "keeps its quotes"},
        {R"("a \"b\"")", R"(a \"b\")", "keeps the quotes and backslashes"},
    }));
    const Options options = with_env_file("# first\nA=" + value);
    CHECK(options.spec.extra_environment == Strings{"A=" + kept});
    REQUIRE(options.warnings.size() == 1);
    CHECK(mentions(options.warnings.front(), "job.env:2: A " + doubt));
}

TEST_CASE("+= and a final semicolon keep their meaning, with a warning") {
    for (const Options& options : {options_of(words("-x A+=1 train")), with_env_file("A+=1")}) {
        CHECK(options.spec.extra_environment == Strings{"A+=1"});
        CHECK(mentions(options.warnings.at(0), "A+ is taken for a name"));
    }
    const Options options = with_env_file("export D=x;");
    CHECK(options.spec.extra_environment == Strings{"D=x;"});
    CHECK(mentions(options.warnings.at(0), "job.env:1: D keeps its last character"));
}

TEST_CASE("an environment file gets one warning of a kind, and an error for a command") {
    const Strings warnings = with_env_file("A=$X\nB=$X\nC=$X\n").warnings;
    REQUIRE(warnings.size() == 1);
    CHECK(mentions(warnings.front(), "job.env:1: A, like 2 more, keeps"));
    for (const char* line : {"source env.sh", "A: 1"})
        CHECK(mentions(failure_of([&] { return with_env_file(line); }), "job.env:1: a line takes NAME or NAME=VALUE"));
}

TEST_CASE("an empty PET_STANDALONE is on in a pod of a job of one node, and only there") {
    const Environment pod{{"PET_STANDALONE", ""}, {"KUBERNETES_SERVICE_HOST", "api.invalid"}};
    for (const char* line : {"--nnodes 1 train", "--nnodes 1:1 train"}) CHECK(options_of(words(line), pod).standalone);
    for (const char* line : {"--nnodes 1:4 train", "--nnodes 2 train", "--nnodes 1 --spares 1 train", "train"})
        CHECK_FALSE(options_of(words(line), pod).standalone);
    for (const auto& variable : pod) CHECK_FALSE(options_of(words("--nnodes 1 train"), {variable}).standalone);
}

TEST_CASE("the flag and the key that PyTorch 2.16 added are taken") {
    CHECK(warnings_of("--exit_barrier_timeout 0.5 --rdzv-conf cas_backoff_max_seconds=2 train").empty());
    CHECK(read_command_line({"train"}, {{"PET_EXIT_BARRIER_TIMEOUT", "9"}}).settings.contains("exit-barrier-timeout"));
}

TEST_CASE("a program that is set to use TLS with its store serves that store itself") {
    const Environment tls{{"TORCH_TCPSTORE_TLS_PSK_FILE", "key"}};
    CHECK_FALSE(options_of({"train"}, tls).spec.hosted_store);
    CHECK_FALSE(options_of(words("-x TORCH_TCPSTORE_TLS_PSK_FILE=key train")).spec.hosted_store);
    CHECK(options_of(words("--store hosted train"), tls).spec.hosted_store);
    CHECK(
        options_of({"train"}, {{"TORCH_TCPSTORE_TLS_PSK", ""}, {"TORCH_TCPSTORE_TLS_REQUIRE", "0"}}).spec.hosted_store);
}

TEST_CASE(
    "--store-tls keeps the hosted store unless the user has certificates, and a hosted store takes the user's key") {
    const auto store_of = [](const char* line, const Environment& environment) {
        const AgentSpec spec = options_of(words(line), environment).spec;
        CHECK(spec.needs == (spec.store_tls ? Features{"--store-tls"} : Features{}));
        return std::string{spec.hosted_store ? "hosted" : "rank0"} + (spec.store_tls ? " with TLS" : "");
    };
    const Environment key{{"TORCH_TCPSTORE_TLS_PSK", "key"}};
    CHECK(store_of("train", {}) == "hosted");
    CHECK(store_of("--store-tls train", {}) == "hosted with TLS");
    CHECK(store_of("--store-tls --per-node train", {}) == "rank0 with TLS");
    CHECK(store_of("--store-tls train", {{"TORCH_TCPSTORE_TLS_REQUIRE", "1"}}) == "hosted with TLS");
    CHECK(store_of("--store-tls train", {{"TORCH_TCPSTORE_TLS_CA", "ca"}}) == "rank0 with TLS");
    CHECK(store_of("--store-tls train", key) == "hosted with TLS");
    CHECK(store_of("--store hosted train", key) == "hosted with TLS");
    CHECK(store_of("--store hosted --store-tls=0 train", key) == "hosted");
    CHECK(store_of("-x TORCH_TCPSTORE_TLS_PSK= train", key) == "hosted");
}
