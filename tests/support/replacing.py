"""What `lmstore export`, an editor and `lmstore import` do, on an open store."""

import io
import tempfile
from pathlib import Path

from lmstore.extension.import_run import ImportRun, Policy
from lmstore.transfer.detection import open_source
from lmstore.transfer.export import export
from lmstore.transfer.source import ImportOptions


def export_of(store):
    export(store, exported := io.BytesIO(), "", lambda size: None)
    return exported.getvalue()


def import_into(store, exported, policy=Policy.STOP):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "export.jsonl")).write_bytes(exported)
        with open_source(str(path), ImportOptions(None, None, redact=True)) as source:
            dry_run = source.run(ImportRun(store, policy, lambda size: None))
            source.run(ImportRun(store, policy, lambda size: None, dry_run=dry_run))


def import_edited(store, old, new):
    import_into(store, export_of(store).replace(old.encode(), new.encode()), Policy.OVERWRITE)
