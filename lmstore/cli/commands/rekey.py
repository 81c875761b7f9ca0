"""`lmstore rekey`."""

from contextlib import closing

import click

from lmstore.cli import options
from lmstore.cli.output import print_result
from lmstore.engines import open_engine
from lmstore.errors import WrongKeyError


@options.store_command("rekey")
def command(location: str, as_json: bool) -> None:
    """Change an encrypted store's key from LMSTORE_KEY to LMSTORE_NEW_KEY.

    No data is rewritten, and the store may be in use. Earlier backups keep the old key.

    \b
    Example:
      lmstore rekey agent.lmstore
    """
    if (new_key := options.key_in(options.NEW_KEY)) is None:
        raise click.UsageError(f"set {options.NEW_KEY} to the new key")
    with closing(
        open_engine(location, create=False, max_size=None, key=options.key_in())
    ) as engine:
        if engine.cipher is None:
            raise WrongKeyError("the store is not encrypted: `lmstore copy` it to encrypt it")
        engine.replace_wrapped_key(engine.cipher.wrap(), engine.cipher.wrap(new_key))
    print_result({"ok": True}, [f"The store's key is now the one in {options.NEW_KEY}."], as_json)
