"""The model and settings of a simulation. Loading a problem needs them, but not HDF5."""

from pydantic import BaseModel, ConfigDict


class SimulationConfig(BaseModel):
    """Everything except the input that determines a trace. Field names are stored keys."""

    model_config = ConfigDict(frozen=True)

    name: str
    hash: str
    stop_time: float
    sample_interval: float
    interface: str
    ignored: tuple[str, ...] = ()

    def format_hash_text(self) -> str:
        """The text that stored fingerprints hash. Changing it stops runs from resuming."""
        keys = "name", "hash", "stop_time", "sample_interval", "interface", "ignored"
        return f"Setup({', '.join(f'{key}={getattr(self, key)!r}' for key in keys)})"
