"""`lmstore prune`."""

import click

from lmstore.cli import options, selection
from lmstore.cli.deletion import Deletion, run_deletions
from lmstore.cli.output import progress
from lmstore.extension.checkpoint_view import CheckpointView
from lmstore.extension.view import View

_KINDS = tuple(name for name in selection.ALL if name != "bundles")


@options.store_command("prune")
@click.argument("ids", metavar="[SESSION]...", nargs=-1)
@click.option(
    "--keep-last",
    type=options.count,
    metavar="N",
    help="Keep each session's N newest.  [default: 1]",
)
@click.option(
    "--older-than",
    "days",
    metavar="AGE",
    callback=options.days,
    help="Delete only what is older than this: 90s, 12h, 30d or 8w.",
)
@options.prefix("Only the ids that start with this.")
@selection.kind_option(_KINDS, "In place of sessions and threads, one of")
@options.dry_run
@options.yes
def command(
    location: str,
    ids: tuple[str, ...],
    keep_last: int | None,
    days: float | None,
    prefix: str,
    kind: str | None,
    **how: bool,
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
    if kind not in (None, *selection.WITH_HISTORY):
        if days is None or keep_last is not None or ids:
            raise click.UsageError(
                f"--kind {kind} needs --older-than, and takes no --keep-last or SESSION"
            )
    elif keep_last is None and days is None:
        raise click.UsageError("give --keep-last, --older-than or both")
    if ids and prefix:
        raise click.UsageError("give either sessions or --prefix")

    def count(view: View) -> Deletion:
        def prune(is_dry_run: bool = False) -> int:
            if not isinstance(view, CheckpointView):
                assert days is not None
                return view.cleanup_old(days, prefix, is_dry_run)
            named = [id for id in dict.fromkeys(ids) if view.holds(id)]
            chosen = named if ids else view.ids(prefix)
            return view.prune(chosen, 1 if keep_last is None else keep_last, days, is_dry_run)

        noun = view.checkpoint_noun if isinstance(view, CheckpointView) else view.noun
        return Deletion(view.kind, noun, prune(is_dry_run=True), prune)

    with options.open_store(location, write=not how["dry_run"]) as store:
        sought = selection.views_of(store, kind, selection.WITH_HISTORY)
        for id in ids:
            selection.holding(store, id, sought)
        with progress("Counting"):
            plan = [count(view) for view in sought]
        run_deletions(plan, **how)
