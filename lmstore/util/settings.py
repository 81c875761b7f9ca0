"""The timings, in seconds, and the sizes that tests change. They are private."""

from __future__ import annotations


class Settings:
    # The bytes in a new journal. A larger one is applied less often, but takes longer to make,
    # to apply, and for each new process to read.
    journal_size = 2**21
    # How many commits a process makes before it gives a store a journal.
    commits_before_journal = 4
    # How long buffered writes gather. With the GIL's 5 ms switch interval, a flush starts
    # within the 10 ms that `Durability.BUFFERED` documents.
    commit_delay = 0.004
    # How long after a write its follow-up, such as sealing, starts. An agent's writes come in
    # bursts, with a call to a model between them.
    follow_up_delay = 0.01
    # How long after its last write a session counts as quiet, and is sealed however short it is.
    quiet_time = 1.0
    # How often a thread that waits for a commit checks whether it is blocking that commit itself.
    deadlock_check_interval = 1.0
    # The least that `open` waits under `lock_timeout`, since its own work counts as waiting.
    min_opening_timeout = 1.0
    # How long a background job keeps its thread when it has nothing to do.
    idle_thread_life = 0.05
    # How long one step of a long removal may keep other writers waiting.
    removal_step = 0.006
    # How long the change notice keeps its feed for a reader that is busy between two waits.
    notice_linger = 2.0
    # How often a feed asks for commits where nothing announces them.
    directory_poll_interval = 0.005
    server_poll_interval = 0.05
    # How often it asks all the same where they are announced.
    missed_commit_interval = 1.0
    # The least time between two of retention's looks at the sessions that were written to.
    retention_interval = 0.25
    # The least time between two of a mirror's looks at what other processes have changed.
    mirror_interval = 1.0
    # How long a mirror's worker waits after a change, so that a burst shares one attempt.
    mirror_batch_delay = 0.02
    # The delay before a failed delivery is first retried. It doubles with each failure.
    mirror_first_backoff = 0.25
    # A call to a mirror that takes longer than this counts as hung.
    mirror_call_timeout = 30.0
    # How long closing waits for a last attempt at each mirror, and then for the threads to end.
    mirror_close_timeout = 5.0
    mirror_stop_timeout = 0.5
    # A mirror's lease. It is renewed after a third of this time, and relied on for two thirds.
    mirror_lease = 15.0
    # How often commits are shipped to a replica, and how long closing waits for its turn to ship.
    replica_interval = 1.0
    replica_close_timeout = 30.0
    # The most bytes of commits that a store keeps for its replica. Past that, a snapshot follows.
    backlog_size = 2**27
    # About how many bytes of commits, and of a snapshot's rows, one segment of a replica holds.
    segment_size = 2**22
    # How long a store that adapters share stays open after the last of them is dropped.
    shared_store_close_delay = 1.0
    # How often expired entries are swept, while any entry has an expiry time.
    expiry_sweep_interval = 1.0


settings = Settings()
