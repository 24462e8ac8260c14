"""`python -m lmdp` is the `lmdp` command."""

from lmdp.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
