"""Load a transformers model, and choose its device and precision."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from actionproof.errors import PolicyError, format_exception

_MAX_CAUSE_LENGTH = 300


def select_device() -> str:
    """Return `"cuda"` if a GPU is available, and `"cpu"` otherwise."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def select_dtype() -> torch.dtype:
    """Return bf16 if the device supports it natively, and fp32 otherwise. Emulated bf16 is far slower than fp32."""
    if torch.cuda.is_available():
        supports_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        supports_bf16 = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if supports_bf16 else torch.float32


def load_model(name: str, dtype: torch.dtype = torch.float32, **options: Any) -> tuple[Any, Any]:
    """Load a causal language model on the CPU, in evaluation mode. The caller moves it to `select_device()`.

    Args:
        name: A Hub model id or a local directory. Code in the model's repository is never executed.
        dtype: The precision of the weights.
        **options: Passed to `AutoModelForCausalLM.from_pretrained`.

    Returns:
        The model and its tokenizer.

    Raises:
        PolicyError: If either cannot be loaded.
    """
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False, **options)
    except Exception as error:
        raise PolicyError(f"cannot load the model {name}: {_format_cause(error)}") from error
    return model.eval(), tokenizer


@contextmanager
def translate_adapter_errors(directory: Path) -> Iterator[None]:
    """Convert any exception raised in the context to a `PolicyError` that names the adapter's `directory`."""
    try:
        yield
    except Exception as error:
        raise PolicyError(f"cannot load the adapter in {directory}: {_format_cause(error)}") from error


def hash_weights(directory: Path, pattern: str = "adapter_model.safetensors") -> str | None:
    """Compute the identifier of a set of weights for episode records.

    Args:
        directory: The directory of a model or an adapter.
        pattern: A glob that selects the weight files.

    Returns:
        The first 16 hex digits of the SHA-256 of the files in name order, or None if no file matches.
    """
    paths = sorted(directory.glob(pattern))
    if not paths:
        return None
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


def get_public_name(name: str) -> str:
    """Return a Hub model id unchanged, or a local directory's last component, so that no record holds a local path."""
    path = Path(name)
    return path.resolve().name if path.is_dir() else name


def get_revision(name: str) -> str | None:
    """Return the Hub commit of the already loaded model `name`, or None if `name` is a local directory."""
    if Path(name).is_dir():
        return None
    config_path = try_to_load_from_cache(name, "config.json")  # .../snapshots/<commit>/config.json
    return Path(config_path).parent.name if isinstance(config_path, str) else None


def _format_cause(error: Exception) -> str:
    return format_exception(error)[:_MAX_CAUSE_LENGTH]
