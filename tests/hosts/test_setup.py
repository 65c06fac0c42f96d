"""Options, profiles and job scripts, with no engines."""

import subprocess
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import diel_ipy as dl
from diel_ipy.cluster.jobs import script
from diel_ipy.cluster.setup import Setup

SLURM = {"launcher": "slurm"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"launcher": "slrum"}, "Did you mean 'slurm'"),
        ({"mpi": "openmp"}, "Did you mean 'openmpi'"),
        ({"quue": "a"}, "Did you mean 'queue'"),
        ({"queue": "a"}, "local launcher takes no queue"),
        ({"launcher": "ssh"}, "needs hosts"),
        ({"launcher": "ssh", "hosts": "-oProxyCommand=x"}, "is not a host"),
        ({"launcher": "ssh", "hosts": "a,b;c"}, "is not a host"),
        ({"launcher": "ssh", "hosts": "a,a"}, "named twice"),
        ({"launcher": "ssh", "hosts": "a", "ssh_options": "-i 'x"}, "closing quote"),
        ({**SLURM, "queue": "a\necho b"}, "one line"),
        ({**SLURM, "account": "a\\"}, "backslash"),
        ({**SLURM, "address": "0.0.0.0"}, "one IPv4 address"),
        ({**SLURM, "template": "/nowhere"}, "is not a file"),
        ({"walltime": "soon"}, "not a wall time"),
        ({"walltime": 0}, "not a wall time"),
        ({"walltime": float("nan")}, "not a wall time"),
        ({"requirements": "--user"}, "an option of pip's"),
        ({"requirements": "absent.whl"}, "is not a file"),
        ({"setup": [3]}, "must be text"),
        ({"bind": "yes"}, "True or False"),
        ({"profile": "../x"}, "cannot be the name of a profile"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cause(options, said):
    with pytest.raises(dl.WorkflowError, match=said):
        Setup.of(**options)


def test_a_wall_time_has_many_spellings():
    spellings = [5400, "5400", "90m", "1.5h", "90:00", "01:30:00", "0-01:30:00"]
    assert {Setup.of(walltime=w).walltime for w in [*spellings, timedelta(hours=1.5)]} == {5400}


@given(st.lists(st.none() | st.integers(1, 5), min_size=1, max_size=6), st.integers(1, 30))
def test_workers_are_spread_within_each_hosts_number(counts, workers):
    names = [f"h{n}:{count}" if count else f"h{n}" for n, count in enumerate(counts)]
    setup = Setup.of(launcher="ssh", hosts=names)
    if all(counts) and workers > sum(counts):
        with pytest.raises(dl.WorkflowError, match=f"not {workers}"):
            setup.spread(workers)
        return
    spread = dict(setup.spread(workers))
    spread["h0"] -= 1  # rank 0
    assert sum(spread.values()) == workers
    got = [(spread.get(f"h{n}", 0), count) for n, count in enumerate(counts)]
    assert all(0 <= taken <= (count or workers) for taken, count in got)
    shares = [taken for taken, count in got if not count] or [0]
    assert max(shares) - min(shares) <= 1


def test_a_profile_keeps_settings_and_an_option_overrides_it(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    lines = ["echo \"é\\n\" '$x'\n\ttrue", "module load mpi"]
    kept = Setup.of(**SLURM, hosts="a:2,b", queue="short", walltime="2h", setup=lines, bind=True)
    path = kept.save("work")
    assert Setup.of(profile="work") == kept
    assert Setup.of(profile="work", queue="long", account=None).queue == "long"
    with pytest.raises(dl.WorkflowError, match="Did you mean 'work'"):
        Setup.of(profile="wrok")
    path.write_text("queue = ")
    with pytest.raises(dl.WorkflowError, match=r"cannot read .*work\.toml"):
        Setup.of(profile="work")


def test_a_path_in_the_script_stays_a_path_and_a_broken_line_is_named(tmp_path):
    def run(**options):
        text = script.commands(Setup.of(**options), "it's $(touch made)")
        return subprocess.run(["bash", "-c", text], cwd=tmp_path, capture_output=True, text=True)

    python = tmp_path / "my 'python' $(touch made); `touch made`"
    python.write_text('#!/bin/sh\necho "$WORD $DIEL_LIFELINE"\n')
    python.chmod(0o755)
    assert run(python=python, setup="export WORD=hi # ok").stdout == "hi it's $(touch made)\n"
    broken = run(python=python, setup=["true", "echo 'unclosed"])
    assert broken.stdout == ""
    assert broken.stderr.endswith("This set-up line failed: echo 'unclosed\n")
    assert list(tmp_path.iterdir()) == [python]


def test_a_template_keeps_its_own_braces_and_must_start_the_engines(tmp_path):
    (file := tmp_path / "job.sh").write_text(
        "#!/bin/sh\n#X -n {n}\n# {engines} ${n} {a,b}\n{engines}"
    )
    setup = Setup.of(**SLURM, template=file)
    text = script.batch_script(setup, ["#X ours"], 5, "go {n}")
    assert text == "#!/bin/sh\n#X ours\n#X -n 5\n# {engines} ${n} {a,b}\ngo {n}"
    file.write_text("#!/bin/sh\nsrun hostname\n")
    with pytest.raises(dl.ClusterError, match="does not start the engines"):
        script.batch_script(setup, [], 5, "go")
