"""The benchmark's results as Markdown tables. A dash is a figure that was not measured."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import benchmark_cases as cases
from benchmark_cases import OURS, PEER, Case, Figures

Columns = dict[str, Callable[[Case], str]]


def quotient(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def number(value: float | None, form: str = "{:,.0f}") -> str:
    return "–" if value is None else form.format(value)


class Tables:
    def __init__(self, figures: Figures) -> None:
        self.figures = figures

    def cell(self, case: Case, engine: str = OURS, form: str = "{:,.0f}") -> str:
        result = self.figures.latest.get((case, engine))
        if result and result.error:
            return "failed"
        value = self.figures.value(case, engine)
        return number(value, "{:.1f}" if form == "{:,.0f}" and value and value < 100 else form)

    def speed_up(self, case: Case) -> float | None:
        ours, peer = self.figures.value(case), self.figures.value(case, PEER)
        return quotient(peer, ours) if case.metric in ("start", "cold") else quotient(ours, peer)

    def share_of_limit(self, case: Case) -> float | None:
        limit_gb_s = self.figures.detail(case, "read_limit_gb_s")
        step_gb = self.figures.detail(case, "file_step_gb")
        return quotient(self.figures.value(case), quotient(limit_gb_s, step_gb))

    def beside_peer(self, form: str = "{:,.0f}") -> Columns:
        return {
            PEER: lambda case: self.cell(case, PEER, form),
            OURS: lambda case: self.cell(case, OURS, form),
            "Speed-up": lambda case: number(self.speed_up(case), "{:.2f}×"),
        }

    def against(
        self,
        targets: dict[Case, float],
        reached: Callable[[Case], float | None],
        form: str = "{:,.0f}",
    ) -> Columns:
        def verdict(case: Case) -> str:
            value, target = reached(case), targets[case]
            if value is None:
                return "–"
            is_limit = case.metric == "start" or case in cases.STEP_COST
            if value <= target if is_limit else value >= target:
                return "yes"
            return f"{max(abs(value / target - 1), 0.001):.1%} {'over' if is_limit else 'short'}"

        return {"Target": lambda case: form.format(targets[case]), "Met": verdict}

    def table(self, title: str, rows: Iterable[Case], columns: Columns) -> str:
        rows = list(rows)
        if not any((row, engine) in self.figures.latest for row in rows for engine in (OURS, PEER)):
            return ""
        lines = [["Model", *columns], ["---", *["---:"] * len(columns)]]
        lines += [[row.model, *(cell(row) for cell in columns.values())] for row in rows]
        return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def detail(self, name: str, form: str = "{:,.0f}") -> Callable[[Case], str]:
        return lambda case: number(self.figures.detail(case, name), form)

    def change(self, case: Case) -> str:
        default = replace(case, flags="")
        ratio = quotient(self.figures.value(case), self.figures.value(default))
        return number(ratio, "{:.0%}")

    def step_cost(self, case: Case) -> float | None:
        return quotient(*(self.figures.detail(each, "step_s") for each in (case, case.plain)))

    def share_of_plain(self, case: Case) -> float | None:
        return quotient(self.figures.value(case), self.figures.value(case.plain))

    def markdown(self) -> str:
        value, speeds = self.figures.value, self.beside_peer()
        prompt: Columns = {"Prompt": lambda case: f"{case.n_prompt:,}"}
        share: Columns = {
            "File GB a step": self.detail("file_step_gb", "{:.2f}"),
            "Of the read limit": lambda case: number(self.share_of_limit(case), "{:.0%}"),
        }
        sweep: Columns = {f"{engine}, ms": self.milliseconds(engine) for engine in (PEER, OURS)} | {
            "Speed-up": speeds["Speed-up"]
        }
        ablation: Columns = {
            "Flags": lambda case: f"`{case.flags}`" if case.flags else "",
            OURS: self.cell,
            "Of the default": self.change,
            "Bytes to the GPU a token": self.detail("bytes_to_device_per_token"),
            "Bytes back": self.detail("bytes_to_host_per_token"),
        }
        seconds = self.beside_peer("{:.2f}")
        tables = [
            self.table(
                "Decode, tokens a second",
                cases.DECODE,
                {"After": prompt["Prompt"]} | speeds | self.against(cases.DECODE, value),
            ),
            self.table(
                "Decode on other shapes, tokens a second",
                cases.UNTUNED,
                speeds | self.against(cases.UNTUNED, self.speed_up, "{:.2f}×") | share,
            ),
            self.table(
                "Decode with every matrix in one type, tokens a second",
                cases.EVERY_TYPE,
                {OURS: speeds[OURS], **share}
                | self.against(cases.EVERY_TYPE, self.share_of_limit, "{:.0%}"),
            ),
            self.table(
                "Prefill, tokens a second",
                cases.PREFILL,
                prompt | speeds | self.against(cases.PREFILL, value),
            ),
            self.table("Time to read a prompt", cases.SWEEP, prompt | sweep),
            self.table(
                "Process start to first token, file in the page cache, seconds",
                cases.START,
                prompt | seconds | self.against(cases.START, value, "{:.1f}"),
            ),
            self.table(
                "Process start to first token, file on disk, seconds", cases.COLD, prompt | seconds
            ),
            self.table(
                "Many sequences, decoded tokens a second in all",
                cases.BATCH,
                {"Sequences": lambda case: str(case.batch)}
                | speeds
                | self.against(cases.BATCH, value),
            ),
            self.table(
                "A step with guesses, in plain steps",
                cases.STEP_COST,
                {
                    "After": prompt["Prompt"],
                    "Guesses": lambda case: f"{case.guesses} by {case.draft or 'lookup'}",
                    "Cost": lambda case: number(self.step_cost(case), "{:.2f}"),
                }
                | self.against(cases.STEP_COST, self.step_cost, "{:.2f}"),
            ),
            self.table(
                "Lookup on random text, against no speculation",
                cases.FUTILE,
                {
                    "After": prompt["Prompt"],
                    "Tokens a step": self.detail("tokens_per_step", "{:.2f}"),
                    "Speed": lambda case: number(self.share_of_plain(case), "{:.1%}"),
                }
                | self.against(cases.FUTILE, self.share_of_plain, "{:.0%}"),
            ),
            self.table(
                "Decode with `--weights bf16`, tokens a second",
                cases.CONVERTED,
                {OURS: speeds[OURS]} | self.against(cases.CONVERTED, value),
            ),
            self.table("What each technique buys, tokens a second", cases.ABLATION, ablation),
            self.table(
                "The GPU's logits against the CPU's",
                cases.CHECK,
                {"Largest error over largest logit": lambda case: self.cell(case, OURS, "{:.1e}")},
            ),
        ]
        results = self.figures.latest.values()
        failed = "".join(f"- {r.engine}, {r.case}: {r.error}\n" for r in results if r.error)
        parts = [f"Measured on {self.figures.card}.\n", *tables, failed and f"Failed:\n\n{failed}"]
        return "\n".join(part for part in parts if part)

    def milliseconds(self, engine: str) -> Callable[[Case], str]:
        def cell(case: Case) -> str:
            time = quotient(1000 * case.n_prompt, self.figures.value(case, engine))
            return self.cell(case, engine) if time is None else f"{time:,.1f}"

        return cell
