"""The warning for a store on a network filesystem. Only Linux's are detected."""

from __future__ import annotations

import os
from functools import lru_cache

from lmstore.util.log import logger
from lmstore.util.platform import IS_LINUX

MOUNT_TABLE = "/proc/self/mountinfo"

_NETWORK_FILESYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "9p", "afs", "sshfs", "davfs", "curlftpfs"),
    *("ceph", "ceph-fuse", "glusterfs", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2", "juicefs"),
    *("rclone", "s3fs", "mountpoint-s3", "goofys", "gcsfuse", "blobfuse", "blobfuse2"),
}


def filesystem_of(path: str) -> str | None:
    """Match by device number, which holds through links, bind mounts and stacked mounts."""
    try:
        with open(MOUNT_TABLE, "rb", buffering=0) as file:
            table = file.read()
        device = os.stat(path).st_dev
    except OSError:
        return None
    # A line is "id parent major:minor ... - type source options". Spaces in a field are escaped.
    _, _, rest = table.partition(b" %d:%d " % (os.major(device), os.minor(device)))
    match os.fsdecode(rest.partition(b" - ")[2].partition(b"\n")[0]).split(" "):
        case ["fuse", source, *_]:
            return source.partition("#")[0]  # A driver with no subtype names itself here.
        case [kind, _, *_]:
            return kind.removeprefix("fuse.")
    return None


@lru_cache(1024)
def warn_if_on_network(path: str) -> None:
    """The cache makes a process look, and warn, only once for each directory."""
    if IS_LINUX and (filesystem := filesystem_of(path)) in _NETWORK_FILESYSTEMS:
        logger().warning(
            "%r is on a network filesystem (%s), where LMDB's locks and memory map are unreliable "
            "and the store can be damaged: use a local disk or a postgresql:// location",
            path,
            filesystem,
        )
