"""Each host's links: from a hint, an nccl-tests fit or `nvidia-smi topo -m`, or else as its accelerator is sold."""

from collections.abc import Mapping
from typing import Any

from pyplan.io.clusters.collectives import add_measured_links
from pyplan.io.clusters.facts import Facts, Host, Wiring
from pyplan.io.clusters.survey import Survey, brief_hosts, names_by_kind
from pyplan.spec.cluster import INTERCONNECT_LATENCY, NETWORK_LATENCY, is_racked, standard_group
from pyplan.spec.hardware import Accelerator, Link
from pyplan.spec.wording import bit_rate

# One NVLink, each way. Blackwell's are twice as fast.
_NVLINK_RATE = 25e9
_PCIE_RATES = (32e9, 64e9)


def add_wiring(survey: Survey, files: list[Facts], hints: Mapping[str, Any]) -> None:
    wirings = [facts for facts in files if facts.wiring]
    applied, uncounted = set(), []
    for host, names in names_by_kind(survey.hosts).items():
        devices = host.devices or hints.get("devices")
        facts = next((f for f in wirings if f.wiring and devices in (None, f.wiring.devices)), None)
        applied.add(facts)
        wiring = facts.wiring if facts else None
        sheet = host.accelerator or _chosen(survey, host.candidates, wiring)
        devices = devices or (wiring.devices if wiring else sheet.devices_per_host if sheet else None)
        if not (host.devices or wiring or "devices" in hints):
            uncounted += [] if sheet else names
            survey.assumed += [f"A host of {sheet.name} is taken to have {devices} devices."] if sheet else []
        host = host._replace(products=() if sheet else host.products, candidates=(), accelerator=sheet, devices=devices)
        survey.hosts |= dict.fromkeys(names, _wired(survey, host, wiring) if wiring else host)
    survey.assumed += [f"{f.source} is not used: it fits no further host." for f in wirings if f not in applied]
    if uncounted:
        survey.missing.append(f"The devices of {brief_hosts(uncounted)}. Add +devices=8, or the accelerator.")
    if "devices" in hints and not any(host.devices == hints["devices"] for host in survey.hosts.values()):
        survey.assumed.append("The hint on devices is not used: the files count them.")
    add_measured_links(survey, files)
    _add_usual(survey, hints)
    for tier in ("across_switches", "across_pods"):
        if tier in hints:
            survey.set_tier(None, tier, Link(NETWORK_LATENCY, hints[tier]))
    places = {(host.site, host.pod, host.switch) for host in survey.hosts.values()}
    tiered = any(site.across_switches or site.across_pods for site in survey.sites.values())
    if len(places) > len({place[0] for place in places}) and not tiered:
        survey.assumed.append("The network is taken to be as fast across switches. If not, add +across_switches=RATE.")


def _chosen(survey: Survey, sheets: tuple[Accelerator, ...], wiring: Wiring | None) -> Accelerator | None:
    """A host whose devices are not all joined holds PCIe cards."""
    if wiring and wiring.domain < wiring.devices:
        sheets = tuple(sheet for sheet in sheets if "SXM" not in sheet.name) or sheets
    if len(sheets) > 1:
        others = " or ".join(sheet.name for sheet in sheets[1:])
        survey.assumed.append(f"{sheets[0].name} is taken, not {others}. To choose, add one such as +{sheets[1].name}.")
    return sheets[0] if sheets else None


def _wired(survey: Survey, host: Host, wiring: Wiring) -> Host:
    sheet = host.accelerator
    if is_racked(sheet):  # The matrix does not show the rest of a rack.
        return host
    if wiring.domain > 1:
        fast = sheet and sheet.family in ("blackwell", "gb200")
        host = host._replace(domain=wiring.domain)
        rate = wiring.nvlinks * _NVLINK_RATE * (2 if fast else 1)
        if wiring.domain < wiring.devices:
            survey.assumed.append(f"NVLink joins groups of {wiring.domain}. Between them the network's rate is taken.")
    else:
        rate = (
            sheet.interconnect_bandwidth if sheet and sheet.interconnect_bandwidth <= _PCIE_RATES[1] else _PCIE_RATES[0]
        )
        survey.assumed += [f"There is no NVLink, so PCIe is taken at {rate / 1e9:g} GB/s."] * (wiring.devices > 1)
    cards = min(wiring.cards / wiring.devices, 1) if wiring.cards else None
    return host._replace(interconnect=Link(INTERCONNECT_LATENCY, rate), cards_per_device=cards)


def _add_usual(survey: Survey, hints: Mapping[str, Any]) -> None:
    kinds = names_by_kind(survey.hosts)
    if any(is_racked(host.accelerator) for host in kinds):
        # A rack's domain is a run of hosts, so they must stand together.
        survey.hosts = {name: host for host, names in kinds.items() for name in names}
    for host, names in kinds.items():
        if "interconnect" in hints:
            host = host._replace(interconnect=Link(INTERCONNECT_LATENCY, hints["interconnect"]))
        if rate := hints.get("network_per_device") or (
            host.devices and hints.get("network_per_host", 0) / host.devices
        ):
            host = host._replace(network=Link(NETWORK_LATENCY, rate))
        if host.accelerator and host.devices:
            usual = standard_group(host.accelerator, tuple(names), host.devices)
            network = Link(NETWORK_LATENCY, usual.network.bandwidth * (host.cards_per_device or 1))
            domain = host.domain or usual.domain_devices
            taken = [f"{usual.interconnect.bandwidth / 1e9:g} GB/s between devices"] * (not host.interconnect)
            taken += [f"domains of {domain} devices"] * (not host.domain and domain > host.devices)
            taken += [f"{bit_rate(network.bandwidth)} of network per device"] * (not host.network)
            survey.assumed += [f"{host.accelerator.name} hosts: {', '.join(taken)}."] if taken else []
            links = {"interconnect": host.interconnect or usual.interconnect, "network": host.network or network}
            host = host._replace(domain=domain, interconnect=links["interconnect"], network=links["network"])
        survey.hosts |= dict.fromkeys(names, host._replace(cards_per_device=None))
