"""What the benchmark measures, its targets, and the file that holds its results."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from random_model import TYPES

OURS, PEER = "Llamarada", "llama.cpp"
SMALL, MEDIUM, LARGE = "Llama-3.2-1B", "Llama-3.1-8B", "Llama-3.1-70B"


@dataclass(frozen=True)
class Case:
    shape: str
    mix: str
    metric: Literal["decode", "prefill", "start", "cold", "check"] = "decode"
    n_prompt: int = 0
    n_new: int = 256
    batch: int = 1
    flags: str = ""  # for ./run
    guesses: str = "0"  # for each step: a count, or auto
    draft: str = ""  # its shape; it has the same mix

    @property
    def file(self) -> str:
        return f"{self.shape}-{self.mix}"

    @property
    def model(self) -> str:
        names = {"bin": "float32 .bin", "bf16": "bf16"}
        return f"{self.shape} {names.get(self.mix, self.mix.upper())}"

    def __str__(self) -> str:
        sizes = f"{self.batch} x ({self.n_prompt} + {self.n_new})"
        guesses = f"{self.guesses} guesses" if self.guesses != "0" else ""
        parts = [self.model, self.metric, sizes, self.flags, guesses, self.draft and "by a draft"]
        return " ".join(part for part in parts if part)

    @property
    def plain(self) -> "Case":
        return replace(self, guesses="0", draft="")


def prefill(shape: str, mix: str, n_prompt: int) -> Case:
    return Case(shape, mix, "prefill", n_prompt, n_new=1)


def many(mix: str, batch: int) -> Case:
    return Case(MEDIUM, mix, n_prompt=128, n_new=128, batch=batch)


# Targets are for an H100 80GB HBM3, in tokens a second unless a comment says otherwise.
DECODE: dict[Case, float] = {
    Case(MEDIUM, "q4_k_m"): 535,
    Case(MEDIUM, "q4_k_m", n_prompt=8192): 450,
    Case(MEDIUM, "q4_k_m", n_prompt=32768): 305,
    Case(MEDIUM, "q8_0"): 340,
    Case(MEDIUM, "bf16"): 250,
    Case(SMALL, "q4_k_m"): 2000,
    Case(SMALL, "q8_0"): 1640,
    Case(SMALL, "bf16"): 1300,
}
PREFILL: dict[Case, float] = {
    prefill(MEDIUM, "q4_k_m", 512): 25_000,
    prefill(MEDIUM, "q4_k_m", 4096): 35_000,
    prefill(MEDIUM, "bf16", 512): 30_000,
    prefill(MEDIUM, "bf16", 4096): 37_000,
    prefill(SMALL, "bf16", 4096): 150_000,
}
SWEEP = [prefill(MEDIUM, "q4_k_m", n) for n in (1, 7, 17, 33, 65, 128, 300, 1000, 32768)]
START = {  # seconds
    Case(MEDIUM, "q4_k_m", "start", n_prompt=128, n_new=1): 0.7,
    Case(MEDIUM, "bf16", "start", n_prompt=128, n_new=1): 1.0,
}
COLD = [replace(case, metric="cold") for case in START]
BATCH: dict[Case, float] = {
    many("q4_k_m", 8): 3000,
    many("q4_k_m", 16): 4500,
    many("q4_k_m", 64): 10_000,
    many("bf16", 8): 1800,
    many("bf16", 64): 9000,
}
UNTUNED = {  # times llama.cpp's speed
    Case(shape, mix): 1.35 if (shape, mix) == ("Qwen2.5-7B", "bf16") else 1.5
    for shape in ("SmolLM2-135M", "Qwen3-0.6B", "Gemma-3-1B", "Qwen2.5-7B")
    for mix in ("bf16", "q4_k_m")
} | {Case(LARGE, "q4_k_m", n_new=64): 1.5}
EVERY_TYPE = {Case(MEDIUM, name): 0.6 for name in reversed(TYPES)}  # share of the read limit
ABLATION = [
    Case(shape, mix, flags=flags)
    for shape in (MEDIUM, SMALL)
    for mix, choices in [
        ("q4_k_m", ["", "--no-graph", "--no-pdl"]),
        ("bf16", ["", "--no-pack"]),
    ]
    for flags in choices
]
CONVERTED: dict[Case, float] = {
    Case(SMALL, "bin", flags="--weights bf16"): 1000,
    Case(MEDIUM, "bin", flags="--weights bf16"): 190,
}
STEP_COST = {  # the most, in plain steps
    Case(MEDIUM, mix, n_prompt=n_prompt, guesses=guesses): cost
    for mix in ("q4_k_m", "bf16")
    for n_prompt in (0, 8192)
    for guesses, cost in [("3", 1.15), ("7", 1.3)]
} | {Case(MEDIUM, "bf16", guesses="4", draft=SMALL): 1.9}
# Random weights that are sampled give a text on which lookup fails. Share of the plain speed.
FUTILE = {replace(case.plain, guesses="auto"): 0.98 for case in STEP_COST}
CHECK = [replace(case, metric="check", n_new=4) for case in DECODE if case.n_prompt == 0]

# In the order that their files are written, so that a run cut short has the headlines.
SECTIONS = {
    "decode": [*DECODE],
    "check": CHECK,
    "prefill": [*PREFILL, *SWEEP],
    "start-up": [*START],
    "cold": COLD,
    "batch": [*BATCH],
    "speculation": [*(case.plain for case in FUTILE), *STEP_COST, *FUTILE],
    "shapes": [*UNTUNED],
    "types": [*EVERY_TYPE],
    "ablation": [*ABLATION, *CONVERTED],
}
SECTIONS_WITHOUT_PEER = {"check", "speculation", "types", "ablation"}


@dataclass(frozen=True)
class Result:
    case: Case
    engine: str
    value: float | None = None  # tokens a second, seconds, or the check's error; None if it failed
    error: str = ""
    details: dict[str, Any] = field(default_factory=dict)  # what the engine printed
    card: str = ""


def append_result(path: Path, result: Result) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def read_results(path: Path) -> list[Result]:
    """One JSON object a line, so that `cat` merges runs."""
    results = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            if line.strip():
                fields = json.loads(line)
                results.append(Result(**{**fields, "case": Case(**fields["case"])}))
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"line {number} of {path} is not a result; delete it") from error
    return results


class Figures:
    """The latest result of each case and engine, all from one kind of card."""

    def __init__(self, results: list[Result], card: str = "") -> None:
        results = [result for result in results if card in result.card]
        cards = sorted({result.card for result in results})
        if not cards:
            raise ValueError("there is no such result; check the files' names and --card")
        if len(cards) > 1:
            raise ValueError(f"the results are from {' and '.join(cards)}; choose with --card")
        self.card = cards[0]
        self.latest = {(result.case, result.engine): result for result in results}

    def value(self, case: Case, engine: str = OURS) -> float | None:
        result = self.latest.get((case, engine))
        return result.value if result else None

    def detail(self, case: Case, name: str) -> float | None:
        result = self.latest.get((case, OURS))
        return result.details.get(name) if result else None
