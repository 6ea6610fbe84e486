"""A static group as users write it."""

from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field

from controller_apps.multicast.messages import as_text, is_routed
from flowhelm.core.documents import Document, Seconds
from flowhelm.core.errors import InputError


def group_address(text: str) -> str:
    try:
        address = ip_address(text.strip())
    except ValueError:
        address = None
    if address is None or not address.is_multicast:
        raise InputError(f"{text[:50]!r} is not a multicast address, such as 239.1.1.1 or ff15::1")
    if not is_routed(address.packed):
        raise InputError(f"{address} is link-local, and so reaches every host already")
    return as_text(address.packed)


class GroupRequest(Document):
    group: Annotated[str, AfterValidator(group_address)] = Field(examples=["239.1.1.1"])
    members: list[str] = Field(
        default=[], max_length=4096, description="Hosts, or ports such as `s1:3`, that get the group without joining."
    )
    sources: list[str] = Field(
        default=[], max_length=64, description="Hosts whose trees stand ready. The members then get no other source."
    )
    max_delay: Seconds | None = Field(None, description="From a source to each member, also to those that join.")
