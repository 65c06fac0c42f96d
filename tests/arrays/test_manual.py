import re

from support import ROOT


def test_the_examples_of_the_manual_run(shell, cluster):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/arrays.md").read_text(), re.DOTALL)
    assert len(examples) == 3
    shell.user_ns["cluster"] = cluster
    for example in examples:
        shell.cell(example)
