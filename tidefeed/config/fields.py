"""What every section of the settings is made of."""

from typing import Annotated

import msgspec
from msgspec import Meta

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=10**9)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
