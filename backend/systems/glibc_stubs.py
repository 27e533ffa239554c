"""Stand-ins for the libraries of glibc 2.28, to link an exported library against.

A linker asks for the newest version of each symbol that it finds, so this machine's own glibc would tie the library to
systems as new as this one. A stand-in has only names and versions, and none of its code ends up in the library.
"""

from __future__ import annotations

from collections.abc import Collection

from tensorscript.backend.runtime import libc
from tensorscript.backend.systems.interface import LinkJob

_FIRST_VERSION = {"x86_64": "2.2.5", "aarch64": "2.17"}
_LATER_VERSIONS = {
    "x86_64": {
        **{"__register_atfork": "2.3.2", "sched_getaffinity": "2.3.4", "memcpy": "2.14"},
        **{"getauxval": "2.16", "clock_gettime": "2.17"},
    },
    "aarch64": {},
}
_CALLED_BY_LLVM = ("memcpy", "bcmp", "memchr")
_MATH_CALLED_BY_LLVM = ("fmod", "fmodf", "sincos")


def build(job: LinkJob, of_system: Collection[str]) -> list[str]:
    """Gives their files. What the job needs is of libm, unless `libc` or the system's own file declares it."""
    plain = {*of_system, *_CALLED_BY_LLVM, *(name for name, each in vars(libc).items() if hasattr(each, "is_extern"))}
    threads = {name for name in plain if name.startswith("pthread_")} - {"pthread_self"}
    libraries = {
        "libm.so.6": {*job.needs, *_MATH_CALLED_BY_LLVM} - plain,
        "libpthread.so.0": threads,
        "libc.so.6": plain - threads,
    }
    for library, names in libraries.items():
        by_version: dict[str, str] = {}
        for name in sorted(names):
            version = _LATER_VERSIONS[job.architecture].get(name, _FIRST_VERSION[job.architecture])
            by_version[version] = f"{by_version.get(version, '')} {name};"
        (job.folder / "stub.map").write_text("".join(f"GLIBC_{v} {{{listed} }};\n" for v, listed in by_version.items()))
        code = "".join(f".globl {name}\n.type {name}, %function\n{name}: ret\n" for name in sorted(names))
        (job.folder / "stub.s").write_text(f".text\n{code}")
        options = f"-Wl,-z,noexecstack,--version-script=stub.map,-soname={library}"
        job.run("-shared", "-nostdlib", options, "-o", f"stub-{library}", "stub.s")
    return [f"./stub-{library}" for library in libraries]
