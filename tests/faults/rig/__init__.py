"""What the fault tests are built from. With LMSTORE_TORTURE=1 they run at full size."""

import os

IS_TORTURE = os.environ.get("LMSTORE_TORTURE") == "1"


def sized(small, full):
    return full if IS_TORTURE else small
