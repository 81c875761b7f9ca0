"""What `import` and `copy` share: their options, their two passes and their report."""

import os

import click

import lmstore
from lmstore.cli.options import KEY, open_store
from lmstore.cli.output import note, print_result, progress
from lmstore.extension.import_run import ImportRun, Policy
from lmstore.transfer.source import ImportSource
from lmstore.util.wording import counted

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace what the store has under the same id, if it differs."
)
keep_option = click.option(
    "--keep-existing", is_flag=True, help="Keep what the store has under the same id, and go on."
)
_OUTCOMES = {"written": "written", "unchanged": "already there", "kept": "passed over as different"}


def policy_of(overwrite: bool, keep_existing: bool) -> Policy:
    if overwrite and keep_existing:
        raise click.UsageError("give --overwrite or --keep-existing, not both")
    return Policy.OVERWRITE if overwrite else Policy.KEEP if keep_existing else Policy.STOP


def check_different(source: str, location: str) -> None:
    if os.path.realpath(source) == os.path.realpath(location):
        raise click.UsageError("the source and the store to write to are the same")


def _open_for_dry_run(location: str, key_variable: str) -> lmstore.Store:
    """Create no store yet, so that a broken source leaves no empty one behind."""
    try:
        return open_store(location, key_variable=key_variable)
    except lmstore.NotFoundError:
        return lmstore.open(":memory:")


def merge(
    source: ImportSource,
    location: str,
    policy: Policy,
    as_json: bool,
    skip_invalid: bool = False,
    key_variable: str = KEY,
) -> None:
    words_of = _OUTCOMES | ({"skipped": "skipped"} if skip_invalid else {})
    with (
        _open_for_dry_run(location, key_variable) as store,
        progress("Checking", source.unit, source.total) as advance,
    ):
        dry_run = source.run(ImportRun(store, policy, advance, skip_invalid))
    with (
        open_store(location, create=True, key_variable=key_variable) as store,
        progress("Writing", source.unit, source.total) as advance,
    ):
        totals = source.run(ImportRun(store, policy, advance, skip_invalid, dry_run, note)).totals
    lines = []
    for noun, counts in sorted(totals.items()):
        outcomes = [f"{counts[name]:,} {words}" for name, words in words_of.items() if counts[name]]
        if counts.total():
            lines.append(f"{counted(counts.total(), noun)}: {', '.join(outcomes)}")
    document = {name: sum(counts[name] for counts in totals.values()) for name in words_of}
    print_result(document, lines or ["The source holds nothing to import."], as_json)
