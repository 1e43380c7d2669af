"""Run the command line with `python -m leafscope`."""

from leafscope.cli.app import main

main()
