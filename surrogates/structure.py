"""Prior knowledge of the plant's structure: the ``[structure]`` table of a problem file."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

from specs.stl.parser import parse_term


class ComponentStructure(BaseModel):
    """States that switch together."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    states: tuple[str, ...] = Field(min_length=1)
    modes: int = Field(default=1, ge=1, le=32, description="Upper bound on the mode count.")
    reads: tuple[str, ...] | None = Field(
        default=None,
        description="Variables that its flows and guards read besides its states. Default: all.",
    )


class Structure(BaseModel):
    """The plant's components and known dynamics. Both are optional."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    components: tuple[ComponentStructure, ...] = ()
    known: dict[str, str] = Field(
        default={}, description="By state, the part of its derivative that is known in every mode."
    )

    def list_names(self, include_components: bool) -> set[str]:
        """Return the variables that ``known`` names and, if asked, those that components do."""
        names = set(self.known).union(*(parse_term(text).signals for text in self.known.values()))
        parts = self.components if include_components else ()
        return names.union(*((*part.states, *(part.reads or ())) for part in parts))

    @field_validator("known")
    @classmethod
    def _validate_expressions(cls, known: dict[str, str]) -> dict[str, str]:
        for expression in known.values():
            parse_term(expression)
        return known
