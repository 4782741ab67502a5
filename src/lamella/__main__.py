"""`python -m lamella` is the `lamella` command."""

from lamella.cli import main

if __name__ == "__main__":
    main()
