"""The ``edgekit`` command. It imports nothing until Ctrl-C has been taken care of."""

import sys


def main() -> None:
    try:
        from edgekit.cli.shell import main as run_shell

        run_shell()
    except KeyboardInterrupt:
        print("Error: Interrupted.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
