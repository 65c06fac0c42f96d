import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import ROOT, SHARED, program


@pytest.fixture(scope="session")
def scratch():
    """A folder that other users can enter, and that goes at the end: it grows to gigabytes."""
    with tempfile.TemporaryDirectory(prefix="diel-packaging-") as name:
        Path(name).chmod(0o755)
        if SHARED.is_dir():
            (Path(name) / SHARED.name).symlink_to(SHARED)
        yield Path(name)


@pytest.fixture(scope="session")
def repository(scratch):
    """A git repository of the checkout as it stands, uncommitted changes included."""
    git, folder = program("git"), scratch / "repository"
    listing = [git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([git, *settings, *words], cwd=folder, check=True)
    return folder
