"""A plug-in: crs, in a process that is killed in mid-run, as often as there are files in the folder of lives."""

import json
import os
import signal
from pathlib import Path

from nlcl_fast.methods import register
from nlcl_fast.methods.rivals.replay import CRS, ReplaySettings


class MortalSettings(ReplaySettings, frozen=True):
    lives: str


@register("mortal")
class Mortal(CRS):
    settings_type = MortalSettings
    started_at = None

    def learn(self, x, y, positions):
        folder = Path(self.settings.lives)
        if self.started_at is None:
            self.started_at = self.offered
            commands = [path.read_text() for path in Path("/proc").glob("[0-9]*/cmdline") if path.exists()]
            with (folder / "starts.jsonl").open("a") as file:
                print(json.dumps([self.offered, any("dashboard/dashboard.py" in c for c in commands)]), file=file)
        if self.offered == self.started_at + 30 and (life := next(folder.glob("*.life"), None)):
            life.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().learn(x, y, positions)
