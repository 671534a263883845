"""What training writes to its folder. Of several processes, the first does it for all."""

from pathlib import Path

from ..catalogue import Calibration
from ..inference import TrainingOptions, parallel
from ..inference.checkpoint import Checkpoint, Tensors, weights_of
from ..tasks import pretraining
from . import folder
from .run import Run


class Keeper(folder.Owner):
    """With no ``path``, it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(path or Path())
        self.is_kept, self._has_written = path is not None, False

    def start(self, config: TrainingOptions, overwrite: bool) -> None:
        if self.is_kept:
            borrowed = (x for role in pretraining.roles(config) for x in folder.BORROWED[role])
            names = *folder.ALWAYS, folder.CHECKPOINT, *borrowed
            parallel.from_first(lambda: self.claim(names, overwrite))

    def resume(self) -> folder.Files:
        return parallel.from_first(super().resume)

    def save(self, run: Run, digest: str, checkpoint: Checkpoint, best: Tensors) -> None:
        if parallel.rank():
            return
        files = {folder.CHECKPOINT: checkpoint.to_bytes(), **run._files(best, digest)}
        self.write(files if self._has_written else files | run._fixed_files())
        if not self._has_written:
            run._disclose(self.path)
        self._has_written = True

    def finish(self, run: Run, digest: str) -> None:
        """Add what was found after the last checkpoint."""
        if self.is_kept and not parallel.rank():
            fixed = {} if self._has_written else run._fixed_files()
            if run._entry.ability(Calibration):  # That changes the weights.
                fixed |= run._files(weights_of(run._programs), digest)
            self.write(run._findings(digest) | fixed)
