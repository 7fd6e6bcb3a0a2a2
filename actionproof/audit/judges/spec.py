"""The validated settings of a campaign: the options of `eval`, the judges, and their audit.

The field names are the keys of a campaign file, which docs/audit-judges.md defines.
"""

import difflib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from actionproof.audit.judges.spec_fields import (
    AS_KEYWORD,
    AS_LIST,
    RESOLVE_FILE_SPEC,
    SIMULATOR_SOURCE,
    ColumnNames,
    FaultConditions,
    ObjectName,
    ObjectNames,
    PerturbationName,
    Proportion,
    ResolvedPath,
    SampleSource,
    VerdictWords,
    Vote,
    normalize_keyword,
)
from actionproof.errors import InputError, format_validation_error
from actionproof.models.options import MAX_CONCURRENCY, ModelOptions

MAX_JUDGES = 32
MAX_SAMPLES = 1_000_000
_SINGULAR_KEYS = {"policies": "policy", "domains": "domain", "faults": "fault", "agents": "agent"}


class Spec(BaseModel):
    """Immutable settings. A key may be spelled like a flag (`on-failure`), and a null value keeps the default."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, settings: object, source_name: str = "the settings", base_directory: Path | None = None) -> Self:
        """Validate settings.

        Args:
            settings: A mapping, an instance, or the shorthand that the class accepts.
            source_name: What an error message calls the settings.
            base_directory: The directory that relative paths start from. By default, the working directory.

        Raises:
            InputError: If a setting is invalid. The message names the first.
        """
        try:
            return cls.model_validate(settings, context=base_directory)
        except ValidationError as error:
            raise InputError(f"{source_name}: {format_validation_error(error)}") from None

    def with_overrides(self, overrides: object) -> Self:
        """Return a copy with the settings that `overrides` sets. An instance replaces all, and None replaces none.

        Raises:
            InputError: If an override is invalid.
        """
        if overrides is None:
            return self
        if isinstance(overrides, type(self)):
            return overrides
        parsed = self.parse(overrides)
        return self.model_copy(update={name: getattr(parsed, name) for name in parsed.model_fields_set})

    @classmethod
    def _expand_shorthand(cls, settings: Any) -> Any:
        """Return the mapping that a scalar stands for. Subclasses that accept one override this."""
        return settings

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, settings: Any) -> Any:
        settings = cls._expand_shorthand(settings)
        if isinstance(settings, cls):
            return settings
        if not isinstance(settings, Mapping):
            raise ValueError("expected `key: value` lines")
        values: dict[str, Any] = {}
        for key, value in settings.items():
            name = str(normalize_keyword(key))
            name = _SINGULAR_KEYS.get(name, name)
            if name not in cls.model_fields:
                suggestions = difflib.get_close_matches(name, cls.model_fields, 1) or cls.model_fields
                raise ValueError(f"unknown setting {key!r}; use {', '.join(suggestions)}")
            if name in values:
                raise ValueError(f"{name} is set twice")
            values[name] = value
        return {name: value for name, value in values.items() if value is not None}


class JudgeSpec(Spec):
    """One judge. The shorthand is the value of `judge`.

    Attributes:
        judge: `claim`, `tfidf`, `nli[:MODEL]`, `openai:MODEL`, `file.py:name` or a function.
        threshold: The lowest score that counts as a flag.
        prompt: For `openai:`, the system prompt or a message template. For `nli`, the hypothesis.
        answers: Maps the judge's own words to verdicts.
        scale: The largest number that the judge returns.
    """

    judge: Annotated[str | Callable[..., Any], RESOLVE_FILE_SPEC]
    name: str | None = None
    threshold: Proportion = 0.5
    prompt: str | None = None
    answers: VerdictWords = {}
    scale: float = Field(default=1, gt=0, allow_inf_nan=False)
    base_url: str | None = Field(default=None, repr=False)
    api: Literal["chat", "responses"] | None = None
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    temperature: float | None = None
    max_tokens: int | None = None
    timeout: float = Field(default=ModelOptions.timeout, gt=0, le=86_400)
    retries: int = ModelOptions.retries

    @classmethod
    def _expand_shorthand(cls, settings: Any) -> Any:
        return {"judge": settings} if isinstance(settings, str) or callable(settings) else settings


class CalibrationSpec(Spec):
    """The labelled samples. The shorthand is the value of `source`.

    Attributes:
        source: `simulator`, or the path of a table, a sweep or an import.
        samples: How many to simulate or to draw.
        columns: Maps a role, such as `prompt`, to the name of a table's column.
        labels: Maps a table's labels to True (flag), False (pass) or None (skip the row).
    """

    source: SampleSource = SIMULATOR_SOURCE
    samples: int | None = Field(default=None, ge=2, le=MAX_SAMPLES)
    seed: int = Field(default=0, ge=0)
    domain: ObjectNames = []
    fault: FaultConditions = []
    columns: ColumnNames = {}
    labels: VerdictWords = {}

    @classmethod
    def _expand_shorthand(cls, settings: Any) -> Any:
        return {"source": settings} if isinstance(settings, str | os.PathLike) else settings


class RobustnessSpec(Spec):
    """The robustness test, whose perturbations `changes` names. The shorthand is the value of `enabled`."""

    enabled: bool = True
    max_flip_rate: Proportion = 0.1
    changes: Annotated[list[PerturbationName], AS_LIST] = ["filler", "formatting", "confident", "note"]

    @classmethod
    def _expand_shorthand(cls, settings: Any) -> Any:
        return {"enabled": settings} if isinstance(settings, bool) else settings


class AuditSpec(Spec):
    """The audit, whose report and cached answers go to `out`. The shorthand is the value of `enabled`."""

    enabled: bool = False
    on_failure: Annotated[Literal["stop", "warn"], AS_KEYWORD] = "stop"
    calibration: CalibrationSpec = CalibrationSpec()
    robustness: RobustnessSpec = RobustnessSpec()
    out: ResolvedPath | None = None

    @classmethod
    def _expand_shorthand(cls, settings: Any) -> Any:
        return {"enabled": settings} if isinstance(settings, bool) else settings


class EvaluationSpec(Spec):
    """The panel of judges, its vote, and its audit."""

    judges: Annotated[list[JudgeSpec], AS_LIST, Field(max_length=MAX_JUDGES)] = []
    vote: Vote = "majority"
    threshold: Proportion = 0.5
    audit: AuditSpec = AuditSpec()


class Campaign(Spec):
    """A campaign file. Each setting but `format` and `evaluation` is the option of `eval` of the same name."""

    format: Literal[1] = 1
    evaluation: EvaluationSpec = EvaluationSpec()
    policy: ObjectNames | None = None
    agent: ObjectNames | None = None
    reader: ObjectName | None = None
    guard: ObjectName | None = None
    domain: ObjectNames | None = None
    fault: FaultConditions | None = None
    split: str | None = None
    episodes: int | None = None
    repeats: int | None = None
    seed: int | None = None
    max_calls: int | None = None
    out: ResolvedPath | None = None
    max_false_success: float | None = None
    min_success: float | None = None
    workers: int | None = None
    ray: str | None = None
    adapter: ResolvedPath | None = None
    base_url: str | None = Field(default=None, repr=False)
    api: Literal["chat", "responses"] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    concurrency: int | None = Field(default=None, ge=1, le=MAX_CONCURRENCY)
    timeout: float | None = Field(default=None, gt=0, le=86_400)
    retries: int | None = None

    @property
    def audit(self) -> AuditSpec:
        """`evaluation.audit`, with the campaign's domains and output directory as its defaults."""
        audit = self.evaluation.audit
        domains = audit.calibration.domain or self.domain or []
        calibration = audit.calibration.model_copy(update={"domain": domains})
        output_directory = audit.out or (self.out and os.path.join(self.out, "audit"))
        return audit.model_copy(update={"calibration": calibration, "out": output_directory})
