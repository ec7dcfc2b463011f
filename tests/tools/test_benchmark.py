"""The benchmark from its command line to its tables. The figures here are made up."""

import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import benchmark
from benchmark_cases import (
    DECODE,
    MEDIUM,
    OURS,
    PEER,
    SECTIONS,
    START,
    SWEEP,
    Case,
    Result,
    append_result,
    read_results,
)
from benchmark_engines import LlamaCpp, Llamarada, draft_beside
from program import PROGRAM

HEADLINE = Case(MEDIUM, "q4_k_m")


def script(path, body):
    path.write_text(f"#!{sys.executable}\nimport os, sys, time\n{body}\n")
    path.chmod(0o755)
    return path


def test_a_failing_engine_is_recorded_and_the_run_goes_on(tmp_path):
    results, peer = tmp_path / "results.jsonl", script(tmp_path / "peer", "sys.exit('broken')")
    flags = ["run", str(results), "--sections", "shapes", "--models", "SmolLM2", "--layers", "1"]
    flags += ["--device", "cpu", "--repeats", "1", "--folder", str(tmp_path)]
    assert benchmark.main([*flags, "--llama-bench", str(peer)]) == 1
    first = read_results(results)
    assert [result.engine for result in first] == [OURS, PEER] * 2
    assert all(result.value > 0 for result in first[::2])
    assert all(result.error == "exit status 1: broken" for result in first[1::2])
    assert sorted(tmp_path.iterdir()) == [peer, results]

    assert benchmark.main([*flags, "--resume"]) == 0
    assert read_results(results) == first


def test_a_hung_engine_is_stopped(tmp_path):
    engine = Llamarada(script(tmp_path / "run", "time.sleep(60)"), "cpu", 1, timeout_s=1)
    (result,) = engine.measure(tmp_path, [HEADLINE])
    assert result.value is None and "--timeout" in result.error


def test_the_peer_gets_its_better_setting(tmp_path):
    row = {"build_commit": "", "gpu_info": "card", "n_prompt": 0, "n_depth": 0, "samples_ts": "@"}
    before, after = json.dumps(row).split('"@"')
    speeds = "[5, 9, 6] if 'GGML_CUDA_GRAPH_OPT' in os.environ else [4]"
    peer = script(tmp_path / "peer", f"print({before!r}, {speeds}, {after!r})")
    (result,) = LlamaCpp(peer, "cuda", 1, 60).measure(tmp_path, [HEADLINE])
    assert result.value == 6 and result.details["tried"] == [4, 6]


def test_a_long_prompt_is_read_for_decode_and_prefill_at_once(tmp_path):
    decodes = [case for case in DECODE if case.file == HEADLINE.file]
    loads = Llamarada(tmp_path, "cpu", 1, 1).loads(decodes + SWEEP)
    assert loads == [decodes + SWEEP[-1:], SWEEP[:-1]]


def test_speculation_takes_one_load_and_another_for_the_draft(tmp_path):
    wanted = [case for case in SECTIONS["speculation"] if case.mix == "bf16"]
    loads = Llamarada(tmp_path, "cpu", 1, 1).loads(wanted)
    assert [[bool(case.draft) for case in load] for load in loads] == [[False] * 8, [True]]


def test_a_step_with_guesses_is_set_against_a_plain_one(tmp_path, stories, capsys):
    plain = Case(MEDIUM, "bf16", n_new=20)
    wanted = [plain, replace(plain, guesses="3"), replace(plain, guesses="4", draft="same")]
    model = tmp_path / "model.bin"
    for path in (model, draft_beside(model, wanted[-1])):
        path.symlink_to(stories)
    measured = list(Llamarada(PROGRAM, "cpu", 1, 60).measure(model, wanted))
    assert [result.details["guesses"] for result in measured] == ["0", "3", "4"]
    assert measured[-1].details["tokens_per_step"] > 4

    results = tmp_path / "results"
    for guesses, speed, step_s in [("0", 200, 1), ("3", 0, 1.1), ("7", 0, 2.6), ("auto", 198, 1)]:
        case = replace(HEADLINE, guesses=guesses)
        append_result(results, Result(case, OURS, speed, details={"step_s": step_s}))
    assert benchmark.main(["report", str(results)]) == 0
    tables = capsys.readouterr().out
    assert "| 0 | 3 by lookup | 1.10 | 1.15 | yes |" in tables
    assert "| 0 | 7 by lookup | 2.60 | 1.30 | 100.0% over |" in tables
    assert "| 99.0% | 98% | yes |" in tables


def test_runs_merge_into_tables_and_a_chart(tmp_path, capsys):
    ours, peer, chart = tmp_path / "ours", tmp_path / "peer", tmp_path / "chart.svg"
    start, q2_k = next(iter(START)), Case(MEDIUM, "q2_k")
    details = {"file_step_gb": 2.5, "read_limit_gb_s": 3000}
    for result in [
        Result(HEADLINE, OURS, 1, card="A"),
        Result(HEADLINE, OURS, 428, card="A"),
        Result(start, OURS, 0.5, card="A"),
        Result(q2_k, OURS, 900, details=details, card="A"),
    ]:
        append_result(ours, result)
    append_result(peer, Result(HEADLINE, PEER, 214, card="A"))
    append_result(peer, Result(start, PEER, 1.5, card="A"))
    assert benchmark.main(["report", str(ours), str(peer), "--chart", str(chart)]) == 0
    tables = capsys.readouterr().out
    assert "8B Q4_K_M | 0 | 214 | 428 | 2.00× | 535 | 20.0% short |" in tables
    assert "8B Q8_0 | 0 | – | – | – | 340 | – |" in tables
    assert "8B Q4_K_M | 128 | 1.50 | 0.50 | 3.00× | 0.7 | yes |" in tables
    assert "8B Q2_K | 900 | 2.50 | 75% | 60% | yes |" in tables
    assert ElementTree.parse(chart).getroot().tag.endswith("svg")

    append_result(peer, Result(HEADLINE, PEER, 300, card="B"))
    assert benchmark.main(["report", str(ours), str(peer)]) == 1
    assert "--card" in capsys.readouterr().err
