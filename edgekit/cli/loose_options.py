"""The options of the verbs that run a loose file on made-up inputs."""

import click

from edgekit.cli.command import together

loose_options = together(
    click.option("--shape", help="The shapes of a loose graph's open inputs: NAME=100,1,80."),
    click.option("--fill", help="The number that fills an input of a loose graph: sr=8000."),
    click.option(
        "--probe-seconds",
        type=float,
        help="How long a loose file may take to load and run once.  "
        "[default: 60, and 1 more for each 10 MB]",
    ),
)
