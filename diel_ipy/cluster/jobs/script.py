"""The text of a job script. What a user typed is quoted wherever it goes."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from diel_ipy.cluster.jobs import lifeline
from diel_ipy.cluster.setup import Setup
from diel_ipy.errors import ClusterError

_PLACEHOLDER = re.compile(r"(?<!\$)\{(n|engines)\}")
_PLAIN = "#!/bin/bash\n{engines}\n"


def commands(setup: Setup, invitation: str, log: Path | None = None) -> str:
    """Return the lines that set the site up and start its engines."""
    lines = [f"[ -w {quote(str(log))} ] && exec >>{quote(str(log))} 2>&1"] if log else []
    for line in setup.setup:
        failure = quote(f"This set-up line failed: {line}")
        lines.append(f"eval {quote(line)} || {{ printf '%s\\n' {failure} >&2; exit 1; }}")
    if setup.python:
        home, rest = ("~/", setup.python[2:]) if setup.python[:2] == "~/" else ("", setup.python)
        lines.append(f"python={home}{quote(rest)}")
    else:
        lines.append(f'python={quote(sys.executable)}; [ -x "$python" ] || python=python3')
    lines.append(f"export {lifeline.VARIABLE}={quote(invitation)}")
    return "\n".join([*lines, f'exec "$python" -P -m {__package__}.head'])


def batch_script(setup: Setup, directives: Sequence[str], ranks: int, engines: str) -> str:
    """Fill in the template. Our directives come first, so that its own have the last word."""
    try:
        template = Path(setup.template).read_text() if setup.template else _PLAIN
    except (OSError, ValueError) as error:
        raise ClusterError(f"cannot read the template {setup.template}: {error}") from None
    if not re.search(r"(?m)^[ \t]*\{engines\}[ \t]*$", template):
        raise ClusterError(
            f"the template {setup.template} does not start the engines."
            "\nEnd it with a line that is {engines} alone."
        )
    if not template.startswith("#!"):
        template = f"#!/bin/bash\n{template}"
    first, rest = template.split("\n", 1)

    def fill(line: str) -> str:
        values = {"n": str(ranks), "engines": engines if line.strip() == "{engines}" else None}
        return _PLACEHOLDER.sub(lambda match: values[match[1]] or match[0], line)

    return "\n".join([first, *directives, *map(fill, rest.split("\n"))])
