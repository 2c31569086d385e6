"""A callback for Lightning's `Trainer`: `Trainer(callbacks=[MemvizCallback()])`."""

import importlib.util
import sys
from typing import Any

from memviz.api.watch import Watch
from memviz.integrations.monitor import Monitor
from memviz.model.readings import EVALUATING, SAVING, TRAINING

# Lightning has two packages, and a Trainer takes only its own package's callbacks.
if "lightning.pytorch" in sys.modules or (
    "pytorch_lightning" not in sys.modules and importlib.util.find_spec("lightning")
):
    from lightning.pytorch import Callback
else:
    from pytorch_lightning import Callback


class MemvizCallback(Callback):  # type: ignore[misc]
    """Logs memory through the Trainer's loggers, every `log_every_n_steps`. At an out-of-memory
    error it prints the cause, and leaves a recording and a report in the logger's folder."""

    def __init__(self) -> None:
        self._monitor, self._step = Monitor(), -1

    @property
    def watch(self) -> Watch | None:
        """The callback's own, which stops when the Trainer's call ends."""
        return self._monitor.watch

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # `trainer.log_dir` would be a collective call.
        folder = getattr(trainer.logger, "log_dir", None) if trainer.world_size == 1 else None
        self._monitor.folder, self._step = folder or trainer.default_root_dir, -1
        self._monitor.start()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._monitor.stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._monitor.stop()

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._monitor.begin(TRAINING)
        if trainer.global_step != self._step:  # else it is accumulating gradients
            self._step = trainer.global_step
            self._monitor.begin_step()

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        step = trainer.fit_loop.epoch_loop._batches_that_stepped  # which Lightning's own logs go by
        every = trainer.log_every_n_steps
        if trainer.global_step != self._step and every and (step + 1) % every == 0:
            self._monitor.mark(f"step {step}")
            scalars = self._monitor.scalars()
            for logger in trainer.loggers:
                logger.log_metrics(scalars, step=step)

    def on_validation_start(self, *_: Any) -> None:
        self._monitor.begin(EVALUATING)

    on_test_start = on_predict_start = on_validation_start

    def on_save_checkpoint(self, *_: Any) -> None:
        self._monitor.begin(SAVING)
