#include "launcher/options/options.hpp"
#include "launcher/schedulers/scheduler.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

Options mpirun_options(const std::string& line, const Environment& environment = {}) {
    return interpret(read_command_line(words(line), environment), environment, starter_names());
}

/// The settings that the flags come to, as "name=value ...".
std::string settings_from(const std::string& flags) {
    std::vector<std::string> settings;
    for (const auto& [name, values] : read_command_line(words(flags + " train"), {}).settings) {
        for (const Setting& setting : values) settings.push_back(name + '=' + setting.value);
    }
    return join(settings, " ");
}

}  // namespace

TEST_CASE("mpirun's flags become ours") {
    const auto [flags, settings] = GENERATE(table<std::string, std::string>({
        {"-n 4", "total-ranks=4"},
        {"-n4", "total-ranks=4"},
        {"--n 4", "total-ranks=4"},
        {"-np=64 -N 8", "nproc-per-node=8 total-ranks=64"},
        {"-ppn 2 -npernode 2 -perhost 2", "nproc-per-node=2 nproc-per-node=2 nproc-per-node=2"},
        {"--pernode", "nproc-per-node=1"},
        {"--map-by ppr:4:NODE:OVERSUBSCRIBE", "nproc-per-node=4 oversubscribe=1"},
        {"--map-by :oversubscribe", "oversubscribe=1"},
        {"-H a:4 --host b -hosts c,d", "hosts=a:4,b,c,d"},
        {"-hostfile h", "hostfile=h"},
        {"-f h", "hostfile=h"},
        {"--machinefile=h", "hostfile=h"},
        {"-genv A -1 -env B=2 -x C=3 -genvlist D,E", "env=A=-1 env=B=2 env=C=3 env=D env=E"},
        {"-mca btl ^openib --gmca pml ob1 --prtemca a_b c",
         "env=OMPI_MCA_btl=^openib env=OMPI_MCA_pml=ob1 env=PRTE_MCA_a_b=c"},
        {"--mca mca_base_env_list A=1;B", "env=A=1 env=B"},
        {"--mca rmaps_base_mapping_policy ppr:2:node", "nproc-per-node=2"},
        {"--mca rmaps_base_oversubscribe true", "oversubscribe=1"},
        {"--mca orte_default_hostfile h", "hostfile=h"},
        {"-wdir /w -iface ib0 -tag-output -display-map", "chdir=/w label=1 network=ib0 verbose=1"},
        {"--allow-run-as-root -bind-to none -map-by slot --rank-by slot -genvall -mca routed direct", ""},
    }));
    CAPTURE(flags);
    CHECK(settings_from(flags) == settings);
    CHECK(read_command_line(words(flags + " train"), {}).warnings.empty());
}

TEST_CASE("a flag of mpirun's whose effect differs here says how") {
    const auto [flags, settings, warning] = GENERATE(table<std::string, std::string, std::string>({
        {"--bind-to numa", "numa-binding=node", "taken as --numa-binding node"},
        {"--bind-to core:overload-allowed", "numa-binding=exclusive", "near a rank's GPUs"},
        {"--map-by ppr:8:node:PE=6", "nproc-per-node=8", "PE in --map-by ppr:8:node:PE=6 has no effect"},
        {"--map-by socket", "", "taken as `slot`"},
        {"--report-bindings", "verbose=1", "no CPUs"},
        {"--mca oob_tcp_if_include eth0", "", "--network IFACE"},
        {"--mca ess pmi", "", "--mpi HOW"},
        {"--mca plm isolated", "", "--launcher HOW"},
    }));
    CAPTURE(flags);
    CHECK(settings_from(flags) == settings);
    CHECK(mentions(join(mpirun_options(flags + " train").warnings, "\n"), warning));
}

TEST_CASE("a line of mpirun's that cannot have its meaning is answered with ours") {
    const auto [line, advice] = GENERATE(table<std::string, std::string>({
        {"--map-by node train", "--nnodes N or -N N"},
        {"--map-by ppr:2:socket train", "write -N with all the ranks of one node"},
        {"--map-by ppr:2 train", "ppr:N:node"},
        {"--map-by ppr:x:node train", "--map-by ppr takes a number"},
        {"--map-by seq train", "slot or ppr:N:node"},
        {"--map-by slot:span train", "nothing like 'span'"},
        {"--rank-by node train", "consecutive ranks"},
        {"--bind-to hwthread train", "--numa-binding"},
        {"-N 4 --map-by ppr:8:node train", "-N gives each node 4 and --map-by gives it 8"},
        {"-np train", "-np takes a number"},
        {"-np 0 train", "-np takes a number"},
        {"-np -H a train", "is a shell variable unset?"},
        {"-mca pml", "needs a name and a value"},
        {"-mca pml=ob1 train", "name and then its value"},
        {"--tag-output=0 train", "takes no value"},
        {"-H /job/hostfile train", "--hostfile FILE"},
        {"--np 16 -H a:8,b:8 train", "write -np for the ranks of the job"},
        {"-n 1 a : -n 2 b", "several programs"},
        {"-nnodes 2 train", "did you mean --nnodes?"},
        {"--prefix /opt/mpi train", "PATH and LD_LIBRARY_PATH"},
        {"-n 4 --nnodes 1:2 train", "MIN:MAX"},
        {"-n 4 --nproc-per-node gpu train", "give a number"},
        {"-n 2 --nnodes 3 train", "too few for --nnodes 3"},
        {"-n 16 -N 8 --nnodes 3 train", "needs 2 nodes, but --nnodes is 3"},
    }));
    const std::string error = failure_of([&] { return mpirun_options(line); });
    CAPTURE(line, error);
    CHECK(mentions(error, advice));
}

TEST_CASE("words like mpirun's keep the meaning that they had") {
    CHECK(settings_from("--env A=1 -xml --hosts a --hostfile h") == "env=A=1 env=ml hostfile=h hosts=a");
    CHECK(mpirun_options("a : -n 2 b").spec.program.arguments == words(": -n 2 b"));
    CHECK(mpirun_options("-n 2 -- a : -n 2").spec.program.arguments == words(": -n 2"));
    CHECK(mpirun_options("-n 2 cut -d : -f 2 -H").spec.program.arguments == words("-d : -f 2 -H"));
}

TEST_CASE("with -n, a variable that is named and not set is passed over as by mpirun") {
    const Options options = mpirun_options("-np 2 -x LD_LIBRARY_PATH -x PATH train", {{"PATH", "/bin"}});
    CHECK(options.spec.extra_environment == words("PATH=/bin"));
    CHECK(mentions(join(options.warnings, "\n"), "'LD_LIBRARY_PATH', which is not set"));
    CHECK(mentions(failure_of([] { return mpirun_options("-x LD_LIBRARY_PATH train"); }), "export it"));
}
