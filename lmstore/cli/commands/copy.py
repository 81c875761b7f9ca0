"""`lmstore copy`."""

import os

import click

from lmstore.cli import merging, options
from lmstore.engines import is_url
from lmstore.errors import IncompatibleFormatError, NotFoundError
from lmstore.store.store import Store
from lmstore.transfer.store_items import store_source


def _open_source(source: str) -> Store:
    try:
        return options.open_store(source)
    except (NotFoundError, IncompatibleFormatError) as error:
        if is_url(source):
            advice = "For the tables of LangGraph's PostgresSaver, use `lmstore import`"
        elif isinstance(error, NotFoundError) and os.path.exists(source):
            advice = "For any other file or folder, use `lmstore import`"
        else:
            raise
        raise type(error)(f"{error}. `copy` reads only lmstore's own stores. {advice}") from None


@click.command("copy")
@click.argument("source", type=options.location)
@options.destination
@merging.overwrite_option
@merging.keep_option
@options.json
def command(source: str, destination: str, as_json: bool, **on_conflict: bool) -> None:
    """Copy a store into another, with every id and time, between directories and PostgreSQL.

    DESTINATION is made if need be. Running a copy again adds only what is missing. Its key is
    LMSTORE_NEW_KEY if that is set, and otherwise the source's.

    \b
    Example:
      lmstore copy agent.lmstore postgresql://localhost/agents
    """
    policy = merging.policy_of(**on_conflict)
    merging.check_different(source, destination)
    with _open_source(source) as store:
        variable = options.NEW_KEY if options.key_in(options.NEW_KEY) else options.KEY
        merging.merge(store_source(store), destination, policy, as_json, key_variable=variable)
