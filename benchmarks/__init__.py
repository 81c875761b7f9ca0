"""lmstore beside its peers. `conftest.py` says how to run the rows and how to add one."""
