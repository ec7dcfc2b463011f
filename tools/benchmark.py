#!/usr/bin/env python3
"""Times ./run, and llama.cpp beside it, on random-weight models of published shapes.

  tools/benchmark.py run results.jsonl --llama-bench llama.cpp/build/bin/llama-bench
  tools/benchmark.py report results.jsonl --chart decode.svg

`run` needs numpy, and 43 GB free for its largest model. Each model is written, timed and deleted
in turn, with nothing else going on. Results are appended as they come, and a case's latest counts.
"""

import argparse
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import random_model
from benchmark_cases import (
    OURS,
    PEER,
    SECTIONS,
    SECTIONS_WITHOUT_PEER,
    Case,
    Figures,
    Result,
    append_result,
    read_results,
)
from benchmark_engines import Engine, LlamaCpp, Llamarada, draft_beside, grouped
from benchmark_tables import Tables
from random_model import positive

MEMORY = Path("/dev/shm")


def card_name(options: argparse.Namespace) -> str:
    """Results merge only where this agrees."""
    name = f"{platform.machine()} CPU"
    if options.device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        name = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    return name.splitlines()[0] + (f", layers cut to {options.layers}" if options.layers else "")


def engines_of(options: argparse.Namespace) -> list[Engine]:
    engines: list[Engine] = []
    device, timeout = options.device, options.timeout
    if options.only != "llama.cpp":
        engines.append(Llamarada(options.program.absolute(), device, options.repeats, timeout))
    if options.only != "ours" and options.llama_bench:
        program = options.llama_bench.absolute()
        engines.append(LlamaCpp(program, device, options.llama_repeats, timeout))
    if not engines:
        raise ValueError("--only llama.cpp needs --llama-bench")
    for engine in engines:
        if not engine.program.is_file():
            raise ValueError(f"{engine.program} is missing; build it, or give its path")
    return engines


def chosen_cases(options: argparse.Namespace, engine: str, card: str) -> list[Case]:
    sections = [name for name in SECTIONS if name in options.sections]
    if engine == PEER:
        sections = [name for name in sections if name not in SECTIONS_WITHOUT_PEER]
    earlier = read_results(options.results) if options.resume else []
    done = {r.case: r.value is not None for r in earlier if (r.engine, r.card) == (engine, card)}
    return [
        case
        for case in dict.fromkeys(case for name in sections for case in SECTIONS[name])
        if any(part.lower() in case.file.lower() for part in options.models)
        and not any(part.lower() in case.file.lower() for part in options.skip)
        and not done.get(case)
    ]


def measure_file(
    options: argparse.Namespace, work: list[tuple[Engine, list[Case]]], cases: list[Case]
) -> Iterator[Result]:
    """Writes the model that `cases` share, and has each engine measure its part of them."""
    first = cases[0]
    layout = random_model.layout_of(first.shape, first.mix, options.layers)
    sizes = {"file_step_gb": layout.step_bytes / 1e9}
    in_memory = random_model.fits(layout, MEMORY) and all(case.metric != "cold" for case in cases)
    parent = options.folder or (MEMORY if in_memory else None)
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=parent) as folder:
        model = Path(folder, first.file + (".bin" if first.mix == "bin" else ".gguf"))
        start, error = time.perf_counter(), ""
        try:
            random_model.write(layout, model)
            size = f"{layout.file_bytes / 1e9:.1f} GB"
            print(f"wrote {model}, {size} in {time.perf_counter() - start:.1f} s", flush=True)
            for draft, path in {c.draft: draft_beside(model, c) for c in cases if c.draft}.items():
                random_model.write(random_model.layout_of(draft, first.mix, options.layers), path)
        except OSError as failure:
            error = str(failure)
        # Cold starts come last, as they leave the file partly out of the page cache.
        for cold in (False, True):
            for engine, wanted in work:
                part = [c for c in wanted if c in cases and (c.metric == "cold") == cold]
                if error:
                    yield from (Result(case, engine.name, error=error) for case in part)
                else:
                    for result in engine.measure(model, part):
                        yield replace(result, details=result.details | sizes)


def run(options: argparse.Namespace) -> int:
    engines, card = engines_of(options), card_name(options)
    options.results.touch()
    work = [(engine, chosen_cases(options, engine.name, card)) for engine in engines]
    files = grouped([case for _, cases in work for case in cases], lambda case: case.file)
    if not files and not options.resume:
        raise ValueError("no case is left; check --sections, --models and --skip")
    start, n_failed = time.perf_counter(), 0
    for cases in files:
        for result in measure_file(options, work, cases):
            append_result(options.results, replace(result, card=card))
            n_failed += result.value is None
            outcome = f"FAILED: {result.error}" if result.value is None else f"{result.value:.6g}"
            elapsed = time.perf_counter() - start
            print(f"{elapsed:4.0f} s  {result.engine}  {result.case}: {outcome}", flush=True)
    if n_failed:
        print(f"failed cases: {n_failed}", file=sys.stderr)
    return int(n_failed > 0)


def report(options: argparse.Namespace) -> int:
    results = [result for path in options.results for result in read_results(path)]
    figures = Figures(results, options.card)
    print(Tables(figures).markdown(), end="")
    if options.chart:
        import chart  # only this needs matplotlib

        chart.draw(figures, options.chart)
    return 0


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    steps = parser.add_subparsers(required=True, dest="step")

    flag = steps.add_parser("run", help="measure").add_argument
    flag("results", type=Path, help="the file to append to, a JSON object a line")
    flag("--sections", nargs="+", choices=SECTIONS, default=[*SECTIONS], help="default: all")
    flag("--models", nargs="+", default=[""], metavar="TEXT", help="only files named so: 8B-q4_k_m")
    flag("--skip", nargs="+", default=[], metavar="TEXT", help="no files named so: 70B f32 bin")
    flag("--resume", action="store_true", help="leave out the cases that have a figure")
    flag("--program", type=Path, default=Path(__file__).resolve().parent.parent / "run")
    flag("--llama-bench", type=Path, help="'batch' needs llama-batched-bench in the same folder")
    flag("--only", choices=["ours", "llama.cpp"], help="time one engine")
    flag("--repeats", type=positive, default=3, help=f"timed runs of a case in {OURS} (3)")
    flag("--llama-repeats", type=positive, default=2, help="and in llama.cpp (2)")
    flag("--timeout", type=positive, default=90, help="seconds that one process may take (90)")
    flag("--folder", type=Path, help=f"for the models ({MEMORY} if there is room, else $TMPDIR)")
    flag("--device", choices=["cuda", "cpu"], default="cuda")
    flag("--layers", type=positive, help="cut the models, for a quick trial")

    flag = steps.add_parser("report", help="print Markdown tables").add_argument
    flag("results", type=Path, nargs="+", help="later files override earlier ones")
    flag("--chart", type=Path, help="draw the decode results into this .svg or .png")
    flag("--card", default="", help="part of a card's name, if the results are from several")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    try:
        return run(options) if options.step == "run" else report(options)
    except (OSError, ValueError, ImportError, subprocess.CalledProcessError) as error:
        print(f"benchmark: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the model is deleted
    sys.exit(main(sys.argv[1:]))
