#include "common/text.hpp"
#include "launcher/schedulers/job_control.hpp"
#include "launcher/schedulers/slurm_requeue.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("scontrol tells a job's end, its preemption and its requeues, whatever the job is called") {
    const auto job = [](std::string_view limit, std::string_view preempted) {
        return read_slurm_job(fmt::format("JobId=7 JobName=x Requeue=0 EndTime=1\n   JobState=RUNNING Reason=None\n"
                                          "   Requeue=1 Restarts=2 BatchFlag=1\n   RunTime=00:00:05 TimeLimit={}\n"
                                          "   StartTime=1000 EndTime=1600\n   PreemptTime={}\n   Comment=Restarts=9\n",
                                          limit, preempted),
                              1100s);
    };
    const ScheduledJob plain = job("00:10:00", "None");
    CHECK(plain.time_left == 500s);
    CHECK(plain.requeues == 2);
    CHECK((plain.running && !plain.preempted && plain.no_requeue.empty() && plain.error.empty()));
    CHECK_FALSE(job("UNLIMITED", "None").time_left);
    CHECK(job("UNLIMITED", "1050").time_left == 500s);
    CHECK(job("00:10:00", "1050").preempted);
    CHECK_FALSE(job("00:10:00", "900").preempted);
    CHECK_FALSE(read_slurm_job("JobId=7\n   JobState=COMPLETING\n", 0s).running);
    CHECK(mentions(read_slurm_job("slurm_load_jobs error: Invalid job id\n", 0s).error, "Invalid job id"));
}

TEST_CASE("a PBS job's time counts from its start, but not through a long suspension") {
    const auto left = [](std::string_view start, Duration now) {
        return read_pbs_job(fmt::format("Job Id: 1.login\n    resources_used.walltime = 00:01:00\n    job_state = R\n"
                                        "    Resource_List.walltime = 48:00:00\n    {}\n",
                                        start),
                            now)
            .time_left;
    };
    CHECK(left("stime = Fri Jan  2 00:00:00 1970", 24h + 2min) == 48h - 2min);
    CHECK(left("stime = 86400 (Fri Jan  2 00:00:00 1970)", 24h + 2min) == 48h - 2min);
    CHECK(left("start_time = Fri Jan  2 00:00:00 1970", 30h) == 48h - 11min);
    CHECK(left("", 30h) == 48h - 1min);
    CHECK_FALSE(read_pbs_job("    job_state = R\n", 0s).time_left);
    CHECK(mentions(read_pbs_job("", 0s).error, "gave no answer"));
}

TEST_CASE("a requeue that fails or hangs is told") {
    const auto requeue = [](const std::string& stand_in, Duration timeout) {
        TemporaryFolder folder;
        std::filesystem::permissions(folder.write("scontrol", "#!/bin/sh\n" + stand_in),
                                     std::filesystem::perms::owner_all);
        return requeue_in_slurm_within(timeout, "", {{"PATH", folder.path()}, {"SLURM_JOB_ID", "7"}});
    };
    CHECK(requeue("true", 1min).empty());
    CHECK(contains(requeue("echo denied >&2; exit 1", 1min), "denied"));
    CHECK(contains(requeue("exec /bin/sleep 600", 20ms), "gave no answer in"));
}

TEST_CASE("a requeued job goes without its evicted nodes, unless it could then never start") {
    const auto choose = [](std::string_view lists, const std::vector<std::string>& evicted) {
        const ScheduledJob job =
            read_slurm_job(fmt::format("JobState=RUNNING\n   Partition=gpu\n   {}\n   NodeList=n[1-3]\n", lists), 0s);
        const Exclusion exclusion = choose_exclusion(job, evicted, "n[1-5]");
        return fmt::format("{}|{}", exclusion.node_list, join(exclusion.notes, "|"));
    };
    const std::string_view none = "ReqNodeList=(null) ExcNodeList=(null)";
    CHECK(choose(none, {"n2.site", "n1"}) == "n1,n2|its next run is to go without n1, n2");
    CHECK(choose("ReqNodeList=(null) ExcNodeList=n[5,9]", {"n2", "n3"}) ==
          "n[5,9],n2|n3 was evicted, but the job may get it again: partition gpu would have too few other nodes|"
          "its next run is to go without n2");
    CHECK(choose("ReqNodeList=n[1-2] ExcNodeList=(null)", {"n2"}) ==
          "|n2 was evicted, but the job may get it again: --nodelist asks for it");
    CHECK(choose(none, {"x\nshutdown"}).starts_with("|x"));
}
