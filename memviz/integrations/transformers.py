"""A callback for Hugging Face's `Trainer`: `Trainer(..., callbacks=[MemvizCallback()])`."""

import sys
import traceback
from typing import Any

from transformers import PrinterCallback, ProgressCallback, TrainerCallback
from transformers.trainer_callback import CallbackHandler, DefaultFlowCallback

from memviz.api.scalars import PREFIX
from memviz.api.watch import Watch
from memviz.integrations.monitor import Monitor
from memviz.model.readings import EVALUATING, SAVING, TRAINING


class MemvizCallback(TrainerCallback):  # type: ignore[misc]
    """Adds memory to each of the Trainer's logs, and so to all that it reports to. At an
    out-of-memory error it prints the cause, and leaves a recording and a report in `output_dir`."""

    def __init__(self) -> None:
        self._monitor, self._logged_step = Monitor(), -1

    @property
    def watch(self) -> Watch | None:
        """The callback's own, which stops when the training ends."""
        return self._monitor.watch

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._monitor.folder = args.output_dir
        self._monitor.start()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._monitor.folder, self._logged_step = args.output_dir, -1
        self._monitor.begin(TRAINING)
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        caller = next((frame for frame in callers if frame.f_code.co_name == "call_event"), None)
        if caller and isinstance(handler := caller.f_locals.get("self"), CallbackHandler):
            handler.callbacks = self._in_order(handler.callbacks)

    def _in_order(self, callbacks: list[Any]) -> list[Any]:
        """Moves this callback ahead of the loggers, which the Trainer would call before it."""

        def turn(callback: Any) -> int:
            is_shown = isinstance(callback, PrinterCallback | ProgressCallback)
            is_shown |= type(callback).__name__ == "NotebookProgressCallback"
            if isinstance(callback, DefaultFlowCallback) or callback is self:
                return int(callback is self)
            return 4 if is_shown else 3 if isinstance(callback, _KeepsTheConsoleShort) else 2

        has_one = any(isinstance(each, _KeepsTheConsoleShort) for each in callbacks)
        return sorted([*callbacks, *[_KeepsTheConsoleShort()] * (not has_one)], key=turn)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._monitor.begin(TRAINING)
        self._monitor.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_log:
            self._monitor.mark(f"step {state.global_step}")
        if control.should_evaluate or control.should_save:
            self._monitor.begin(EVALUATING if control.should_evaluate else SAVING)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.on_step_end(args, state, control)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._monitor.begin(EVALUATING)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_save:
            self._monitor.begin(SAVING)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        is_of_training = logs is not None and ("loss" in logs or "train_loss" in logs)
        if is_of_training and state.global_step != self._logged_step:
            self._logged_step = state.global_step
            logs.update(scalars := self._monitor.scalars())
            if state.log_history:
                state.log_history[-1].update(scalars)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._monitor.stop()


class _KeepsTheConsoleShort(TrainerCallback):  # type: ignore[misc]
    """Takes memviz's keys out again, before the Trainer prints its log."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        for key in [key for key in logs or () if str(key).startswith(PREFIX)]:
            del logs[key]
