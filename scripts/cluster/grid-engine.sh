# shellcheck shell=bash
# Sourced by testcluster: Grid Engine, with 32 slots on each node, and a parallel environment named nodes that deals
# slots out in turn.
#
#   --grid-engine
#
# Debian packages, installed or in a --layer: gridengine-common gridengine-client gridengine-exec gridengine-master.

readonly SGE=$DIR/scheduler SGE_PROGRAMS=/usr/lib/gridengine SGE_FILES=/usr/share/gridengine

check_scheduler() {
    [[ $* == --grid-engine ]] || usage
    # shellcheck disable=SC2154  # testcluster sets layer.
    [[ -x $layer$SGE_PROGRAMS/sge_qmaster ]] || die "Grid Engine is not installed, nor in a --layer"
}

configure_scheduler() {
    local folder architecture
    architecture=$("$layer$SGE_FILES/util/arch")
    mkdir -p "$SGE"/{default/common,qmaster/job_scripts,execd,bin,utilbin,lib} "$DIR/etc/default"
    for folder in bin utilbin lib; do ln -s $SGE_PROGRAMS "$SGE/$folder/$architecture"; done
    ln -s $SGE_FILES/util "$SGE/util"
    echo "export SGE_ROOT=$SGE SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445" >"$DIR/etc/default/gridengine"
    echo login >"$SGE/default/common/act_qmaster"
    # Grid Engine refuses a user whose group has no name.
    { cat /etc/group && echo "researcher:x:$RESEARCHER:"; } >"$DIR/etc/group"

    with_settings admin_user none spooling_method classic spooling_lib libspoolc \
        spooling_params "$SGE/default/common;$SGE/qmaster" binary_path "$SGE/bin" qmaster_spool_dir "$SGE/qmaster" \
        <"$layer$SGE_FILES/default-bootstrap" >"$SGE/default/common/bootstrap"
    with_settings execd_spool_dir "$SGE/execd" mailer /bin/true min_uid 0 min_gid 0 load_report_time 00:00:02 \
        <"$layer$SGE_FILES/default-configuration" >"$SGE/global"
}

start_scheduler() {
    local node
    sge_tool spoolinit classic libspoolc "$SGE/default/common;$SGE/qmaster" init
    sge_tool spooldefaults.bin configuration "$SGE/global"
    sge_tool spooldefaults.bin complexes $SGE_FILES/util/resources/centry
    sge_tool spooldefaults.bin usersets $SGE_FILES/util/resources/usersets
    sge_tool spooldefaults.bin managers root
    on login sge_qmaster
    wait_for sge_qmaster on login qconf -as login
    add_queue "$@"
    for node in "$@"; do start_execution_host "$node"; done
    wait_for "Grid Engine's nodes" queues_are_ready $#
}

# with_settings NAME VALUE...: copies one of Grid Engine's lists of settings, with these changed.
with_settings() {
    local changes=()
    while (($#)); do
        changes+=(-e "s|^$1\s.*|$1 $2|")
        shift 2
    done
    sed "${changes[@]}"
}

sge_tool() { on login env SGE_ROOT="$SGE" LD_LIBRARY_PATH=$SGE_PROGRAMS "$SGE_PROGRAMS/$1" "${@:2}"; }
ask_login() { (enter login env -i PATH="$SYSTEM_PATH" "$@"); }
queues_are_ready() { (($(ask_login qselect -qs u | wc -l) == 0 && $(ask_login qselect | wc -l) == $1)); }

# load_settings OPTION FILE: gives qconf the settings on standard input. Some objects are named after their file.
load_settings() {
    cat >"$SGE/$2"
    on login qconf "$1" "$SGE/$2"
}

add_queue() {
    load_settings -Ap nodes <<'END'
pe_name nodes
slots 999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $round_robin
control_slaves TRUE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
END
    ask_login qconf -sq | with_settings qname main hostlist "$*" pe_list nodes slots 32 load_thresholds NONE \
        shell /bin/bash tmpdir /dev/shm notify 00:00:10 | load_settings -Aq main
    ask_login qconf -ssconf | with_settings schedule_interval 0:0:1 queue_sort_method seqno |
        load_settings -Msconf scheduling
}

start_execution_host() {
    # Grid Engine finds a job's processes by an extra group id, and kills all that have it. Process ids are shared, so
    # no two hosts on this machine, of whichever cluster, may use the same ones; no two have the same namespace.
    local first=$((100000 + $(stat -c %i "/run/netns/$PREFIX-$1") % 1000000 * 100))
    echo "gid_range $first-$((first + 99))" | load_settings -Aconf "$1"
    on login qconf -ah "$1"
    on login qconf -as "$1"
    on "$1" sge_execd
}
