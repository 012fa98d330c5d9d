"""The real MPI libraries: Debian's in CI, and three more from conda-forge under --full."""

import dataclasses
import functools
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from support.peers import built_with_nccl, missing, provided, require
from support.processes import BIN, PROGRAMS, ROOT

SYSTEM_LIBRARIES = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
DEBIANS = ["openmpi-4", "mpich-4"]
ALL_MPIS = [*DEBIANS, *(pytest.param(name, marks=pytest.mark.full) for name in ("openmpi-5", "mpich-5", "intel-mpi"))]


@dataclasses.dataclass
class Mpi:
    name: str
    compiler: list
    # Up to the number of ranks.
    mpiexec: list
    library: Path
    variables: dict = dataclasses.field(default_factory=dict)

    def compile(self, source, folder, *flags):
        program = folder / f"{source.stem}-{self.name}"
        # conda's wrappers name a compiler of their own.
        variables = {**os.environ, "OMPI_CC": "gcc", "MPICH_CC": "gcc"}
        libraries = ["-L", self.library.parent, f"-Wl,-rpath,{self.library.parent}"]
        subprocess.run([*self.compiler, source, "-o", program, *libraries, *flags], check=True, env=variables)
        return program

    def all_reduce(self, folder):
        return self.compile(PROGRAMS / "mpi_all_reduce.c", folder)

    def nccl_example(self, folder):
        built_with_nccl(BIN / "dlaunch-all-reduce")
        cache = dict(
            line.split("=", 1) for line in (BIN.parent / "CMakeCache.txt").read_text().splitlines() if "=" in line
        )
        libraries = [Path(cache[f"{name}:FILEPATH"]) for name in ("NCCL_LIBRARY", "CUDA_CUDART")]
        headers = [cache["NCCL_INCLUDE_DIR:PATH"], libraries[1].parent.parent / "include"]
        flags = [*(f"-I{each}" for each in headers), *libraries, *(f"-Wl,-rpath,{each.parent}" for each in libraries)]
        return self.compile(ROOT / "examples/nccl_with_mpi.c", folder, "-Wall", "-Wextra", "-Werror", *flags)

    def for_mpi4py(self, folder):
        variables = {"PYTHON_EXEC": provided("DLAUNCH_TEST_MPI4PY"), "MPI4PY_LIBMPI": self.library}
        if self.name == "mpich-4":
            # Debian has renamed the library that mpi4py's wheel asks for.
            (folder / "libmpi.so.12").symlink_to(self.library)
            variables["LD_LIBRARY_PATH"] = folder
        return variables


@functools.cache
def find_mpi(name):
    as_root = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    if name == "openmpi-4":
        require("mpicc.openmpi")
        return Mpi(name, ["mpicc.openmpi"], ["mpirun.openmpi", *as_root], SYSTEM_LIBRARIES / "libmpi.so.40")
    if name == "mpich-4":
        require("mpicc.mpich")
        # Over UCX's TCP transport, MPICH 4.0 hangs in MPI_Finalize now and then, also without dlaunch.
        variables = {"UCX_TLS": "sysv,self"}
        return Mpi(name, ["mpicc.mpich"], ["mpirun.mpich"], SYSTEM_LIBRARIES / "libmpich.so.12", variables)
    root = provided("DLAUNCH_TEST_" + name.upper().replace("-", "_"))
    if name == "openmpi-5":
        return Mpi(name, [root / "bin/mpicc"], [root / "bin/mpirun", *as_root], root / "lib/libmpi.so.40")
    if name == "mpich-5":
        # What its package sets when it is activated.
        variables = {"FI_PROVIDER": "tcp"}
        return Mpi(name, [root / "bin/mpicc"], [root / "bin/mpiexec"], root / "lib/libmpi.so.12", variables)
    if name == "intel-mpi":
        # Its package has no headers, and its interface is MPICH's.
        library = root / "lib/libmpi.so.12"
        compiler = ["gcc", f"-I/usr/include/{SYSTEM_LIBRARIES.name}/mpich", "-Wl,--no-as-needed", library]
        variables = {"I_MPI_ROOT": root, "FI_PROVIDER_PATH": root / "lib", "FI_PROVIDER": "tcp"}
        return Mpi(name, compiler, [root / "bin/mpiexec.hydra"], library, variables)
    return missing(name)
