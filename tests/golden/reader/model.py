"""What a store and its export both come to. Times are microseconds."""

from collections import namedtuple
from dataclasses import dataclass, field

Checkpoint = namedtuple("Checkpoint", "id parent time needs messages data summary metadata")
State = namedtuple("State", "revision time value")
Entry = namedtuple("Entry", "time value expires", defaults=[None])


@dataclass
class Space:
    # By session, least recently written first. A session's checkpoints are in the order of commits.
    checkpoints: dict = field(default_factory=dict)
    # By session, then by checkpoint id and name.
    attachments: dict = field(default_factory=dict)
    states: dict = field(default_factory=dict)
    entries: dict = field(default_factory=dict)
    pins: set = field(default_factory=set)  # The checkpoints' ids.
    indexes: set = field(default_factory=set)  # The metadata keys.
