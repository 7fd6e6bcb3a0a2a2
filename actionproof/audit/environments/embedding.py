"""Sentence embeddings from an ONNX model, run by tract, which needs no torch and has wheels for Python 3.15."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import tract
from numpy.typing import NDArray
from tokenizers import Tokenizer

from actionproof.audit.environments.records import truncate_line
from actionproof.errors import InputError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MODEL_VARIABLE = "ACTIONPROOF_EMBEDDING_MODEL"
MAX_TOKENS = 128
MAX_CHARACTERS = 1000

type Embeddings = NDArray[np.float32]


class SentenceEncoder:
    """A transformer encoder with mean pooling.

    Args:
        model_name: A Hugging Face repository or a directory, with `onnx/model.onnx` and `tokenizer.json`.

    Raises:
        OSError: If a file cannot be downloaded.
        InputError: If a file is missing from the directory, or is invalid.
    """

    def __init__(self, model_name: str) -> None:
        model_path = _fetch_model_file(model_name, "onnx/model.onnx")
        tokenizer_path = _fetch_model_file(model_name, "tokenizer.json")
        try:
            self._tokenizer = Tokenizer.from_file(str(tokenizer_path))
            model = tract.onnx().load(model_path)
            self._input_names = [model.input_name(index) for index in range(model.input_count())]
            for index in range(model.input_count()):
                model.set_input_fact(index, "1,S,i64")  # one text of S tokens, so no padding is needed
            for index in range(model.output_count()):
                model.set_output_fact(index, None)
            self._model = model.into_model().into_runnable()
        except Exception as error:  # tokenizers raises plain `Exception`
            raise InputError(
                f"{MODEL_VARIABLE} must name an encoder with onnx/model.onnx and tokenizer.json, such as "
                f"{DEFAULT_MODEL}; cannot load {model_name}: {truncate_line(error)}"
            ) from error
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)

    def embed_texts(self, texts: Sequence[str]) -> Embeddings:
        """Return one unit vector for each of `texts`, from its first `MAX_TOKENS` tokens."""
        vectors = np.stack([self._embed_text(text) for text in texts])
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def _embed_text(self, text: str) -> Embeddings:
        encoding = self._tokenizer.encode(text[:MAX_CHARACTERS].encode(errors="replace").decode())
        inputs = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        inputs["token_type_ids"] = encoding.type_ids
        outputs = self._model.run([np.array([inputs[name]], np.int64) for name in self._input_names])
        token_vectors = outputs[0].to_numpy()[0]
        return np.asarray(token_vectors.mean(axis=0))


def load_encoder() -> SentenceEncoder:
    """Return the cached encoder that `ACTIONPROOF_EMBEDDING_MODEL` names. It raises as `SentenceEncoder` does."""
    return _load_cached_encoder(os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)


_load_cached_encoder = cache(SentenceEncoder)


def _fetch_model_file(model_name: str, file_name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    if Path(model_name).is_dir():
        return Path(model_name, file_name)
    revision = DEFAULT_REVISION if model_name == DEFAULT_MODEL else None  # a cached revision needs no request
    try:
        return Path(hf_hub_download(model_name, file_name, revision=revision))
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{MODEL_VARIABLE} names {model_name}, which has no {file_name}") from error
    except Exception as error:
        raise OSError(f"{model_name}: {error}") from error
