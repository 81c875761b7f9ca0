"""`lmstore grep`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict

import click
from rich.text import Text

from lmstore.cli import options, selection
from lmstore.cli.output import note, print_json, safe
from lmstore.cli.screen import get_console
from lmstore.codec.phrase import Phrase
from lmstore.errors import CorruptError
from lmstore.store.search import Match, Searched, match_pages, search_steps
from lmstore.util.wording import counted


@options.store_command("grep")
@click.argument("text")
@selection.kind_option(selection.ALL)
@options.prefix("Only the ids that start with this.")
@click.option("-i", "--ignore-case", is_flag=True, help="Take upper and lower case for the same.")
@options.limit("matches", default=0)
def command(
    location: str,
    text: str,
    kind: str | None,
    prefix: str,
    ignore_case: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """Print each message, state or entry that holds TEXT, which is literal and no pattern.

    A session is searched as of its newest checkpoint.

    \b
    Example:
      lmstore grep agent.lmstore "order 17"
      lmstore grep agent.lmstore timeout -i --kind langgraph --prefix ada/
    """
    phrase, damaged = Phrase(text, ignore_case), []

    def noting_damage(steps: Iterator[Searched]) -> Iterator[Searched]:
        for step in steps:
            if step.damage:
                damaged.append(step.damage)
                note(f"{step.kind}: {step.damage}")
            yield step._replace(damage=None)

    found = 0
    with options.open_store(location) as store:
        steps = noting_damage(search_steps(store, phrase, kind, prefix))
        for page in filter(None, match_pages(steps, limit)):
            for match in page:
                if as_json:
                    print_json(asdict(match))
                else:
                    _print(match, phrase)
            found += len(page)
            sys.stdout.flush()
    if damaged:
        raise CorruptError(
            f"{counted(len(damaged), 'id')} could not be searched: run `lmstore verify`"
        )
    if not (found or as_json):
        note("No match.")


def _print(match: Match, phrase: Phrase) -> None:
    number = "" if match.index is None else str(match.index + 1)  # As `show` numbers messages.
    console, excerpt = get_console(), match.excerpt
    if not console.is_terminal:
        print(safe(match.id), match.kind, number, safe(excerpt), sep="\t")
        return
    place = f" ({match.kind}){number and f' [{number}]'}  "
    line, end = Text.assemble((safe(match.id), "bold"), (place, "dim")), 0
    for start, stop in phrase.spans(excerpt):
        line.append(safe(excerpt[end:start])).append(safe(excerpt[start:stop]), "bold red")
        end = stop
    console.print(line.append(safe(excerpt[end:])), soft_wrap=True)
