"""`rlspec rules`: the catalogue."""

from argparse import Namespace

from rlspec_properties.cli.options import Commands


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("rules", help="list the rules, or explain some")
    parser.add_argument("id", metavar="ID", nargs="?", help="a rule's id, or the start of one")


def run(arguments: Namespace) -> int:
    from rlspec_properties.chapters import catalogue
    from rlspec_properties.runner.planning import select_rules
    from rlspec_properties.runner.reporting.terminal import show_rules
    from rlspec_properties.watch.rules import script_rules

    prefixes = [arguments.id] if arguments.id else []
    show_rules(select_rules(catalogue() | script_rules(), prefixes), in_full=bool(prefixes))
    return 0
