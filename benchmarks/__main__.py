import argparse
import importlib
import os
import pkgutil
import platform
import re
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

from benchmarks import rows
from benchmarks.harness import peer_versions
from benchmarks.results import HEADER


def main():
    known = [module.name for module in pkgutil.iter_modules(rows.__path__)]
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Measure Crossbus beside its peers."
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(known)}; default: all")
    chosen = parser.parse_args().rows or known
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"no row is named {unknown[0]}; choose from {', '.join(known)}")

    load, started = os.getloadavg()[0], time.monotonic()
    lines, broken = [], []
    for name in chosen:
        row = importlib.import_module(f"{rows.__name__}.{name}")
        print(f"{name}: {row.__doc__.splitlines()[0]}", file=sys.stderr)
        try:
            for result in row.measure():
                lines.append(result.markdown())
        except Exception:
            traceback.print_exc()
            broken.append(name)

    print(HEADER, *lines, sep="\n")
    print(
        f"\n{processor()}, {os.cpu_count()} cores, {memory_gib():.0f} GiB; load {load:.1f} before."
    )
    print(f"{platform.system()} {platform.release()}, Python {platform.python_version()}.")
    print(", ".join([f"crossbus {version('crossbus')}", *peer_versions]) + ".")
    print(f"Medians, with synchronous=FULL on both sides; took {time.monotonic() - started:.0f} s.")
    if broken:
        sys.exit(f"Could not measure: {', '.join(broken)}")


def processor():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return model[1] if model else platform.machine()


def memory_gib():
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30


if __name__ == "__main__":
    main()
