"""How the cards of a job are taken to be connected, within a host and between hosts."""

from typing import NamedTuple

# The GPUs of one host, as in a DGX.
GPUS_PER_HOST = 8


class Link(NamedTuple):
    """A way to other cards, with what one card can send through it."""

    name: str
    gb_per_s: float


class Interconnect(NamedTuple):
    """How cards of one model are taken to be connected."""

    in_host: Link
    across_hosts: Link


# A card with NVLink is taken to be in its DGX. The others go through the host's memory, which halves PCIe's rate.
_ETHERNET = Link("100 Gb/s Ethernet", 12.5 / GPUS_PER_HOST)
ON_PCIE = {
    3: Interconnect(Link("PCIe 3", 8), _ETHERNET),
    4: Interconnect(Link("PCIe 4", 16), _ETHERNET),
    5: Interconnect(Link("PCIe 5", 32), _ETHERNET),
}
DGX_1 = Interconnect(Link("NVLink", 150), Link("InfiniBand", 6.25))
DGX_A100 = Interconnect(Link("NVLink", 300), Link("InfiniBand", 25))
DGX_H100 = Interconnect(Link("NVLink", 450), Link("InfiniBand", 50))
DGX_B200 = Interconnect(Link("NVLink", 900), Link("InfiniBand", 50))
