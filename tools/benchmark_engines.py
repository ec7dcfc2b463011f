"""Times ./run and llama.cpp on one model file, in as few loads of it as their flags allow."""

import json
import os
import resource
import statistics
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmark_cases import OURS, PEER, Case, Result

Row = dict[str, Any]


class Failure(Exception):
    """Ends one process's cases, and not the run."""


def commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def rows_of(lines: Iterable[tuple[float, str]]) -> Iterator[Row]:
    return (json.loads(line) for _, line in lines if line.startswith('{"'))


def grouped(cases: list[Case], key: Callable[[Case], object]) -> list[list[Case]]:
    groups: dict[object, list[Case]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return list(groups.values())


def draft_beside(model: Path, case: Case) -> Path:
    return model.with_name(f"draft-{case.draft}{model.suffix}")


def evict(model: Path) -> None:
    with model.open("rb") as file:
        os.fsync(file.fileno())  # dirty pages would stay
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_from_disk() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock


@dataclass
class Engine(ABC):
    program: Path
    device: str
    repeats: int
    timeout_s: int
    name = ""

    @abstractmethod
    def loads(self, cases: list[Case]) -> list[list[Case]]:
        """Sorts decode and prefill cases into groups that one process can measure."""

    @abstractmethod
    def speeds(self, model: Path, cases: list[Case]) -> Iterator[Result]: ...

    @abstractmethod
    def first_token_s(self, model: Path, case: Case) -> float:
        """From before the process starts."""

    def measure(self, model: Path, cases: list[Case]) -> Iterator[Result]:
        """One result for each case, whatever goes wrong."""
        speeds = [case for case in cases if case.metric in ("decode", "prefill")]
        for group in self.loads(speeds) + [[case] for case in cases if case not in speeds]:
            missing, reason = list(group), "the program did not report it"
            try:
                for result in self.measure_group(model, group):
                    missing.remove(result.case)
                    yield result
            except (Failure, OSError) as error:
                reason = str(error)
            except (KeyError, json.JSONDecodeError) as error:
                reason = f"the program's output is not as expected: {error!r}"
            yield from (Result(case, self.name, error=reason) for case in missing)

    def measure_group(self, model: Path, cases: list[Case]) -> Iterable[Result]:
        case = cases[0]
        if case.metric == "start":
            times = [self.first_token_s(model, case) for _ in range(self.repeats)]
            return [Result(case, self.name, statistics.median_low(times), details={"times": times})]
        if case.metric == "cold":
            evict(model)
            before = bytes_from_disk()
            seconds = self.first_token_s(model, case)
            if bytes_from_disk() - before < model.stat().st_size / 2:
                raise Failure("the system kept the file in memory; give a --folder on a real disk")
            return [Result(case, self.name, seconds)]
        return self.speeds(model, cases)

    def lines(self, command: list[object], **environment: str) -> Iterator[tuple[float, str]]:
        """Each line of stdout and stderr as it comes, with the seconds since the start."""
        last, start = "", time.perf_counter()
        with subprocess.Popen(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | environment,
            encoding="utf-8",
            errors="replace",
        ) as process:
            watchdog = threading.Timer(self.timeout_s, process.kill)
            watchdog.start()
            try:
                for line in process.stdout or []:
                    last = line.strip() or last
                    yield time.perf_counter() - start, line
                process.wait()
            finally:
                watchdog.cancel()
                process.kill()
        if process.returncode != 0 and time.perf_counter() - start >= self.timeout_s:
            raise Failure(f"stopped after {self.timeout_s} s; --timeout sets that")
        if process.returncode != 0:
            raise Failure(f"exit status {process.returncode}: {last}")


class Llamarada(Engine):
    name = OURS

    def command(self, model: Path, mode: str, case: Case) -> list[object]:
        flags = ["--device", self.device, "--max-tokens", case.n_new, *case.flags.split()]
        if case.draft:
            flags += ["--draft", draft_beside(model, case)]
        return [self.program, model, "-m", mode, "--json", *flags]

    def loads(self, cases: list[Case]) -> list[list[Case]]:
        # A decode case times its prompt too, which saves reading a long one again.
        hosts = {case.n_prompt: case.plain for case in cases if case.metric == "decode"}

        # A load runs each of its prompts with each of its guesses.
        guessed = {case.plain for case in cases if case != case.plain}

        def key(case: Case) -> object:
            host = hosts.get(case.n_prompt)
            if case.metric == "prefill" and host and host.batch == 1 and not host.flags:
                case = host
            return case.n_new, case.flags, case.batch > 1, case.draft, case.plain in guessed

        return grouped(cases, key)

    def speeds(self, model: Path, cases: list[Case]) -> Iterator[Result]:
        command = self.command(model, "bench", max(cases, key=lambda case: case.n_new))
        command += ["--prompt-tokens", commas(sorted({max(case.n_prompt, 1) for case in cases}))]
        command += ["--batch", commas(sorted({case.batch for case in cases}))]
        command += ["--guesses", ",".join(sorted({case.guesses for case in cases}))]
        for row in rows_of(self.lines([*command, "--repeats", self.repeats])):
            shape = row["prompt_tokens"], row["batch"], row["guesses"]
            for case in cases:
                if shape != (max(case.n_prompt, 1), case.batch, case.guesses):
                    continue
                if row["repeatable"]:
                    yield Result(case, OURS, row[f"{case.metric}_tok_s"], details=row)
                else:
                    yield Result(case, OURS, error="one seed gave different tokens in two runs")

    def first_token_s(self, model: Path, case: Case) -> float:
        # The report comes only after further runs. So our clock stops at the note that the model
        # is loaded, and the program's own gives the time from there to its first token.
        flags = ["--prompt-tokens", case.n_prompt, "--repeats", 1]
        lines = list(self.lines(self.command(model, "bench", case) + flags))
        loaded = [seconds for seconds, line in lines if "loaded in" in line]
        for seconds, row in zip(loaded, rows_of(lines), strict=False):
            return float(seconds + row["cold_start_s"] - row["load_s"])
        raise Failure("the program did not say when it had loaded the model")

    def measure_group(self, model: Path, cases: list[Case]) -> Iterable[Result]:
        if cases[0].metric != "check":
            return super().measure_group(model, cases)
        rows = list(rows_of(self.lines(self.command(model, "compare", cases[0]))))
        return [Result(cases[0], OURS, row["relative_logit_error"], details=row) for row in rows]


class LlamaCpp(Engine):
    """`program` is llama-bench. Many sequences need llama-batched-bench beside it.

    Their warm-ups are short, so of two middle runs the faster counts.
    """

    name = PEER

    def flags(self, model: Path) -> list[object]:
        return ["-m", model, "-fa", 1, "-ngl", 999 if self.device == "cuda" else 0]

    def bench(
        self, model: Path, flags: list[object], **environment: str
    ) -> Iterator[tuple[float, Row]]:
        command = [self.program, *self.flags(model), "-o", "jsonl", *flags]
        for timed in self.lines(command, **environment):
            for row in rows_of([timed]):
                if self.device == "cuda" and not row["gpu_info"]:
                    raise Failure("llama-bench found no GPU; build it with -DGGML_CUDA=ON")
                kept = ["build_commit", "gpu_info", "n_prompt", "n_depth", "samples_ts"]
                yield timed[0], {name: row[name] for name in kept} | environment

    def loads(self, cases: list[Case]) -> list[list[Case]]:
        return grouped(cases, lambda case: (case.metric, case.n_new, case.batch > 1))

    def speeds(self, model: Path, cases: list[Case]) -> Iterator[Result]:
        if cases[0].batch > 1:
            yield from self.batch_speeds(model, cases)
            return
        by_length = {case.n_prompt: case for case in cases}

        def timed(lengths: Iterable[int], **environment: str) -> Iterator[Result]:
            flags: list[object] = ["-p", commas(lengths), "-n", 0]
            if cases[0].metric == "decode":
                flags = ["-p", 0, "-d", flags[1], "-n", cases[0].n_new]
            for _, row in self.bench(model, [*flags, "-r", self.repeats], **environment):
                case = by_length[row["n_prompt"] + row["n_depth"]]
                yield Result(case, PEER, statistics.median_high(row["samples_ts"]), details=row)

        plain: list[Result] = []
        if 0 in by_length and self.device == "cuda":
            plain += timed([0], GGML_CUDA_GRAPH_OPT="1")
        for result in timed(sorted(by_length)):
            tries = [result, *plain] if result.case.n_prompt == 0 else [result]
            best = max(tries, key=lambda tried: tried.value or 0)
            yield replace(best, details=best.details | {"tried": [tried.value for tried in tries]})

    def batch_speeds(self, model: Path, cases: list[Case]) -> Iterator[Result]:
        n_prompt, n_new = cases[0].n_prompt, cases[0].n_new
        batches = [case.batch for case in cases for _ in range(self.repeats)]
        command = [self.program.with_name("llama-batched-bench"), *self.flags(model)]
        command += ["-npp", n_prompt, "-ntg", n_new, "-npl", commas(batches)]
        command += ["-c", max(batches) * (n_prompt + n_new), "--output-format", "jsonl"]
        rows = list(rows_of(self.lines(command)))
        for case in cases:
            if speeds := [row["speed_tg"] for row in rows if row["pl"] == case.batch]:
                yield Result(
                    case, PEER, statistics.median_high(speeds), details={"samples_ts": speeds}
                )

    def first_token_s(self, model: Path, case: Case) -> float:
        reports = list(self.bench(model, ["-p", case.n_prompt, "-n", 0, "-r", 1, "--no-warmup"]))
        if not reports:
            raise Failure("llama-bench printed no result")
        return reports[0][0]
