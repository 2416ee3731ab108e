"""The commands. Each imports what runs it only when it is run."""

import copy
import sys
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from kchurn import __version__
from kchurn.cli import flags
from kchurn.cli.parsing import DEFAULT_COMMAND, Program


def _commands(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[CompletionItem]:
    """After some flags, the command's name may still be to come."""
    names = kchurn.commands if ctx.command.name == DEFAULT_COMMAND else {}
    return [CompletionItem(name) for name in names if name.startswith(incomplete) and name != DEFAULT_COMMAND]


_TARGET = click.Argument(["target"], nargs=-1, metavar="[TYPE/NAME]", shell_complete=_commands)
_REPORTING = [_TARGET, *flags.REPORT, *flags.TOP, *flags.RANKING]


def _hidden(parameters: list[click.Parameter]) -> list[click.Parameter]:
    copies = [copy.copy(parameter) for parameter in parameters]
    for one in copies:
        one.hidden = True  # type: ignore[attr-defined]
    return copies


@click.group(
    cls=Program,
    subcommand_metavar="[COMMAND | TYPE/NAME]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    no_args_is_help=False,
    epilog="""
    kchurn --demo  # see what it does, with no cluster
    kchurn -n shop -r deploy,pods,ep  # the live screen, for part of a cluster
    kchurn deploy/web -n shop  # open on one object
    kchurn snapshot -o markdown --duration 1m  # a report to paste into a bug
    kchurn --audit-log audit.log  # name the clients behind read loops and no-op writes
    """,
)
@click.version_option(__version__, message="kchurn %(version)s")
def kchurn() -> None:
    """Find what churns in a Kubernetes cluster: the object, the field, the writer, the cost and the fix.

    With no command it opens the live screen; where stdout is no terminal, it does what `snapshot` does. It only reads.

    Exit status: 0 done, 1 a gate tripped, 2 wrong usage, 3 could not observe.
    """


@kchurn.command(
    DEFAULT_COMMAND,
    hidden=True,
    params=[_TARGET, *flags.WINDOW, *flags.RANKING, *flags.THEME, *flags.SHARED, *_hidden([*flags.REPORT, *flags.TOP])],
)
@click.pass_context
def screen(ctx: click.Context, /, **given: Any) -> None:
    reporting = any(
        ctx.get_parameter_source(str(one.name)) == click.core.ParameterSource.COMMANDLINE for one in flags.REPORT
    )
    if reporting or not sys.stdout.isatty():
        ctx.invoke(snapshot, **given)
    else:
        from kchurn.cli.screen import run

        run(given)


@kchurn.command(
    params=[*_REPORTING, *flags.SHARED, *_hidden(flags.WINDOW)],
    epilog="""
    kchurn snapshot -o table  # half a minute of churn, to read
    kchurn snapshot --group-by writer --top 5  # who writes most, as JSON
    kchurn snapshot -n shop --settle 30s --duration 2m --fail-on warning  # prove that a controller goes quiet
    """,
)
def snapshot(**given: Any) -> None:
    """Watch for a while, and print one report."""
    from kchurn.cli.snapshot import run

    sys.exit(run(given | {"window": None}))


@kchurn.command(
    params=[click.Argument(["file"], type=click.Path()), *flags.RECORDING, *flags.SHARED],
    epilog="""
    kchurn record night.kchurn --duration 8h --max-size 500MB  # catch what happens at night
    kchurn record share.kchurn --from night.kchurn --since 02:00 --until 02:30 --redact  # cut a stretch to share
    """,
)
def record(**given: Any) -> None:
    """Save what kchurn sees, to replay with --from."""
    from kchurn.cli.record import run

    run(given)


@kchurn.command(
    params=[*flags.SERVING, *flags.WINDOW, *flags.TOP, *flags.SHARED],
    epilog="kchurn serve --listen :9747  # on every interface, for a Prometheus elsewhere",
)
def serve(**given: Any) -> None:
    """Export Prometheus metrics."""
    from kchurn.cli.serve import run

    run(given)


@kchurn.command(params=[*flags.SHARED], epilog="kchurn rbac -n shop -r deploy,pods --no-metrics  # one Role")
def rbac(**given: Any) -> None:
    """Print the least read-only roles for the same flags."""
    from kchurn.cli.rbac import run

    run(given)


@kchurn.command(
    params=[click.Argument(["shell"], type=click.Choice(["bash", "zsh", "fish"]))],
    epilog="source <(kchurn completion bash)  # in ~/.bashrc",
)
def completion(shell: str) -> None:
    """Print the completion script for a shell."""
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(kchurn, {}, "kchurn", "_KCHURN_COMPLETE").source())
