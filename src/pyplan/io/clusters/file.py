"""pyplan's own cluster file: hosts, sites and links, in YAML or JSON."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from pyplan.errors import quoted, suggestion
from pyplan.io.accelerator_names import find_accelerator
from pyplan.io.clusters.file_schema import (
    AcceleratorEntry,
    ClusterFile,
    HostsEntry,
    InterconnectEntry,
    LinkEntry,
    SiteEntry,
)
from pyplan.io.clusters.shorthand import usual_wiring
from pyplan.io.document import Document
from pyplan.io.schema import validate
from pyplan.io.versions import check_version
from pyplan.spec.checks import require_whole
from pyplan.spec.cluster import (
    INTERCONNECT_LATENCY,
    MAX_DEVICES,
    NETWORK_LATENCY,
    Cluster,
    Connection,
    HostGroup,
    Site,
    standard_group,
)
from pyplan.spec.hardware import Accelerator, Link
from pyplan.spec.hostlist import numbered_hosts

UNSHARED_LINKS = "Each pair of hosts gets a link's bandwidth. If all share it, write total_bandwidth."


def parse_cluster(document: Document) -> Cluster:
    check_version(document)
    file = validate(document, ClusterFile)
    own, groups, hosts, devices = own_accelerators(document), [], 0, 0
    assumptions: list[str | None] = list(file.assumptions)
    for index, entry in enumerate(file.hosts):
        with document.blaming("hosts", index, "accelerator"):
            accelerator, assumed = find_accelerator(entry.accelerator, own)
        with document.blaming("hosts", index):
            devices += (entry.count or len(entry.names or ())) * (entry.devices or accelerator.devices_per_host)
            require_whole("devices", devices, most=MAX_DEVICES)
            groups.append(_group(entry, accelerator, first=hosts))
        hosts += len(groups[-1].names)
        says_all = (
            entry.devices
            and (entry.interconnect or entry.devices == 1)
            and (entry.network_per_device or entry.network_per_host)
        )
        assumptions += [assumed, None if says_all else usual_wiring(groups[-1], several=True)]
    with document.blaming():
        cluster = Cluster(groups=tuple(groups))
    if "" in cluster.site_names and len(cluster.site_names) > 1:
        unplaced = next(index for index, group in enumerate(groups) if not group.site)
        raise document.error(("hosts", unplaced, "site"), "is missing, though other hosts have one.")
    site_links, host_links = _links(document, file.links, cluster)
    if any(not link.shared for link in site_links) and not any(site.uplink for site in file.sites):
        assumptions.append(UNSHARED_LINKS)
    if bare := re.search(r":\s*+(\d++\s*+[GT])\s*[,}\n]", document.text[:100_000]):
        assumptions.append(f"A network rate such as {bare[1]} is taken in bits a second.")
    return replace(
        cluster,
        sites=tuple(_sites(document, file.sites, cluster)),
        site_links=site_links,
        host_links=host_links,
        assumptions=tuple(dict.fromkeys(filter(None, assumptions))),
    )


def own_accelerators(document: Document) -> dict[str, Accelerator]:
    """The data sheets that a cluster file defines."""
    own: dict[str, Accelerator] = {}
    for index, entry in enumerate(validate(document, ClusterFile).accelerators):
        with document.blaming("accelerators", index):
            if entry.name in own:
                raise ValueError(f"{quoted(entry.name)} is defined twice.")
            own[entry.name] = _accelerator(entry)
    return own


def _accelerator(entry: AcceleratorEntry) -> Accelerator:
    figures = entry.model_dump(exclude={"like"}, exclude_none=True)
    if not entry.like and (
        missing := [name for name in ("memory", "memory_bandwidth", "flops") if name not in figures]
    ):
        raise ValueError(f"{missing[0]} is missing. Give it, or name a built-in accelerator under `like`.")
    if "memory" in figures:
        figures["memory_bytes"] = figures.pop("memory")
    return (
        replace(find_accelerator(entry.like)[0], **figures) if entry.like else Accelerator(family=entry.name, **figures)
    )


def _link(entry: InterconnectEntry | None, usual_latency: float, parts: int = 1) -> Link | None:
    if entry is None:
        return None
    return Link(usual_latency if entry.latency is None else entry.latency, entry.bandwidth / parts, entry.measured)


def _group(entry: HostsEntry, accelerator: Accelerator, first: int) -> HostGroup:
    names = entry.names or numbered_hosts(entry.count or 0, first)
    usual = standard_group(accelerator, names, entry.devices or accelerator.devices_per_host, entry.site or "")
    per_host = _link(entry.network_per_host, NETWORK_LATENCY, usual.devices_per_host)
    return replace(
        usual,
        interconnect=_link(entry.interconnect, INTERCONNECT_LATENCY) or usual.interconnect,
        network=_link(entry.network_per_device, NETWORK_LATENCY) or per_host or usual.network,
        domain_devices=entry.domain or usual.domain_devices,
        speed=entry.speed,
        pod=entry.pod or "",
        switch=entry.switch or "",
    )


def _sites(document: Document, entries: list[SiteEntry], cluster: Cluster) -> Iterator[Site]:
    unseen = set(cluster.site_names)
    for index, entry in enumerate(entries):
        with document.blaming("sites", index):
            if entry.name not in unseen:
                cause = "is listed twice" if entry.name in cluster.site_names else "is the site of no host"
                raise ValueError(f"{quoted(entry.name)} {cause}.")
            unseen.remove(entry.name)
            tiers = {name: _link(getattr(entry, name), NETWORK_LATENCY) for name in ("across_switches", "across_pods")}
            site = Site(name=entry.name, uplink_bandwidth=entry.uplink, **tiers)
        yield site


def _links(
    document: Document, entries: list[LinkEntry], cluster: Cluster
) -> tuple[tuple[Connection, ...], tuple[Connection, ...]]:
    """Those between sites, and those between hosts."""
    sites = set(cluster.site_names)
    found: dict[bool, dict[tuple[str, str], Connection]] = {True: {}, False: {}}
    for index, entry in enumerate(entries):
        with document.blaming("links", index):
            source, target = entry.between or (entry.source or "", entry.target or "")
            joins_sites = {source, target} <= sites
            _check_ends(source, target, cluster, joins_sites, shared=entry.total_bandwidth is not None)
            if (source, target) in found[joins_sites] or (entry.between and (target, source) in found[joins_sites]):
                raise ValueError(f"the link from {quoted(source)} to {quoted(target)} is given twice.")
            latency = (entry.round_trip or 0) / 2 if entry.latency is None else entry.latency
            link = Link(latency, entry.bandwidth or entry.total_bandwidth or 0, measured=True)
            found[joins_sites][source, target] = Connection(
                source=source, target=target, link=link, shared=entry.bandwidth is None
            )
    for pair in combinations(cluster.site_names, 2):
        if pair not in found[True] and pair[::-1] not in found[True]:
            raise document.error(["links"], f"there is none between the sites {quoted(pair[0])} and {quoted(pair[1])}.")
    return tuple(found[True].values()), tuple(found[False].values())


def _check_ends(source: str, target: str, cluster: Cluster, joins_sites: bool, shared: bool) -> None:
    if source == target:
        raise ValueError(f"both ends are {quoted(source)}. Inside a site, the hosts' network sets the rate.")
    if joins_sites:
        return
    for end in (source, target):
        if end not in cluster.host_numbers and end not in cluster.site_names:
            hint = suggestion(end, (*filter(None, cluster.site_names), *cluster.hosts[:8]))
            raise ValueError(f"{quoted(end)} is neither a site nor a host. {hint}")
    if not {source, target} <= cluster.host_numbers.keys():
        raise ValueError("a link joins two sites or two hosts, not one of each.")
    if shared:
        raise ValueError("total_bandwidth is for links between sites. Write bandwidth.")
