"""Run the command line as `python -m tomrt`."""

from tomrt.cli import main

if __name__ == "__main__":
    main()
