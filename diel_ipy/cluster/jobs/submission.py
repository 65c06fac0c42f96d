"""One batch job: submitting it, following it through the queue, and giving it back."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import threading
import time

from diel_ipy.cluster.jobs.batch import Pbs, Slurm, Standing
from diel_ipy.cluster.launcher import Launchers
from diel_ipy.errors import ClusterError


class Submission:
    """The batch system's commands can take long, so a thread runs them.

    Without a `script`, it follows the allocation that the kernel is in, and leaves that alone.
    """

    def __init__(self, launchers: Launchers, system: Slurm | Pbs, script: str | None) -> None:
        if script and not shutil.which(program := system.submit[0]):
            raise ClusterError(
                f"{program} is not on the PATH, so {system.name} cannot be used from here."
                "\nStart Jupyter on the cluster's login node, or use --launcher ssh."
            )
        self._launchers, self._system = launchers, system
        self.id = "" if script else os.environ[system.job_variable]
        self.standing: Standing | None = None
        self.asked_at = 0.0
        self.rejection: str | None = None
        self._closed = self._settled = False
        self._up = launchers.folder / "job.up"
        self._wake = threading.Event()
        threading.Thread(target=self._follow, args=[script], name="diel-job", daemon=True).start()

    def __str__(self) -> str:
        return f"{self._system.name} job {self.id}"

    def refresh(self, seconds: float = 0.0) -> None:
        """Ask about the job now, and wait this long at most for the answer."""
        now = time.monotonic()
        self._wake.set()
        while self.asked_at < now and time.monotonic() < now + seconds:
            time.sleep(0.01)

    def settle(self) -> None:
        """Stop asking unbidden: the engines are up, and their lifelines tell more."""
        self._settled = True
        self._up.touch()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _follow(self, script: str | None) -> None:
        if script and not self._submit(script):
            return
        pause = 0.25
        while not self._closed:
            self._wake.clear()
            asked_at = time.monotonic()
            standing = self._system.standing(self.id) or self.standing
            if standing and standing.words.startswith("COMPLETING") and not self._settled:
                standing = Standing("running")  # a start that fails can wait for Slurm's verdict
            self.standing = standing
            self.asked_at = asked_at
            self._wake.wait(None if self._settled else pause)
            pause = min(1.3 * pause, 15)  # a login node's scheduler has many users

    def _submit(self, script: str) -> bool:
        system, folder = self._system, self._launchers.folder
        said = folder / "submission.log"
        # Inside an allocation, its variables would describe the new job too.
        outer = [n for n in os.environ if n.startswith("SLURM_") and n != "SLURM_CONF"]
        unset = [word for name in outer for word in ("-u", name)] * ("SLURM_JOB_ID" in outer)
        # The launcher keeps no standard error.
        command = ["/bin/sh", "-c", 'exec "$@" 2>"$0"', str(said), "env", *unset, *system.submit]
        try:
            self.id = self._launchers.make(
                system.launcher,
                submit_command=command,
                job_id_regexp=system.job_id,
                job_id_regexp_group=1,
                batch_template="{script}",
                namespace={"script": script},
            ).start()
        except Exception as error:
            words = getattr(error, "output", b"").decode(errors="replace")
            with contextlib.suppress(OSError):
                words += said.read_text(errors="replace")
            self.rejection = words.strip() or str(error)
            return False
        cancel = [system.cancel, self.id]
        with contextlib.suppress(OSError), self._launchers.farewell.open("a") as farewell:
            # Engines that are up get a moment to clear their hosts.
            farewell.write(f"[ -e {shlex.quote(str(self._up))} ] && sleep 1\n")
            farewell.write(f"{shlex.join(cancel)}\n")
        if self._closed:  # and so the guard may have gone
            subprocess.run(cancel, capture_output=True, check=False)
        return True
