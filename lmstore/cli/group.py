"""The table of commands. Each is the `command` of a module that is imported only when it is run."""

from importlib import import_module
from keyword import iskeyword

import click

SECTIONS = {
    "Look": {
        "ls": "List sessions, entries or bundles",
        "log": "List a session's checkpoints",
        "show": "Print a conversation, a state, an entry or a bundle",
        "grep": "Find the messages, states and entries that hold a text",
        "diff": "Compare two checkpoints",
        "tail": "Print the newest messages or entries, and follow them",
        "ui": "Open a read-only viewer in the browser",
        "stats": "Count what a store holds",
    },
    "Maintain": {
        "verify": "Check every record",
        "salvage": "Copy what is readable out of a damaged store",
        "backup": "Copy a store while it is in use",
        "replicate": "Ship every commit to a bucket",
        "restore": "Make a store from its replica, as of any time",
        "compact": "Give free space back to the disk",
        "upgrade": "Take a store to the newest format",
        "rekey": "Change an encrypted store's key",
        "prune": "Delete old checkpoints, states or entries",
        "rm": "Delete by id or by prefix",
    },
    "Move": {
        "export": "Write a store as JSON Lines",
        "import": "Read an export, transcripts or a framework's database",
        "copy": "Copy a store to another location or engine",
    },
    "Measure": {
        "bench": "Time lmstore beside SQLite on your own disk",
    },
}
NAMES = [name for section in SECTIONS.values() for name in section]


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in NAMES:
            from difflib import get_close_matches

            close = get_close_matches(cmd_name, NAMES, 1)
            advice = f"Did you mean {close[0]!r}?" if close else "The command comes first."
            ctx.fail(f"No such command {cmd_name!r}. {advice}")
        module = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = import_module(f"lmstore.cli.commands.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, NAMES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), job) for name, job in section.items()])


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    subcommand_metavar="COMMAND STORE [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="lmstore", message="%(prog)s %(version)s")
@click.pass_context
def group(context: click.Context) -> None:
    """Look inside a store, maintain it, and move data in and out, while agents are writing.

    STORE is a directory or a postgresql:// URL. An encrypted store's key is read from
    LMSTORE_KEY. Each command has its own --help.

    \b
    Example:
      lmstore ls agent.lmstore
      lmstore show agent.lmstore run-7
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
