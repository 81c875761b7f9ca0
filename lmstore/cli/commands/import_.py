"""`lmstore import`."""

import click

from lmstore.cli import merging, options
from lmstore.engines import is_url
from lmstore.transfer.detection import open_source
from lmstore.transfer.source import FORMATS, ImportOptions


@options.store_command("import")
@click.argument("source", type=options.path)
@click.option(
    "--session",
    metavar="ID",
    help="The id for one conversation or state. Default: the file's name.",
)
@click.option("--format", type=click.Choice(FORMATS), help="What SOURCE holds. Default: detected.")
@merging.overwrite_option
@merging.keep_option
@click.option("--no-redact", is_flag=True, help="Leave the secrets in bundles' files as they are.")
@click.option(
    "--skip-invalid",
    is_flag=True,
    help="Leave out the lines, rows and files that cannot be read, and name each.",
)
def command(
    location: str,
    source: str,
    session: str | None,
    format: str | None,
    no_redact: bool,
    skip_invalid: bool,
    as_json: bool,
    **on_conflict: bool,
) -> None:
    """Bring in an export, conversations, datasets, states, a framework's database or bundles.

    SOURCE is a file, a folder, standard input (-) or the URL of a PostgresSaver's database, and is
    never changed. All of it is checked before anything is written. STORE is made if need be.
    Running an import again adds only what is missing.

    \b
    Example:
      lmstore import agent.lmstore checkpoints.sqlite
      lmstore import agent.lmstore postgresql://localhost/langgraph
      lmstore import agent.lmstore chat.jsonl --session run-7
    """
    policy = merging.policy_of(**on_conflict)
    if not is_url(source):  # One database can hold a framework's tables and a store.
        merging.check_different(source, location)
    with open_source(source, ImportOptions(format, session, redact=not no_redact)) as opened:
        merging.merge(opened, location, policy, as_json, skip_invalid)
