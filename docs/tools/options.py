"""A MkDocs hook: it writes the reference of the magics and the command from their parsers."""

import html
import re

from diel_ipy import cli, magics

COMMANDS = {"magics": magics.all_commands, "command": cli.all_commands}


def on_page_markdown(markdown, **_):
    return re.sub(r"<!-- options: (\w+) -->", lambda found: reference(found[1]), markdown)


def reference(name):
    return "\n".join(map(section, COMMANDS[name]().parsers.values()))


def section(parser):
    actions = [action for action in parser._actions if action.dest != "help"]
    positional = [spelling(action) for action in actions if not action.option_strings]
    lines = [f"### {parser.prog}", "", " ".join(parser.description.split()), ""]
    if actions:
        usage = [parser.prog, *positional] + ["[OPTION]..."] * (len(actions) > len(positional))
        lines += ["```text", " ".join(usage), "```", ""]
    if described := [action for action in actions if action.help or action.option_strings]:
        lines += ["| Argument | Meaning |", "|---|---|"]
        lines += [f"| `{spelling(action)}` | {meaning(action)} |" for action in described]
    return "\n".join([*lines, ""])


def spelling(action):
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    value = " ".join(value) if isinstance(value, tuple) else value
    value = {0: "", "?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}.get(
        action.nargs, value
    )
    return " ".join([*action.option_strings, value]).strip()


def meaning(action):
    text = html.escape((action.help or "").replace("%%", "%"), quote=False).replace("|", r"\|")
    return text + " (may be repeated)" * (type(action).__name__ == "_AppendAction")
