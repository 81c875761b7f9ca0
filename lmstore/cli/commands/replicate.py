"""`lmstore replicate`."""

import signal
import threading
from contextlib import closing, suppress
from dataclasses import asdict

import click

from lmstore.cli import options
from lmstore.cli.output import print_result, progress
from lmstore.engines import open_engine
from lmstore.replication.bucket import Bucket
from lmstore.replication.shipper import Shipper

_LOCK_WAIT_SECONDS = 600
_MAX_DAYS = 100_000
_MICROSECONDS_PER_DAY = 86_400 * 10**6


@options.store_command("replicate")
@click.argument("url")
@click.option("--once", is_flag=True, help="Ship what there is now, and exit.")
@click.option(
    "--keep",
    "days",
    metavar="AGE",
    callback=options.days,
    help="How far back a restore can go: 12h, 30d or 8w. The replica remembers it.  [default: 7d]",
)
def command(location: str, url: str, once: bool, days: float | None, as_json: bool) -> None:
    """Ship every commit to the replica at URL, until stopped by Ctrl-C or SIGTERM.

    URL starts with s3://, gs://, az:// or file://. Credentials are read from the environment.

    \b
    Example:
      lmstore replicate agent.lmstore s3://agents/prod --keep 30d
    """
    bucket = Bucket(url)
    keep = None if days is None else int(min(days, _MAX_DAYS) * _MICROSECONDS_PER_DAY)
    key = options.key_in()
    with closing(
        open_engine(location, create=False, max_size=None, will_write=True, key=key)
    ) as engine:
        shipper = Shipper(engine, bucket, keep)
        if once:
            _ship_backlog(shipper)
            shipper.stop()
        else:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                _ship_backlog(shipper)  # A wrong URL or credential ends the command here.
                shipper.start()
                threading.Event().wait()
            shipper.stop()
            shipper.catch_up(_LOCK_WAIT_SECONDS)
        status = shipper.status()
    assert status
    print_result(asdict(status), [f"Shipped to {status.url}."], as_json)


def _ship_backlog(shipper: Shipper) -> None:
    with progress("Shipping"):
        shipper.catch_up(_LOCK_WAIT_SECONDS, with_upkeep=True)
