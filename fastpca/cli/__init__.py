"""The `fastpca` command: thin wrappers that read files, call the library and write the result."""

import sys


def main() -> None:
    try:
        from fastpca.cli.program import program
    except ModuleNotFoundError as error:
        sys.exit(f"Error: the command needs {error.name}; install fastpca with its 'cli' extra.")
    program(prog_name="fastpca")
