#include "agent/plan/task_binding.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("ranks that outnumber the cores of their task get the cure of whatever bound it") {
    const Environment under_srun{{"SLURM_CPU_BIND", "quiet,mask_cpu:0x1"}};
    const Environment under_mpirun{{"OMPI_COMM_WORLD_RANK", "0"}, {"SLURM_CPU_BIND", "quiet,none"}};
    CHECK(mentions(judge_task_binding(under_mpirun, 8, 1, 64).value().fix, "--bind-to none"));
    CHECK(mentions(judge_task_binding(under_srun, 8, 1, 64).value().fix, "--cpus-per-task"));
    CHECK(mentions(judge_task_binding({{"LSB_BIND_CPU_LIST", "0"}}, 8, 1, 64).value().fix, "affinity"));
    CHECK_FALSE(judge_task_binding(under_mpirun, 8, 8, 64));
    CHECK_FALSE(judge_task_binding(under_mpirun, 8, 4, 4));
    CHECK_FALSE(judge_task_binding({}, 8, 1, 64));
}
