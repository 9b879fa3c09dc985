"""The base of a snapshot's parts."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # They are validated as one document, so most never need a validator of their own.
    # An alias is the key under which a snapshot stores the field.
    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)
