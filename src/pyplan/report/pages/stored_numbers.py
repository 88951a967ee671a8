"""The numbers of a stored result. Within these bounds, no sum or scale overflows."""

from typing import Annotated

from pydantic import Field

Amount = Annotated[float, Field(ge=0, le=1e150)]
Index = Annotated[int, Field(ge=0, le=2**53)]
