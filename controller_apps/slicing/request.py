"""A request for a slice, and the template that fills in what it leaves out."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from flowhelm.core.documents import AnyCase, Document, Rate, Seconds, from_text
from topologies.model import Tier

SliceType = Annotated[Literal["embb", "urllc", "mmtc"], AnyCase]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$")]
HostName = Annotated[str, Field(max_length=64, description="A host's name, IP address or MAC address.")]
Price = Annotated[float, Field(ge=0, le=1e12)]

_SIGNALLING = 100_000


class Function(Document):
    kind: Annotated[Literal["amf", "smf", "upf"], AnyCase]
    cpu: float = Field(ge=0, le=1e9)
    backup_of: Name | None = Field(None, description="It is never placed on that function's node.")
    place: Tier | None = Field(None, description="Overrides the rule for the slice's type.")


class VirtualLink(Document):
    ends: tuple[Name, Name]
    bandwidth: Rate


class SliceGraph(Document):
    functions: dict[Name, Function] = Field(max_length=32)
    links: list[VirtualLink] = Field(default=[], max_length=128)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, function in self.functions.items():
            primary = self.functions.get(function.backup_of or "")
            if function.backup_of and (not primary or primary.backup_of or primary.kind != function.kind):
                raise ValueError(f"functions.{name}.backup_of must name a primary {function.kind}")
        for index, link in enumerate(self.links):
            if unknown := [end for end in link.ends if end not in self.functions]:
                raise ValueError(f"links.{index}: there is no function {unknown[0]!r}")
        if sum(f.kind == "upf" and not f.backup_of for f in self.functions.values()) != 1:
            raise ValueError("functions must hold exactly one upf that is no backup")
        return self

    @property
    def upf(self) -> str:
        return next(name for name, f in self.functions.items() if f.kind == "upf" and not f.backup_of)


class Snssai(Document):
    sst: int | None = Field(None, ge=0, le=255, description="1 for eMBB, 2 for URLLC and 3 for mMTC by default.")
    sd: (
        Annotated[str, Field(pattern=r"^[0-9a-f]{6}$"), from_text(lambda text: text.lower().removeprefix("0x"))] | None
    ) = None


class Template(NamedTuple):
    sst: int
    bandwidth: int
    upf_tiers: tuple[Tier, ...]  # In order of preference.
    graph: SliceGraph
    price: float | None = None


def _graph(cpu: dict[str, float], links: list[tuple[str, str]]) -> SliceGraph:
    functions = {
        name: {"kind": name[:3], "cpu": demand, "backup_of": name[:3] if name.endswith("-backup") else None}
        for name, demand in cpu.items()
    }
    return SliceGraph.model_validate(
        {"functions": functions, "links": [{"ends": e, "bandwidth": _SIGNALLING} for e in links]}
    )


# As in the paper: mMTC has the most AMFs, and only URLLC has backups.
TEMPLATES: dict[str, Template] = {
    "embb": Template(
        1,
        10_000_000,
        ("core", "edge"),
        _graph(dict.fromkeys(["amf", "amf2", "smf", "upf"], 5), [("amf", "smf"), ("amf2", "smf"), ("smf", "upf")]),
    ),
    "urllc": Template(
        2,
        2_000_000,
        ("edge",),
        _graph(
            dict.fromkeys(["amf", "smf", "upf", "amf-backup", "smf-backup", "upf-backup"], 5),
            [
                ("amf", "smf"),
                ("smf", "upf"),
                ("amf-backup", "smf-backup"),
                ("smf-backup", "upf-backup"),
                ("smf", "smf-backup"),
            ],
        ),
    ),
    "mmtc": Template(
        3,
        1_000_000,
        ("core",),
        _graph(
            dict.fromkeys(["amf", "amf2", "amf3", "smf", "upf"], 5),
            [("amf", "smf"), ("amf2", "smf"), ("amf3", "smf"), ("smf", "upf")],
        ),
    ),
}


class SliceRequest(Document):
    model_config = Document.model_config | {
        "json_schema_extra": {"examples": [{"type": "embb", "endpoints": ["h1", "h2"]}]}
    }

    type: SliceType
    endpoints: tuple[HostName, HostName]
    name: Name | None = Field(None, description="Unique among the slices. Made from the type if left out.")
    port: int | None = Field(
        None, ge=1, le=65535, description="Carry only TCP and UDP to this port of the second endpoint, and the replies."
    )
    bandwidth: Rate | None = Field(None, description="Payload in each direction. The template's if left out.")
    duration: Annotated[Seconds, Field(gt=0)] = 3600
    max_delay: Seconds | None = Field(None, description="One way, from endpoint to endpoint through the UPF.")
    price: Price | None = Field(None, description="What it earns each second, in any one currency.")
    snssai: Snssai = Snssai()
    graph: SliceGraph | None = Field(None, description="The template's if left out.")

    @model_validator(mode="after")
    def _check_sst(self) -> Self:
        for other, template in TEMPLATES.items():
            if self.snssai.sst == template.sst and other != self.type:
                raise ValueError(f"snssai.sst {template.sst} means {other}, but the type is {self.type}")
        return self

    def terms(self) -> "Terms":
        template = TEMPLATES[self.type]
        given: dict[str, Any] = self.model_dump(include={"type", "port", "duration", "max_delay", "price"})
        sst = template.sst if self.snssai.sst is None else self.snssai.sst
        return Terms(
            **given,
            bandwidth=self.bandwidth or template.bandwidth,
            snssai=Snssai(sst=sst, sd=self.snssai.sd),
            graph=self.graph or template.graph,
        )


class Terms(Document):
    """A request with nothing left out. It is stored whole, so a later template changes no admitted slice."""

    type: SliceType
    port: int | None
    bandwidth: int
    duration: float
    max_delay: float | None
    snssai: Snssai
    graph: SliceGraph
    price: float | None = None

    def allows_delay(self, seconds: float) -> bool:
        """A sum of delays that equals the bound meets it, however it was rounded."""
        return self.max_delay is None or seconds <= self.max_delay * (1 + 1e-9)

    def without_backups(self) -> "Terms":
        primaries = {name: function for name, function in self.graph.functions.items() if not function.backup_of}
        links = [link for link in self.graph.links if primaries.keys() >= set(link.ends)]
        return self.model_copy(update={"graph": SliceGraph(functions=primaries, links=links)})

    def tiers(self, name: str) -> tuple[Tier, ...]:
        """Where a function may run, in order of preference. The control plane runs on core nodes."""
        function = self.graph.functions[name]
        if function.place:
            return (function.place,)
        return TEMPLATES[self.type].upf_tiers if function.kind == "upf" else ("core",)
