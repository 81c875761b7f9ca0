"""`lmstore prune`."""

from __future__ import annotations

import re
from functools import partial

import click

from lmstore.cli import kinds
from lmstore.cli.deletion import Deletion, carry_out
from lmstore.cli.kinds.base import Kind
from lmstore.cli.kinds.checkpoints import Checkpoints
from lmstore.cli.options import (
    COUNT,
    dry_run_option,
    json_option,
    open_store,
    prefix_option,
    store_argument,
    yes_option,
)
from lmstore.cli.output import progress

_KINDS = tuple(name for name in kinds.ALL if name != "bundles")
_DAYS_IN = {"s": 1 / 86_400, "h": 1 / 24, "d": 1, "w": 7}


def _days(_context: click.Context, _option: click.Parameter, age: str | None) -> float | None:
    if age is None:
        return None
    # No "m": a user who meant months would lose all but the last minutes.
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([shdw])", age)):
        raise click.BadParameter(f"expected a number and s, h, d or w, such as 30d, not {age!r}")
    return float(match[1]) * _DAYS_IN[match[2]]


@click.command("prune")
@store_argument
@click.argument("ids", metavar="[SESSION]...", nargs=-1)
@click.option(
    "--keep-last", type=COUNT, metavar="N", help="Keep each session's N newest.  [default: 1]"
)
@click.option(
    "--older-than",
    "days",
    metavar="AGE",
    callback=_days,
    help="Delete only what is older than this: 90s, 12h, 30d or 8w.",
)
@prefix_option("Only the ids that start with this.")
@kinds.kind_option(_KINDS, "In place of sessions and threads, one of")
@dry_run_option
@yes_option
@json_option
def command(
    location: str,
    ids: tuple[str, ...],
    keep_last: int | None,
    days: float | None,
    prefix: str,
    kind_name: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Delete old checkpoints, of every session and LangGraph thread or of those named.

    Give --keep-last, --older-than or both. A session keeps its newest checkpoint, unless
    --keep-last is 0. Kinds that have no history are pruned only if --kind names them, and by
    --older-than alone.

    \b
    Example:
      lmstore prune agent.lmstore --keep-last 100 --dry-run
      lmstore prune agent.lmstore --kind entries --prefix audit: --older-than 30d
    """
    if kind_name not in (None, *kinds.WITH_HISTORY):
        if days is None or keep_last is not None or ids:
            raise click.UsageError(
                f"--kind {kind_name} needs --older-than, and takes no --keep-last or SESSION"
            )
    elif keep_last is None and days is None:
        raise click.UsageError("give --keep-last, --older-than or both")
    if ids and prefix:
        raise click.UsageError("give either sessions or --prefix")

    def prune(kind: Kind, is_trial: bool) -> int:
        if not isinstance(kind, Checkpoints):
            assert days is not None
            return kind.cleanup_old(days, prefix, is_trial)
        named = [id for id in dict.fromkeys(ids) if kinds.holding([kind], id)]
        chosen = named if ids else kind.ids(prefix)
        return kind.prune(chosen, 1 if keep_last is None else keep_last, days, is_trial)

    with open_store(location, write=not dry_run) as store:
        sought = kinds.load(store, kind_name, kinds.WITH_HISTORY)
        for id in ids:
            if not kinds.holding(sought, id):
                raise kinds.not_found(store, id, sought)
        with progress("Counting"):
            plan = [
                Deletion(kind.name, _noun(kind), prune(kind, True), partial(prune, kind, False))
                for kind in sought
            ]
        carry_out(plan, dry_run=dry_run, yes=yes, as_json=as_json)


def _noun(kind: Kind) -> str:
    return kind.checkpoint_noun if isinstance(kind, Checkpoints) else kind.noun
