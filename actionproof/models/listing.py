"""The models that an endpoint serves."""

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from actionproof.models.transport import Transport


class _Model(BaseModel):
    id: str = Field(validation_alias=AliasChoices("id", "name"))


class _ModelPage(BaseModel):
    models: list[_Model] = Field(validation_alias=AliasChoices("data", "models"))


_MODEL_LIST = TypeAdapter[_ModelPage | list[_Model]](_ModelPage | list[_Model])  # Together sends a bare list


def list_models(transport: Transport) -> list[str]:
    """Request `/models`.

    Returns:
        The model ids, or an empty list if the response is not a list of models.

    Raises:
        HttpStatusError: The endpoint answered with an error status.
        ProviderError: The endpoint did not answer.
    """
    try:
        document = _MODEL_LIST.validate_json(transport.send_request("/models"))
    except ValidationError:
        return []
    return [model.id for model in (document if isinstance(document, list) else document.models)]


def is_model_listed(model: str, model_ids: list[str]) -> bool:
    """Whether `model` is among `model_ids`. Ollama lists `name` as `name:latest`, and Gemini as `models/name`."""
    return _normalize_model_id(model) in map(_normalize_model_id, model_ids)


def _normalize_model_id(model_id: str) -> str:
    return model_id.removeprefix("models/").removesuffix(":latest")
