"""What holds for every command."""

import os
import re
import signal

import pytest

import lmstore
from lmstore.cli.exits import Exit
from lmstore.cli.group import NAMES, group
from tests.support.command import run_command, run_in_terminal, start_command
from tests.support.processes import PATIENCE_SECONDS, PROJECT_ROOT, run_python

NEEDING_A_STORE = {
    "ls": [],
    "log": ["run-7"],
    "show": ["run-7"],
    "diff": ["run-7"],
    "tail": ["run-7", "-f"],
    "stats": [],
    "verify": [],
    "salvage": ["new"],
    "backup": ["new"],
    "compact": [],
    "prune": ["--keep-last", "1", "--yes"],
    "rm": ["run-7", "--yes"],
}
HOSTILE = "\x1b[2J\x1b]0;title\x07[bold red]x[/] :smile: \u202e\x9b\r"
HOSTILE_SHOWN = r"\x1b[2J\x1b]0;title\x07[bold red]x[/] :smile: \u202e\x9b\r"


def test_the_library_imports_neither_click_nor_rich():
    program = "import sys, lmstore; print({'click', 'rich'} & sys.modules.keys())"
    assert run_python(program) == "set()"


def test_help_lists_every_command():
    assert re.findall(r"^  ([a-z]+)  +[A-Z]", run_command("--help").stdout, re.M) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_in_a_commands_help_are_valid(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = group.get_command(None, name)
    examples = re.findall(rf"^ +lmstore {name} ([^|<>\n]*)", command.help, re.M)
    assert examples
    for example in examples:
        command.make_parser(command.context_class(command)).parse_args(example.split())


def test_a_commands_help_has_its_example():
    assert "Example:\n    lmstore log agent.lmstore" in run_command("log", "-h").stdout


def test_the_reference_names_every_flag_and_exit_code():
    reference = (PROJECT_ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    for name in [*NEEDING_A_STORE, "bench"]:
        usage = re.search(rf"^lmstore {name} .*(\n {{8}}.*)*", reference, re.M)[0]
        flags = {flag for it in group.get_command(None, name).params for flag in it.opts}
        assert set(re.findall(r"--[a-z-]+", usage)) == {f for f in flags if f.startswith("--")}
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", reference, re.M)] == list(Exit)


@pytest.mark.parametrize("name", NEEDING_A_STORE)
def test_a_mistyped_path_is_an_error_and_makes_nothing(name, tmp_path):
    outcome = run_command(name, "agnet.lmstore", *NEEDING_A_STORE[name], code=3, cwd=tmp_path)
    assert outcome.stdout == ""
    assert re.fullmatch(r"Error: there is no store at '.*agnet.lmstore'\n", outcome.stderr)
    assert list(tmp_path.iterdir()) == []


def test_a_file_is_no_store(tmp_path):
    (tmp_path / "chat.sqlite").write_text("x")
    assert "a store is a directory" in run_command("ls", tmp_path / "chat.sqlite", code=2).stderr


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'show'?" in run_command("shwo", "store", code=2).stderr


def test_an_id_that_is_not_text_is_a_mistake_like_any_other(filled):
    assert "surrogate" in run_command("ls", filled, "\udcff", code=2).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["postgresql://app:hunter2@db.invalid/x", "ls"],
        ["ls", "store", "prefix", "postgresql://db.invalid/x?password=hunter2"],
        ["bench", "postgresql://app:hunter2@db.invalid/x"],
    ],
    ids=["as the command", "as an extra argument", "as a directory"],
)
def test_a_misplaced_url_is_quoted_without_its_password(arguments, tmp_path):
    with start_command(*arguments, cwd=tmp_path) as process:
        message = process.communicate(timeout=PATIENCE_SECONDS)[1].decode()
    assert "db.invalid" in message and "hunter2" not in message


@pytest.fixture
def hostile(directory):
    with lmstore.open(directory) as store:
        call = {"id": "1", "function": {"name": HOSTILE, "arguments": {HOSTILE: HOSTILE}}}
        message = {"role": HOSTILE, "content": f"{HOSTILE}.\n[2] user", "tool_calls": [call]}
        store.checkpoints.put(HOSTILE, [message], summary=HOSTILE, metadata={HOSTILE: "\ud800"})
    return directory


@pytest.mark.parametrize("name", ["ls", "log", "show", "diff", "tail"])
def test_stored_text_is_shown_and_never_interpreted(name, hostile):
    screen = run_in_terminal(name, hostile, HOSTILE, env={"NO_COLOR": "1"}, columns=300)
    assert HOSTILE_SHOWN in screen
    assert not re.search("[\x00-\x09\x0b-\x1f\x9b\u202e]", screen)
    assert "\n[2] user" not in screen


def test_a_terminal_gets_colour(filled):
    assert "\x1b[1;32m[2] user\x1b[0m" in run_in_terminal("show", filled, "run-7")


def test_text_that_the_terminal_cannot_encode_is_escaped(directory):
    with lmstore.open(directory) as store:
        store.entries.put("e", "café")
    outcome = run_command("show", directory, "e", env={"PYTHONIOENCODING": "ascii"})
    assert outcome.lines[1] == r"    caf\xe9"


@pytest.mark.parametrize("env", [{}, {"FORCE_COLOR": "1"}], ids=["plain", "styled"])
def test_a_closed_pipe_ends_it_quietly(filled, env):
    reader, writer = os.pipe()
    os.close(reader)
    assert run_command("show", filled, "run-7", stdout=writer, env=env, code=141).stderr == ""
    os.close(writer)


def test_closed_standard_streams_are_taken_as_empty(filled):
    run_command("ls", filled, preexec_fn=lambda: os.close(1))
    outcome = run_command("rm", filled, "run-7", preexec_fn=lambda: os.close(0), code=6)
    assert "there was no answer" in outcome.stderr


def test_a_full_disk_under_the_output_is_reported(filled):
    with open("/dev/full", "wb") as full:
        outcome = run_command("ls", filled, stdout=full, code=1)
    assert outcome.stderr == "Error: No space left on device\n"


def test_an_interrupt_ends_it_quietly(filled):
    def allow_interrupts():  # A job in the background inherits their being ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start_command("tail", filled, "run-7", "-f", preexec_fn=allow_interrupts) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_SECONDS)[1] == b""
    assert process.returncode == 130


@pytest.mark.parametrize("command", ["show", "diff", "tail", "log"])
def test_an_int_with_too_many_digits_for_python_is_printed_in_hex(directory, command):
    huge = 16**5000
    values = [huge, (huge,), {huge}, {huge: -huge}]
    with lmstore.open(directory) as store:
        messages = [{"role": "user", "content": huge, "name": huge}, *values]
        store.checkpoints.put("run", messages, data=values, summary=values, metadata={"n": huge})
    printed = run_command(command, directory, "run").stdout
    assert "0x1000" in printed and "repr-error" not in printed
