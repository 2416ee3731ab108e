"""Arguments in, one source and one view out. Imports here stay light, so that `--help` is quick."""

import sys

import click

from kchurn.cli.commands import kchurn
from kchurn.model.errors import KchurnError
from kchurn.model.wording import printable_lines


def main(program: str = "kchurn") -> None:
    try:
        kchurn.main(prog_name=program, complete_var="_KCHURN_COMPLETE")
    except KchurnError as error:
        click.echo(f"{program}: {printable_lines(str(error))}", err=True)
        sys.exit(error.exit_status)
    except Exception as error:
        from kchurn.engine.logs import describe_crash

        click.echo(f"{program}: failed, which is a bug. Please report this:\n{describe_crash(error)}", err=True)
        sys.exit(KchurnError.exit_status)


def plugin_main() -> None:
    main("kubectl churn")


def complete_main() -> None:
    """kubectl runs this with the words so far, and reads a completion a line, then a directive."""
    from click.shell_completion import ShellComplete

    *before, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(kchurn, {}, "kubectl churn", "").get_completions(before, incomplete)
    wants_files = any(item.type != "plain" for item in items)
    for item in () if wants_files else items:
        print(f"{item.value}\t{item.help}" if item.help else item.value)
    print(":0" if wants_files else ":4")  # 4: offer no file names
