"""`run -m template` against Jinja2, as transformers sets it up."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).parent
VARIABLES = json.loads((HERE / "variables.json").read_text())
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'The "sky" in <a> café',
            "parameters": {
                "type": "object",
                "properties": {"days": {"type": "array", "items": {"type": "number"}}},
                "required": ["days"],
            },
        },
    }
]
CALL = {"name": "weather", "arguments": {"days": [1, 2.5], "city": "Zürich"}}
TURNS = [
    {"role": "system", "content": " Be brief. /no_think"},
    {"role": "user", "content": "Rain?\r\n"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "a23456789", "function": CALL}]},
    {"role": "tool", "content": '{"mm": 3}', "tool_call_id": "a23456789"},
    {"role": "assistant", "content": "<think>\nSome.\n</think>\n\nYes 🌧"},
    {"role": "user", "content": [{"type": "text", "text": " Sure? "}]},
]


def lines_of(name):
    return [line for line in (HERE / name).read_text().splitlines() if line and line[0] != "#"]


@pytest.fixture
def render(tmp_path):
    """Gives the text, or None for an error."""

    def render(source, variables):
        path = tmp_path / "template.jinja"
        path.write_bytes(source.encode())
        command = [HERE.parents[1] / "run", "unused", "-m", "template", "--chat-template", path]
        result = subprocess.run([*command, "-i", json.dumps(variables)], capture_output=True)
        if result.returncode == 0:
            return result.stdout.decode()
        assert result.returncode > 0
        assert result.stderr.count(b"\n") == 1 and b"template.jinja, line " in result.stderr
        return None

    return render


def reference(source, variables):
    try:
        return _compile_jinja_template(source).render(**variables)
    except Exception:
        return None


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
@pytest.mark.parametrize("source", lines_of("valid.txt"))
def test_valid_template_renders_alike(render, source):
    assert render(source, VARIABLES) == _compile_jinja_template(source).render(**VARIABLES)


@pytest.mark.parametrize("source", lines_of("invalid.txt"))
def test_invalid_template_fails_alike(render, source):
    assert reference(source, VARIABLES) is None
    assert render(source, VARIABLES) is None


def test_white_space_control_is_alike(render):
    rng = random.Random(1)

    def gap():
        return "".join(
            rng.choices([" ", "\t", "\n", "\r\n", "\r", "\xa0", "x"], k=rng.randrange(4))
        )

    def tag(opening, body, closing, last_signs=("", "-", "+")):
        return (
            f"{gap()}{opening}{rng.choice(['', '-', '+'])} {body} {rng.choice(last_signs)}{closing}"
        )

    pieces = [
        lambda: tag("{{", "1", "}}", ("", "-")),
        lambda: tag("{#", "note", "#}"),
        lambda: tag("{%", "if true", "%}") + tag("{%", "endif", "%}"),
        lambda: tag("{%", "raw", "%}", ("", "-")) + gap() + "{{" + tag("{%", "endraw", "%}"),
    ]
    for _ in range(60):
        source = "".join(rng.choice(pieces)() for _ in range(12)) + gap()
        assert render(source, {}) == _compile_jinja_template(source).render(), repr(source)


def test_models_templates_with_tools_render_alike(render, data_folder):
    rendered = 0
    for path in sorted((data_folder / "chat-templates").glob("*.jinja")):
        for first, last, tools in [(0, 2, TOOLS), (0, 4, TOOLS), (1, 5, None), (0, 6, None)]:
            variables = {"messages": TURNS[first:last], "tools": tools, "date_string": "today"}
            variables |= {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
            expected = reference(path.read_text(), variables)
            assert render(path.read_text(), variables) == expected, (path.name, first, last)
            rendered += expected is not None
    assert rendered >= 25
