import builtins
import pickle

import pytest

import lmstore
from tests.support.processes import run_python

ERRORS = """
    InvalidIdError InvalidArgumentError UnsupportedValueError TooLargeError NotFoundError
    AlreadyExistsError ConflictError CorruptError StoreFullError ReadOnlyError ClosedError
    IncompatibleFormatError NotConfiguredError EngineError
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", ERRORS)
def test_every_error_is_public_and_both_ours_and_a_builtin(name):
    error = getattr(lmstore, name)
    builtin_bases = {base for base in error.__mro__ if base.__module__ == builtins.__name__}

    assert name in lmstore.__all__
    assert issubclass(error, lmstore.LMStoreError)
    assert builtin_bases > {Exception, BaseException, object}


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (lmstore.InvalidIdError, ValueError),
        (lmstore.InvalidArgumentError, ValueError),
        (lmstore.TooLargeError, ValueError),
        (lmstore.UnsupportedValueError, TypeError),
        (lmstore.NotFoundError, LookupError),
    ],
)
def test_an_error_is_caught_as_the_builtin_that_fits(error, builtin):
    assert issubclass(error, builtin)


def test_an_error_can_cross_to_another_process(open_store):
    with pytest.raises(lmstore.ConflictError) as raised:
        open_store(":memory:").sessions.save("run", {}, expect="stale")

    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (lmstore.ConflictError, str(raised.value))


def test_every_public_name_exists():
    assert [name for name in lmstore.__all__ if not hasattr(lmstore, name)] == []


def test_the_public_names_need_no_extra_until_they_are_used(directory):
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["cryptography", "obstore", "psycopg", "starlette"]))
        from lmstore import *
        try:
            restore("file:///replica", sys.argv[1])
        except EngineError as error:
            print(error)
    """
    assert "lmstore[replication]" in run_python(program, directory)
