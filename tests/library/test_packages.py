"""The examples of docs/library.md, built outside the checkout as a user would build them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
CONTINUATION = ", there was a little girl named Lily. She loved to play outsid"


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(language, holding=""):
    page = (CHECKOUT / "docs/library.md").read_text()
    (block,) = (b for b in re.findall(rf"```{language}\n(.*?)```", page, re.S) if holding in b)
    return block


def build_example(folder, language, getting, *settings, ending=""):
    project = f"project(App {'C' if language == 'c' else 'CXX'})"
    lines = ["cmake_minimum_required(VERSION 3.25)", project, f"add_executable(app app.{language})"]
    lines += ["target_compile_options(app PRIVATE -Wall -Wpedantic -Werror)"]
    (folder / "CMakeLists.txt").write_text("\n".join([*lines, example("cmake", getting), ending]))
    (folder / f"app.{language}").write_text(example(language))
    call("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *settings)
    jobs = os.environ.get("LLAMARADA_JOBS", len(os.sched_getaffinity(0)))
    call("cmake", "--build", folder / "build", "--parallel", jobs)
    return folder / "build/app"


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def assert_command_generates(prefix, model):
    flags = ["-i", "Once upon a time", "-t", 0, "--max-tokens", 20]
    assert call(prefix / "bin/llamarada", model, *flags) == f"Once upon a time{CONTINUATION}\n"


@pytest.fixture(scope="module")
def prefix(build_folder, tmp_path_factory):
    """Moved after it was installed, as a tarball is."""
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", build_folder, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "other place")


def test_the_installed_command_generates_and_knows_its_name(prefix, stories):
    assert_command_generates(prefix, stories)
    assert "  llamarada model.bin" in call(prefix / "bin/llamarada", "--help")


@pytest.mark.parametrize("language", ["cpp", "c"])
def test_a_program_generates_with_the_installed_package(language, prefix, stories, tmp_path):
    app = build_example(tmp_path, language, "find_package", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert call(app, stories) == CONTINUATION
    missing = subprocess.run([app, tmp_path / "none.bin"], capture_output=True, text=True)
    assert missing.returncode != 0 and "none.bin" in missing.stderr


def test_the_headers_include_only_each_other_and_the_standard_library(prefix):
    headers = files_in(prefix / "include")
    assert Path("llamarada/engine.h") in headers
    for header in headers:
        for name in re.findall(r"#include (\S+)", (prefix / "include" / header).read_text()):
            assert Path(name.strip('"')) in headers or re.fullmatch(r"<(\w+|std\w+\.h)>", name)


def test_the_library_keeps_its_dependencies_to_itself(prefix):
    (library,) = prefix.rglob("libllamarada.so")
    symbols = call("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert "llamarada_open" in symbols
    assert [name for name in symbols if "llamarada" not in name] == []
    for binary in (library, prefix / "bin/llamarada"):
        linked = call("readelf", "--dynamic", binary)
        assert not re.search("cudart|pcre2|utf8proc|nettle|fmt", linked)
        for folders in re.findall(r"r(?:un)?path: \[(.*)\]", linked):
            assert all(any(Path(folder).glob("libcublas.so*")) for folder in folders.split(":"))


def test_the_deb_and_the_tarball_hold_the_installation(build_folder, prefix, stories, tmp_path):
    call("cpack", "--config", build_folder / "CPackConfig.cmake", "-B", tmp_path)
    (deb,), (tarball,) = tmp_path.glob("*.deb"), tmp_path.glob("*.tar.gz")
    call("dpkg-deb", "--extract", deb, tmp_path / "deb")
    call("tar", "-xf", tarball, "-C", tmp_path)
    for unpacked in (tmp_path / "deb/usr", tmp_path / tarball.name.removesuffix(".tar.gz")):
        assert files_in(unpacked) == files_in(prefix)
        assert_command_generates(unpacked, stories)
    needed = call("dpkg-deb", "--field", deb, "Depends")
    assert "libgomp1" in needed and "libstdc++6" in needed
    assert ("cublas" in needed) == ("cublas" in call("readelf", "-d", prefix / "bin/llamarada"))


def test_a_program_generates_with_fetchcontent(stories, tmp_path):
    # A commit of the files as they are now, whatever the checkout has committed.
    origin = tmp_path / "origin.git"
    call("git", "init", "--bare", "--initial-branch=main", origin)
    git = ["git", "--git-dir", origin, "--work-tree", CHECKOUT, "-c", "commit.gpgsign=false"]
    call(*git, "add", "--all", cwd=CHECKOUT)
    call(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--message=Test")

    # For speed: no CUDA, a build type with no flags, and the standard library precompiled.
    settings = ["-DLLAMARADA_CUDA=OFF", "-DCMAKE_BUILD_TYPE=None"]
    settings += [f"-DLLAMARADA_URL={origin.as_uri()}"]
    headers = "<algorithm> <chrono> <cmath> <filesystem> <functional> <map> <memory> <span>"
    layers = ["cpu_kernels", "models", "text", "formats", "engine"]
    ending = "".join(
        f"target_precompile_headers(llamarada_{x} PRIVATE {headers})\n" for x in layers
    )
    app = build_example(tmp_path, "cpp", "FetchContent", *settings, ending=ending)
    assert call(app, stories) == CONTINUATION
