"""Time jaxml beside scikit-learn, each in a fresh process. The store of programs starts empty."""

import argparse
import os
import tempfile
from pathlib import Path

import joblib

from benchmarks import race, report, suites
from benchmarks.tables import Tables


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small tables, about two minutes")
    parser.add_argument("--suite", nargs="+", choices=suites.NAMES, help="by default, all")
    parser.add_argument("--data", type=Path, help="a folder of CSV tables with the target last")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these tables of the folder")
    parser.add_argument(
        "--peers", nargs="*", choices=suites.PEERS, help="add these, or all, if installed"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the most warm fits to time")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out"))
    options = parser.parse_args()
    files = sorted(options.data.glob("*.csv*")) if options.data else []
    files = [file for file in files if not options.only or file.name.split(".")[0] in options.only]
    if (options.data or options.only) and len(files) < len(options.only or [None]):
        parser.error("--data must be a folder that holds .csv or .csv.gz files, and each of --only")

    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    store = tempfile.TemporaryDirectory()
    os.environ["JAXML_CACHE_DIR"] = store.name
    peers = () if options.peers is None else options.peers or suites.PEERS
    # Every library gets every core that the process may use; limit those with taskset.
    threads, records = joblib.cpu_count(), []
    plan = suites.Suites(Tables(), files, threads, options.quick, peers)
    for name in options.suite or (suites.QUICK if options.quick else suites.NAMES):
        for one in getattr(plan, name)():
            new = report.with_speed_ups(
                race.run(one._replace(repeats=min(one.repeats, options.repeats)))
            )
            print(report.as_markdown(new), flush=True)
            records += new
            report.write(records, report.machine(threads), options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
