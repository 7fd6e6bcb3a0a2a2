"""The output directory of a training run: its record, its checkpoint, and finally the adapter."""

import io
import json
import os
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from peft import LoraConfig
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save

from actionproof.errors import InputError, format_validation_error
from actionproof.runtime.files import write_bytes, write_text
from actionproof.runtime.run_directory import RunDirectory
from actionproof.training.model_card import format_model_card

RECORD_FILE = "training.json"
CHECKPOINT_FILE = "checkpoint.pt"
WEIGHTS_FILE = "adapter_model.safetensors"
MODEL_CARD_FILE = "README.md"
FILE_NAMES = (RECORD_FILE, CHECKPOINT_FILE, WEIGHTS_FILE, MODEL_CARD_FILE)


@dataclass
class TrainingRecord:
    """The contents of `training.json`. The field names are its keys.

    Attributes:
        settings: The run's options. A run resumes only with equal settings.
        format: Incremented when the examples or the optimizer change, which invalidates earlier checkpoints.
        update: The number of completed updates.
        seconds: The training time so far.
        tokens: The number of tokens trained on, including padding.
        lessons_on_test_instructions: The number of training examples that used an instruction of the test seeds.
        hardware: The device, thread count and precision.
        curve: The learning curve. Each point has an `update` and the metrics at that update.
    """

    settings: dict[str, Any]
    format: int = 2
    update: int = 0
    seconds: float = 0.0
    tokens: int = 0
    lessons_on_test_instructions: int = 0
    hardware: str = ""
    curve: list[dict[str, float]] = field(default_factory=list)


class TrainingDirectory:
    """A context manager that locks a run's output directory, and reads and writes its files.

    `training.json` is written at the start, with `update` 0, and again only after the adapter is complete. In between,
    the current record is stored in the checkpoint.

    Args:
        path: The output directory.
        settings: The settings of the run to start or resume.

    Attributes:
        record: The run's record. Entering the context and `start_or_resume` replace it with a stored one.

    Raises:
        InputError: On entry, if the directory is locked, or contains other files or a run that cannot be resumed.
    """

    def __init__(self, path: str | os.PathLike[str], settings: dict[str, Any]) -> None:
        self.path = Path(path).expanduser()
        self.record = TrainingRecord(settings)
        self._record_path = self.path / RECORD_FILE
        self._checkpoint_path = self.path / CHECKPOINT_FILE

    def __enter__(self) -> Self:
        has_visible_files = any(self.path.glob("[!.]*"))
        if has_visible_files and not self._record_path.exists():
            raise InputError(f"{self.path} contains other files; set --out to a new or empty directory")
        with ExitStack() as stack:
            stack.enter_context(RunDirectory(self.path, "training", FILE_NAMES))
            if stored_record := self._read_record():
                self._validate_stored_record(stored_record)
                self.record = stored_record
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def start_or_resume(self) -> dict[str, Any] | None:
        """Restore `record` from the checkpoint, or write `training.json` for a new run if there is no checkpoint.

        Returns:
            The state that was passed to `save_checkpoint`, or None for a new run.

        Raises:
            InputError: If the checkpoint is corrupt.
        """
        if not self._checkpoint_path.exists():
            self._write_record()
            return None
        try:
            checkpoint: dict[str, Any] = torch.load(self._checkpoint_path, map_location="cpu", weights_only=True)
            self.record = TrainingRecord(**checkpoint["run"])
        except Exception as error:
            raise InputError(f"{self._checkpoint_path} is corrupt; delete it to restart the training run") from error
        return checkpoint

    def save_checkpoint(self, **state: object) -> None:
        """Atomically replace the checkpoint with `state` and the current `record`.

        Raises:
            InputError: If the file cannot be written. The previous checkpoint is then intact.
        """
        buffer = io.BytesIO()
        torch.save(state | {"run": asdict(self.record)}, buffer)
        write_bytes(self._checkpoint_path, [buffer.getvalue()])

    def save_adapter(self, config: LoraConfig, weights: dict[str, torch.Tensor]) -> None:
        """Finish the run: write `config`, `weights` in fp16, the model card and `record`, then delete the checkpoint.

        Raises:
            InputError: If the weights, the model card or the record cannot be written.
        """
        config.save_pretrained(str(self.path))
        fp16_weights = {name: weight.to("cpu", torch.float16) for name, weight in weights.items()}
        write_bytes(self.path / WEIGHTS_FILE, [save(fp16_weights, metadata={"format": "pt"})])
        write_text(self.path / MODEL_CARD_FILE, format_model_card(asdict(self.record)))
        self._write_record()
        self._checkpoint_path.unlink(missing_ok=True)

    def _write_record(self) -> None:
        write_text(self._record_path, json.dumps(asdict(self.record), indent=2) + "\n")

    def _read_record(self) -> TrainingRecord | None:
        """Return the stored record, or None if there is none or its run stopped before the first checkpoint."""
        if not self._record_path.exists():
            return None
        try:
            record = TypeAdapter(TrainingRecord).validate_json(self._record_path.read_bytes())
        except ValidationError as error:
            raise InputError(
                f"{self._record_path} is not a valid training record: {format_validation_error(error)}"
            ) from error
        has_progress = record.update != 0 or self._checkpoint_path.exists()
        return record if has_progress else None

    def _validate_stored_record(self, stored_record: TrainingRecord) -> None:
        conflicting_settings = {
            name: value for name, value in stored_record.settings.items() if value != self.record.settings.get(name)
        }
        if list(conflicting_settings) == ["code"]:
            raise InputError(
                f"a reward or domain file has changed since the training run in {self.path}; "
                "set --out to a new directory"
            )
        if conflicting_settings:
            description = ", ".join(f"{name}={value}" for name, value in conflicting_settings.items() if name != "code")
            raise InputError(
                f"{self.path} contains a training run with {description}; "
                "use those settings, or set --out to a new directory"
            )
        is_unfinished = stored_record.update == 0
        if is_unfinished and stored_record.format != TrainingRecord.format:
            raise InputError(
                f"the checkpoint in {self.path} has format {stored_record.format}, expected {TrainingRecord.format}; "
                "finish the run with the version that started it, or set --out to a new directory"
            )
