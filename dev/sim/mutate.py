#!/usr/bin/env python3
"""Breaks the runtime in each way that mutations.toml lists, and reports which checks notice.

All mutations go into one copy of the sources, each behind a switch, so that there is one build.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
RESULTS = TARGET / "mutants"
COPY = RESULTS / "sources"
TIMEOUT_SECONDS = 400
REPLICA_SEEDS = 200
CAUGHT = "caught"
REACHED = "the mutation was reached"
SWITCH = f"""
fn broken(name: &str) -> bool {{
    static CHOSEN: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("KUBELOOP_MUTATION").unwrap_or_default());
    static REACHED: std::sync::Once = std::sync::Once::new();
    if *CHOSEN == name {{
        REACHED.call_once(|| eprintln!("{REACHED}"));
    }}
    *CHOSEN == name
}}
"""
PANIC = re.compile(r"(?m)^thread '([^']*)'.* panicked at ([^:]+):(\d+):")


@dataclass
class Mutation:
    name: str
    guarantee: int
    file: str
    old: str
    new: str
    test: str = ""
    binary: str = "cluster"


def mutate(mutations: list[Mutation]) -> dict[str, str]:
    """The new text of each file. Ends the script if a mutation no longer fits the source."""
    sources: dict[str, str] = {}
    problems = []
    for mutation in mutations:
        path = ROOT / "src" / mutation.file
        source = sources.get(mutation.file) or (path.read_text() if path.exists() else "")
        if (count := source.count(mutation.old)) != 1:
            problems.append(f"{mutation.name}: {mutation.old!r} occurs {count} times in src/{mutation.file}")
        new = mutation.new.replace("BROKEN", f'crate::broken("{mutation.name}")').replace("OLD", mutation.old)
        sources[mutation.file] = source.replace(mutation.old, new)
        folder = ROOT / "tests" / mutation.binary
        tests = (file.read_text().count(f"fn {mutation.test}") for file in folder.rglob("*.rs"))
        if mutation.test and sum(tests) != 1:
            problems.append(
                f"{mutation.name}: {mutation.test} does not start the name of one test in {folder}"
            )
    promised = map(int, re.findall(r"(?m)^\| (\d+) \|", (ROOT / "docs/guarantees.md").read_text()))
    unbroken = set(promised) - {mutation.guarantee for mutation in mutations}
    problems += [f"guarantee {number} has no mutation" for number in sorted(unbroken)]
    if problems:
        sys.exit("\n".join(problems))
    return sources


def write_copy(sources: dict[str, str]) -> None:
    """Leaves alone the files that an earlier run wrote the same, so that Cargo builds only what has changed."""
    list_files = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(list_files, cwd=ROOT, text=True).split("\0")
    files = {COPY / name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    files |= {COPY / "src" / name: source.encode() for name, source in sources.items()}
    files[COPY / "src/lib.rs"] += SWITCH.encode()
    # Under a version of its own, the copy shares the built dependencies and nothing else.
    manifest = COPY / "Cargo.toml"
    files[manifest] = re.sub(rb'(?m)^(version = ".*)"$', rb'\1+mutants"', files[manifest])

    for path in list(COPY.rglob("*")):
        if path.is_file() and files.get(path) != path.read_bytes():
            path.unlink()
    for path, content in files.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def build(binaries: set[str]) -> dict[str, str]:
    """Gives the path of each test binary, and of the simulation, by name."""
    # With no test among its targets, Cargo would build the dependencies again with other features.
    tests = [f"--test={name}" for name in binaries or {"orderings"}]
    command = ["cargo", "build", "--workspace", "--bin=kubeloop-sim", *tests, f"--target-dir={TARGET}"]
    command.append("--message-format=json-render-diagnostics")
    output = subprocess.check_output(command, cwd=COPY)
    built = [message for message in map(json.loads, output.splitlines()) if message.get("executable")]
    return {message["target"]["name"]: shutil.copy(message["executable"], str(RESULTS)) for message in built}


def run(command: list[str], mutation: str = "") -> tuple[int | None, str]:
    """The exit status, which is None after a timeout, and all that was printed."""
    # The API server and etcd then spend less time in the garbage collector.
    environment = {"GOGC": "300", **os.environ, "KUBELOOP_MUTATION": mutation}
    try:
        done = subprocess.run(
            command,
            check=False,
            cwd=COPY,
            env=environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return None, ""
    return done.returncode, done.stdout + done.stderr


def is_test_code(file: str, line: int) -> bool:
    if not file.startswith("src/"):
        return file.startswith(("tests/", "testkit/"))
    return "test" in file or "#[cfg(test)]" in (COPY / file).read_text().splitlines()[:line]


def judge_test(status: int | None, output: str) -> str:
    """Only a test that met the mutation, and then failed one of its own checks, has caught it."""
    if status is None:
        return "TIMED OUT"
    if REACHED not in output:
        return "NOT REACHED"
    if status == 0:
        return "MISSED"
    failed = re.search(r"(?m)^failures:\n    (\S+)\n\ntest result: FAILED. 0 passed; 1 failed", output)
    panics = [(thread, is_test_code(file, int(line))) for thread, file, line in PANIC.findall(output)]
    is_asserted = failed and (failed[1], True) in panics and all(in_test for _, in_test in panics)
    return CAUGHT if is_asserted else "CRASHED"


def judge_simulation(status: int | None, output: str) -> str:
    seed = re.search(r"(?m)^seed \d+", output)
    return "missed" if status == 0 else seed[0] if seed and not PANIC.search(output) else "no verdict"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MUTATION", help="default: all")
    parser.add_argument("--seeds", type=int, default=300, help="histories to try for each (default: 300)")
    # A test that fails spends most of its time waiting in vain.
    jobs = 5 * (os.cpu_count() or 1)
    parser.add_argument("--jobs", type=int, default=jobs, help="mutations to try at once (default: 5 a core)")
    parser.add_argument("--check", action="store_true", help="only check that each still fits the source")
    arguments = parser.parse_args()
    listed = tomllib.loads((ROOT / "dev/sim/mutations.toml").read_text())
    mutations = {name: Mutation(name, **fields) for name, fields in listed.items()}
    if unknown := set(arguments.names) - set(mutations):
        parser.error(f"dev/sim/mutations.toml has no {', '.join(sorted(unknown))}")
    sources = mutate(list(mutations.values()))
    if arguments.check:
        print(f"all {len(mutations)} mutations fit the source")
        return 0

    chosen = [mutations[name] for name in arguments.names or mutations]
    binaries = {mutation.binary for mutation in chosen if mutation.test}
    write_copy(sources)
    programs = build(binaries)
    simulate = [programs["kubeloop-sim"], "--threads=1"]
    simulations = {"one process": [*simulate, f"--seeds={arguments.seeds}"]}
    if not all(mutation.test for mutation in chosen):
        simulations["replicas"] = [*simulate, "--replicas", f"--seeds={REPLICA_SEEDS}"]

    def test(binary: str, *names: str) -> list[str]:
        return [programs[binary], "--include-ignored", "--nocapture", *(f"::{name}" for name in names)]

    def check_unbroken(binary: str) -> None:
        names = {mutation.test for mutation in chosen if mutation.test and mutation.binary == binary}
        status, output = run(simulations.get(binary) or test(binary, *names))
        if status != 0 or (names and f" {len(names)} passed" not in output):
            sys.exit(f"{binary} must pass with nothing broken:\n{output}")

    def attempt(mutation: Mutation) -> tuple[bool, bool]:
        command = test(mutation.binary, mutation.test) if mutation.test else simulations["replicas"]
        status, output = run(command, mutation.name)
        (RESULTS / f"{mutation.name}.log").write_text(output)
        if mutation.test:
            tested = judge_test(status, output)
            simulated = judge_simulation(*run(simulations["one process"], mutation.name))
        else:
            tested, simulated = "-", judge_simulation(status, output)
        print(f"{mutation.guarantee:>9}  {mutation.name:<48}{tested:<13}{simulated}", flush=True)
        is_found = simulated.startswith("seed")
        return tested == CAUGHT if mutation.test else is_found, is_found

    with ThreadPoolExecutor(arguments.jobs) as pool:
        # A simulation takes long on one core, so the mutations do not wait for it.
        unbroken_simulations = pool.map(check_unbroken, simulations)
        list(pool.map(check_unbroken, binaries))
        print(f"guarantee  {'mutation':<48}{'test':<13}simulation")
        caught, simulated = map(sum, zip(*pool.map(attempt, chosen), strict=True))
        list(unbroken_simulations)
    print(f"of {len(chosen)} mutations, the named check caught {caught}, and a simulation {simulated}")
    print(f"what each test printed is in {RESULTS}/MUTATION.log")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
