"""The base class of typed settings. Settings modules never import torch, so they load quickly."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
