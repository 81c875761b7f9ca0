"""What `lmstore export`, an editor and `lmstore import --overwrite` do, on an open store."""

import io
import tempfile
from pathlib import Path

from lmstore.extension.import_run import ImportRun, Policy
from lmstore.transfer.detection import open_source
from lmstore.transfer.export import export
from lmstore.transfer.source import ImportOptions


def import_edited(store, old, new):
    exported = io.BytesIO()
    export(store, exported, "", lambda size: None)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edited.jsonl")
        path.write_bytes(exported.getvalue().replace(old.encode(), new.encode()))
        with open_source(str(path), ImportOptions(None, None, redact=True)) as source:
            dry_run = source.run(ImportRun(store, Policy.OVERWRITE, lambda size: None))
            source.run(ImportRun(store, Policy.OVERWRITE, lambda size: None, dry_run=dry_run))
