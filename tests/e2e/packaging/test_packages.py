"""dlaunch as it is installed: from the Debian package, from a clone, and portable."""

import re
import shutil
from pathlib import Path

import pytest

from support.packages import MAIN_JOB, build_setting, call, need_root
from support.peers import ALL_REDUCE, assert_all_reduced, require
from support.processes import BIN, ROOT, SANITIZERS

pytestmark = pytest.mark.skipif(bool(SANITIZERS), reason="packages are not built with sanitizers")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What is committed, built as the README says. With the same options as this build, ccache has most of it.

    Its tests are one group, so that one worker runs them in turn and builds it once.
    """
    require("git")
    folder = tmp_path_factory.mktemp("clone") / "dlaunch"
    call("git", "clone", "--quiet", ROOT.as_uri(), folder)
    strict = build_setting("DLAUNCH_WERROR")

    def build(preset, *options):
        call("cmake", "--preset", preset, "-B", "build", f"-DDLAUNCH_WERROR={strict}", *options, cwd=folder)
        call("cmake", "--build", "build", cwd=folder)
        return folder / "build"

    return build


@pytest.mark.xdist_group("clone")
def test_a_clone_installs_into_any_prefix_which_can_then_move(run, clone, torch):
    call("cmake", "--install", clone("release"), "--prefix", run.folder / "first prefix")
    prefix = (run.folder / "first prefix").rename(run.folder / "moved")
    shutil.copy(ALL_REDUCE, run.folder / "train.py")
    (address,) = run.spawn(prefix / "bin/rendezvousd", "--listen", "127.0.0.1:0").wait_for("listening on (.*)\n")
    assert_all_reduced(4, run.spawn(prefix / "bin/dlaunch", "--daemon", address, *MAIN_JOB).finish())


@pytest.mark.xdist_group("clone")
def test_the_portable_dlaunch_runs_in_a_root_with_only_glibc(run, clone):
    need_root("for chroot")
    dlaunch, root = clone("portable") / "bin/dlaunch", run.folder / "root"
    libraries = re.findall(r"(/\S+) \(0x", call("ldd", dlaunch))
    assert {re.sub(r"[-.].*", "", Path(library).name) for library in libraries} <= {"ld", "libc", "libm"}
    for path in [*libraries, "/bin/echo"]:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    shutil.copy(dlaunch, root)
    for folder in ("proc", "dev", "tmp"):
        (root / folder).mkdir()
    script = 'mount -t proc none root/proc && mount --rbind /dev root/dev && exec chroot root "$@"'
    job = ["/dlaunch", "--nnodes", 2, "--launcher", "local", "/bin/echo", "%{RANK}"]
    assert run.spawn("unshare", "--mount", "sh", "-c", script, "sh", *job).finish().lines == ["0", "1"]


def test_the_debian_package(run, torch):
    require("dpkg", "dpkg-shlibdeps", "man", "zsh", "systemd-analyze")
    need_root("to install a package")
    call("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", run.folder / "package")
    (package,) = (run.folder / "package").glob("dlaunch_*.deb")
    assert "libsqlite3" in call("dpkg-deb", "--field", package, "Depends")
    shutil.copy(ALL_REDUCE, run.folder / "train.py")
    run.script(
        "check",
        f"""
# Whatever dpkg writes lands in memory, and goes with this namespace.
mkdir layers && mount -t tmpfs none layers && mount -t tmpfs none /run
for folder in usr etc var; do
    mkdir layers/$folder layers/$folder-work
    mount -t overlay none -o lowerdir=/$folder,upperdir=layers/$folder,workdir=layers/$folder-work /$folder
done
dpkg --path-include='*' --install {package}
systemd-analyze verify /usr/lib/systemd/system/rendezvousd.s*

# The steps of docs/rendezvousd.md, with setpriv in place of systemd.
dlaunchctl keygen alice
install -o dlaunch -m 600 $XDG_CONFIG_HOME/dlaunch/key /etc/dlaunch/keys/alice.key
install -o dlaunch -d /var/lib/dlaunch
mkfifo ready
setpriv --reuid dlaunch rendezvousd --config /etc/dlaunch/rendezvousd.json --listen 127.0.0.1:0 >ready &
read -r _ _ address <ready
dlaunch --daemon $address {" ".join(map(str, MAIN_JOB))}
kill $! && wait $!

cmake -S /usr/share/doc/dlaunch/examples -B outside -G Ninja >/dev/null && cmake --build outside >/dev/null
dlaunch --nproc-per-node 2 outside/dlaunch-hello
for page in dlaunch dlaunchctl rendezvousd; do man $page; done
source /usr/share/bash-completion/completions/dlaunchctl
COMP_WORDS=(dlaunchctl kv get --r) COMP_CWORD=3 && _dlaunchctl dlaunchctl --r && echo bash offers "${{COMPREPLY[@]}}"
zsh -c 'compadd() {{ echo zsh offers $@ }}; autoload _dlaunch _dlaunchctl; PREFIX=-; _dlaunch; CURRENT=2; _dlaunchctl'
dpkg --purge dlaunch
test -e /etc/dlaunch/keys/alice.key -a -e /var/lib/dlaunch/state.db -a ! -e /usr/bin/dlaunch
""",
    )
    job = run.spawn(
        "unshare", "--mount", "bash", "-e", "check", env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin:" + run.env["PATH"]}
    ).finish()
    assert_all_reduced(4, job)
    for text in (
        "add up to 1",
        "DLAUNCH(1)",
        "--preload MODULES",
        "keygen",
        "key_dir",
        "bash offers --raw",
        "zsh offers -- --nnodes",
        "zsh offers jobs",
    ):
        assert text in job.out
