"""Compares a store with the model. Nothing but retention may change the user that is checked."""

import os
import reprlib
from contextlib import suppress
from pathlib import Path

from lmstore.codec.compression import expand_block
from lmstore.engines.base import Table
from lmstore.integrations.langgraph import LMStoreSaver
from tests.faults.together.script import KEEP_LAST, LABEL, PLANTED, USERS
from tests.support.replicas import rows_of
from tests.support.soundness import verify_here

_TOPICS = 3
_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlist, _SHORT.maxtuple, _SHORT.maxdict, _SHORT.maxset = [60] * 5


def assert_equal(found, expected, what):
    assert found == expected, f"{what}:\n{_SHORT.repr(found)}\nis not\n{_SHORT.repr(expected)}"


def config_of(thread_id, **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def metadata_of(user, number):
    """`topic` may have an index. `subject` has the same value, and never has one."""
    topic = f"{PLANTED} {user} {number % _TOPICS}"
    return {"number": number, "topic": topic, "subject": topic}


def plain(messages):
    return tuple((message.id, message.content) for message in messages)


def read_facts(store, user):
    """Return what `Model.facts` should equal."""
    saver, prefix, facts = LMStoreSaver(store), f"{user}/", {}
    for thread in saver.threads(prefix=prefix):
        if messages := saver.messages(config_of(thread.thread_id)):
            facts["thread", thread.thread_id] = plain(messages)
    for id in store.checkpoints.list_sessions(prefix):
        facts["session", id] = store.checkpoints.get(id).messages
        facts["pins", id] = {
            it.metadata["number"] for it in store.checkpoints.list(id) if it.pinned
        }
    facts |= {("entry", id): value for id, value in store.entries.scan(prefix)}
    posts = [post["number"] for _, post in store.entries.scan("posts/") if post["user"] == user]
    said = [it["number"] for it in store.checkpoints.messages("forum") or [] if it["user"] == user]
    assert_equal(said, posts, "the two halves of the fenced batches")
    others = {
        "state": store.sessions.load(user),
        "votes": store.entries.load("votes", {}).get(user),
        "posts": posts,
    }
    return facts | {(kind, user): value for kind, value in others.items() if value}


def check_user(store, script):
    """Return the count of finished steps, and the facts. The next step may have been begun."""
    count = store.entries.load(f"progress/{script.user}", {"count": 0})["count"]
    step, facts = script[count], read_facts(store, script.user)
    if facts != step.after.facts:
        expected = dict(step.before.facts)
        if step.action == "take_turn":  # A turn is the only step with several commits.
            key = "thread", step.arguments[0]
            partial = [step.after.facts[key][:-missing] for missing in (1, 2, 3)]
            if facts.get(key) in partial:
                expected[key] = facts[key]
        for key in facts.keys() | expected.keys():
            assert_equal(facts.get(key), expected.get(key), f"{key} at {step.action} {count}")
    _check_histories(store, step, facts)
    _check_indexes(store, script.user, metadata_of(script.user, count - 1)["topic"])
    return count, facts


def _check_histories(store, step, facts):
    """Each checkpoint that is left is right, and retention has left the newest."""
    for id in [id for kind, id in facts if kind == "session"]:
        before, after = (model.histories.get(id, {}) for model in (step.before, step.after))
        found = {it.metadata["number"]: it.messages for it in store.checkpoints.history(id)}
        for number, messages in found.items():
            assert_equal(messages, (before | after).get(number), f"checkpoint {number} of {id}")
        required = {*sorted(before)[-KEEP_LAST:]} & {*sorted(after)[-KEEP_LAST:]}
        assert_equal(required - found.keys(), set(), f"checkpoints missing from {id}")


def _check_indexes(store, user, topic):
    for listing in store.checkpoints.recent, LMStoreSaver(store).threads:
        everything = listing(prefix=f"{user}/")
        expected = [each for each in everything if each.metadata["topic"] == topic]
        assert_equal(listing(where={"topic": topic}), expected, "an indexed listing")
        assert_equal(listing(where={"subject": topic}), expected, "a listing with no index")


def check_copy(store, site, earliest, latest):
    """A restore or a backup is the store after one commit, which came between these two times.

    Return each user's count of finished steps.
    """
    assert_equal(verify_here(store).problems, (), "the copy's problems")
    counts = {user: check_user(store, site.scripts[user])[0] for user in USERS}
    least, most = site.acknowledged_at(earliest), site.acknowledged_at(latest)
    for user, count in counts.items():
        # A commit comes just before its acknowledgement, so there may be one step more.
        assert least[user] <= count <= most[user] + 1, f"{counts} is outside {least} to {most}"
        seen = store.entries.load(f"progress/{user}", {"seen": {}})["seen"]
        assert all(counts[other] >= seen[other] for other in seen), f"{counts} is not one moment"
    check_forum(store)
    return counts


def check_forum(store):
    """Each holder of the lease has seen all the earlier holders' posts."""
    posts = store.checkpoints.messages("forum") or []
    assert_equal([post["place"] for post in posts], list(range(len(posts))), "the posts' places")
    tokens = [post["token"] for post in posts]
    assert_equal(tokens, sorted(set(tokens)), "the lease's tokens")


def files_in(folder):
    """Yield each file's bytes. Closing LMDB's lock file would drop this process's locks."""
    for parent, _, names in os.walk(folder):
        for name in set(names) - {"lock.mdb"}:
            with suppress(FileNotFoundError):
                yield Path(parent, name).read_bytes()


def check_erased(store, directory, labels):
    """Look in the files, and in every row once it is decrypted and expanded."""
    places = list(files_in(directory))
    for table, rows in rows_of(store).items():
        for _, record in rows:
            body = bytes(record[:-4])
            is_block = table in (Table.PAYLOADS, Table.CHECKPOINT_ATTACHMENTS) and body[:1] == b"\1"
            places.append(expand_block(body) if is_block else body)
    found = {label for place in places for label in LABEL.findall(place.decode("latin-1"))}
    assert found, "the rows could not be read"
    assert_equal(found & labels, set(), "erased texts that are still stored")
