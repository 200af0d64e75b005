"""Reports on this installation, times it, or fills its kernel cache."""

import argparse
import sys

from preamp._commands import bench, info, warmup


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m preamp", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, command in (("info", info), ("bench", bench), ("warmup", warmup)):
        summary = str(command.__doc__).partition("\n")[0]
        own = commands.add_parser(
            name, help=summary, description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        own.set_defaults(run=command.run)
        command.add_arguments(own)
    arguments = parser.parse_args()
    try:
        arguments.run(arguments)
    except (ValueError, TypeError, RuntimeError, MemoryError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
