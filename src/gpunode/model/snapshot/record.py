"""The base of a snapshot's parts."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # They are validated as one document, so most never need a validator of their own.
    model_config = ConfigDict(defer_build=True)
