"""Lets flags stand before or after the command's name, and groups them in the help."""

import os
from collections.abc import Sequence
from itertools import groupby

import click

from kchurn.model.errors import CannotObserve

DEFAULT_COMMAND = "screen"


class _Context(click.Context):
    @property
    def command_path(self) -> str:
        return super().command_path.removesuffix(f" {DEFAULT_COMMAND}")


class Command(click.Command):
    context_class = _Context

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_sections(self.get_params(ctx), ctx, formatter)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(self.epilog, ctx, formatter)


class Program(click.Group):
    command_class = Command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Moves the command's name to the front. With none, the screen is meant."""
        if args[:1] in (["help"], ["version"]):  # as kubectl spells them
            args = [*args[1:], f"--{args[0]}"]
        options = [one for command in self.commands.values() for one in command.params if isinstance(one, click.Option)]
        valued = {name for option in options if not option.is_flag for name in option.opts}
        switches = {name for option in options if option.is_flag for name in option.opts}
        words: list[str] = []
        command = flag = ""
        for word, before in zip(args, ["", *args], strict=False):
            name, _, setting = word.partition("=")
            if before in valued and words[-1:] == [before] == [flag]:
                words.append(word)
            elif name in switches and setting in ("true", "false"):  # kubectl's spelling of a switch
                words += [name] * (setting == "true")
            elif len(name) == 2 and name in valued and setting:  # and of a short flag's value
                words += [name, setting]
                flag = ""
            elif word.startswith("-") and word != "-":
                flag = name
                words.append(word)
            elif not command and word in self.commands:
                command, flag = word, ""
            else:  # a shell's glob gives --audit-log several files
                words += ["--audit-log", word] if flag == "--audit-log" and _is_log(word) else [word]
        asks_about_program = {"--help", "-h", "--version"} & set(words)
        if not command and asks_about_program and not ctx.resilient_parsing:
            return super().parse_args(ctx, sorted(asks_about_program))
        return super().parse_args(
            ctx, [command or DEFAULT_COMMAND, *words] if args or not ctx.resilient_parsing else []
        )

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit 1, which means that a gate tripped
            raise CannotObserve("interrupted.") from None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["click.shell_completion.CompletionItem"]:
        return super().shell_complete(ctx, incomplete) + self.commands[DEFAULT_COMMAND].shell_complete(ctx, incomplete)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        _write_sections([*self.commands[DEFAULT_COMMAND].params, *self.get_params(ctx)], ctx, formatter)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(self.epilog, ctx, formatter)


def _is_log(word: str) -> bool:
    """Rather than an object, such as deploy/web."""
    return word.count("/") != 1 or os.path.exists(word) or os.path.isdir(os.path.dirname(word))


def _write_sections(parameters: Sequence[click.Parameter], ctx: click.Context, formatter: click.HelpFormatter) -> None:
    for section, flags in groupby(parameters, lambda parameter: getattr(parameter, "section", "Other")):
        if records := [
            record for flag in flags if isinstance(flag, click.Option) and (record := flag.get_help_record(ctx))
        ]:
            with formatter.section(section):
                formatter.write_dl(records, col_max=28)


def _write_examples(examples: str | None, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    if examples:
        program = ctx.find_root().info_name or "kchurn"
        formatter.write("\nExamples:\n")
        for example in examples.strip().splitlines():
            command, _, remark = example.strip().partition("  # ")
            formatter.write(f"  # {remark}\n  {command.replace('kchurn', program, 1)}\n")
