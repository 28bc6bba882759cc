"""What an agent and a runner say to each other. docs/benchmarking.md describes it."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, RootModel

from edgekit._plan.schedule import Span


class Job(BaseModel):
    version: Literal[1] = 1
    bundle: str
    threads: int | None = None
    prompt_tokens: int = Field(ge=1)
    new_tokens: int = Field(ge=1)
    warmup: int = Field(ge=0, le=10_000)
    repeats: int = Field(ge=1, le=10_000)
    in_order: bool = False
    #: In each repeat of a model that is one graph.
    inferences: int = Field(default=40, ge=1, le=100_000)


class Loaded(BaseModel):
    event: Literal["loaded"] = "loaded"
    task: str = "text"
    target: str
    quant: str
    cpu: str
    threads: int
    context: int | None = None
    load_s: float
    reference_kl: float | None = None
    reference_error: float | None = None
    #: For a split prefill, the processor that each lane really runs on.
    lanes: dict[str, str] = {}


class Trial(BaseModel):
    event: Literal["trial"] = "trial"
    warmup: bool
    prompt_tokens: int
    #: Counts the first token, which comes out of prefill.
    new_tokens: int
    #: On the runner's monotonic clock.
    start_s: float
    first_token_s: float
    end_s: float
    #: The tasks of a split prefill.
    timeline: list[Span] = []
    #: What a vision-language model then took to encode one tile.
    tile_s: float | None = None


class Inferences(BaseModel):
    """One repeat of a model that is one graph. Each inference starts as the last one ends."""

    event: Literal["inferences"] = "inferences"
    warmup: bool
    start_s: float
    ends_s: list[float]


class Finished(BaseModel):
    event: Literal["finished"] = "finished"
    peak_rss_bytes: int | None


class Failed(BaseModel):
    event: Literal["failed"] = "failed"
    message: str
    exit_code: int


Event = Loaded | Trial | Inferences | Finished | Failed


class EventLine(RootModel[Annotated[Event, Field(discriminator="event")]]):
    pass
