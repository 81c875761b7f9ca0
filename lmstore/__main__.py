"""`python -m lmstore`."""

from lmstore.cli import main

if __name__ == "__main__":
    main()
