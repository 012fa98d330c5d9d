# shellcheck shell=bash
# Sourced by testcluster: Slurm, with 32 CPUs and 8 device files for GPUs on each node.
#
#   --slurm            tracks processes with proctrack/linuxproc
#   --slurm=cgroup     with proctrack/cgroup, which needs the freezer of cgroup v1
#   --limit-memory     also holds jobs to their memory, with cgroup v1's controller
#   --more-gres        a node also has 4 of a resource named nic, and 32 shards
#   --setting=LINE     one more line of slurm.conf
#
# Debian packages: munge slurmctld slurmd slurm-client.

proctrack=linuxproc task=none more_gres=false controllers=() settings=()

check_scheduler() {
    local option controller
    for option in "$@"; do
        case $option in
            --slurm) ;;
            --slurm=cgroup) proctrack=cgroup controllers+=(freezer) ;;
            --limit-memory) task=cgroup controllers+=(memory) ;;
            --setting=*) settings+=("${option#*=}") ;;
            --more-gres) more_gres=true ;;
            *) usage ;;
        esac
    done
    require munged slurmctld slurmd sinfo
    for controller in "${controllers[@]}"; do
        [[ -d /sys/fs/cgroup/$controller ]] || die "this machine has no $controller controller of cgroup v1"
    done
}

configure_scheduler() {
    local last=${*: -1}
    write_slurm_config "node[01-${last#node}]"
    if $more_gres; then add_more_gres; fi
}

start_scheduler() {
    local host
    for host in login "$@"; do start_slurm "$host"; done
    wait_for "idle Slurm nodes" nodes_idle $#
}

# write_slurm_config NODELIST
write_slurm_config() {
    mkdir -p "$DIR"/{etc/slurm,etc/munge,scheduler}
    (umask 077 && head -c 128 /dev/urandom >"$DIR/etc/munge/munge.key")
    cat >"$DIR/etc/slurm/slurm.conf" <<END
ClusterName=testcluster
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$DIR/scheduler
SlurmctldLogFile=$DIR/log/slurmctld.log
SlurmdLogFile=$DIR/log/slurmd-%n.log
SlurmdSpoolDir=/run/slurmd
MailProg=/bin/true
MpiDefault=none
PropagateResourceLimits=NONE
# Known ports, so that a firewall can tell Slurm's traffic from that of a job.
SrunPortRange=61000-61999

# No confinement and no affinity: CPUs and GPUs are accounted for but not enforced.
ProctrackType=proctrack/$proctrack
TaskPlugin=task/$task
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
GresTypes=gpu
SlurmdParameters=config_overrides

# Short timers, so that scheduling, requeue and failure tests finish quickly.
SchedulerParameters=batch_sched_delay=0,sched_interval=1
AuthInfo=cred_expire=20
KillWait=5
SlurmdTimeout=30
ReturnToService=2

NodeName=$1 Sockets=2 CoresPerSocket=16 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:8
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
    printf '%s\n' "${settings[@]}" >>"$DIR/etc/slurm/slurm.conf"
    echo 'Name=gpu File=/run/gpu/fake[0-7]' >"$DIR/etc/slurm/gres.conf"
    # The v2 plugin would ask systemd for a scope.
    printf '%s\n' CgroupPlugin=cgroup/v1 Constrain{RAM,Swap}Space=yes >"$DIR/etc/slurm/cgroup.conf"
}

add_more_gres() {
    sed -i 's/^GresTypes=gpu$/&,nic,shard/; s/ Gres=gpu:8$/&,nic:4,shard:32/' "$DIR/etc/slurm/slurm.conf"
    printf '%s\n' 'Name=nic Count=4' 'Name=shard Count=32' >>"$DIR/etc/slurm/gres.conf"
}

# start_slurm HOST
start_slurm() {
    local host=$1 run=$DIR/hosts/$1/run gpu
    mkdir -p "$run"/{munge,slurmd,gpu}
    # --force: munged distrusts a key whose parent directories it does not own.
    on "$host" munged --force --seed-file=/run/munge/seed --log-file="$DIR/log/munged-$host.log"
    if [[ $host == login ]]; then
        on login slurmctld
        wait_for slurmctld controller_listens
    else
        for gpu in {0..7}; do mknod "$run/gpu/fake$gpu" c 1 3; done # copies of /dev/null
        (start_slurmd "$host")
    fi
}

# Slurm names its cgroups after the host, so each cluster gets a cgroup below the caller's as its root.
start_slurmd() {
    local controller group mounts='mount -n -t tmpfs none /sys/fs/cgroup'
    for controller in "${controllers[@]}"; do
        group=/sys/fs/cgroup/$controller$(sed -n "s/^[0-9]*:$controller://p" /proc/self/cgroup)/$PREFIX
        mkdir -p "$group"
        echo "$BASHPID" >"$group/cgroup.procs"
        mounts+="; mount -n --mkdir -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller"
    done
    on "$1" unshare --cgroup sh -ec "$mounts; exec slurmd"
}

controller_listens() { [[ -n $(ss -N "$PREFIX-login" -Hltn 'sport = 6817') ]]; }
nodes_idle() { [[ $(enter login env -i sinfo -h -o '%t %D' 2>/dev/null) == "idle $1" ]]; }
