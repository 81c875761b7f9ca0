"""The backend that is another lmstore location."""

from __future__ import annotations

from lmstore.backend import Backend
from lmstore.bundles.changes import capture, redacted
from lmstore.bundles.protocol import BundleBackend
from lmstore.bundles.requests import WriteRequest
from lmstore.bundles.rows import CODEC
from lmstore.bundles.rules import BundleRules
from lmstore.engines import open_engine
from lmstore.faces import Face, calls, writes


class StoreBackend(Face[BundleRules], BundleBackend):
    def __init__(self, location: str) -> None:
        engine = open_engine(location, create=True, max_size=None)
        try:
            backend = Backend(engine, CODEC, is_buffered=False, is_readonly=False)
        except BaseException:
            engine.close()
            raise
        super().__init__(BundleRules(backend))

    def write(self, request: WriteRequest) -> None:
        self._backend.write(self._rules.change(redacted(capture(request), request)))

    def close(self) -> None:
        self._backend.close()

    save = writes(BundleRules.save)
    delete = writes(BundleRules.delete)
    load = calls(BundleRules.load)
    read = calls(BundleRules.read)
    read_session_metadata = calls(BundleRules.read_session_metadata)
    read_session_prompts = calls(BundleRules.read_session_prompts)
    read_session_content = calls(BundleRules.read_session_content)
    read_session_metadata_and_prompts = calls(BundleRules.read_session_metadata_and_prompts)
    ids = calls(BundleRules.ids)
    list = calls(BundleRules.list)
