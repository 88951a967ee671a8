"""The links that nccl-tests runs measured: within a domain, between hosts, or across switches or pods."""

from typing import Any

from pyplan.cost.constants import Constants
from pyplan.io.clusters.facts import Collective, Facts, Host
from pyplan.io.clusters.host_finder import HostFinder
from pyplan.io.clusters.survey import Survey
from pyplan.io.units import parse_seconds
from pyplan.spec.cluster import INTERCONNECT_LATENCY, NETWORK_LATENCY
from pyplan.spec.hardware import Accelerator, Link


def add_measured_links(survey: Survey, files: list[Facts]) -> None:
    """A fit holds for every host with the same accelerator. The run on the most ranks comes last, and wins."""
    known = HostFinder(survey.hosts, files)
    fits: dict[tuple[Accelerator | None, str], tuple[Collective, Link]] = {}
    tiers: list[tuple[Host, str, Collective, Link]] = []
    alike = len({host.accelerator for host in survey.hosts.values()}) == 1
    for run in sorted((run for facts in files for run in facts.collectives), key=lambda run: run.ranks):
        hosts = [survey.hosts[name] for name in filter(None, map(known.find, run.hosts))]
        if not hosts and alike:
            hosts = [next(iter(survey.hosts.values()))]
        if not hosts or len({host.site for host in hosts}) > 1:
            survey.assumed.append(f"{run.source} is not used: its hosts are not those of one site here.")
            continue
        sheet, switches = hosts[0].accelerator, len({(host.pod, host.switch) for host in hosts})
        racked = sheet and sheet.devices_per_host < sheet.domain_devices >= run.ranks and switches == 1
        domains = 1 if racked else max(len(run.hosts), run.ranks // (hosts[0].domain or run.ranks))
        link = _link(run, domains)
        if switches > 1:
            tiers.append((hosts[0], "across_pods" if len({h.pod for h in hosts}) > 1 else "across_switches", run, link))
        elif domains == 1 or len(run.hosts) > 1:
            fits[sheet, "interconnect" if domains == 1 else "network"] = run, link
        else:
            survey.assumed.append(f"{run.source} is not used: it crosses between NVLink's groups in one host.")
    within_a_switch = set(fits)
    for host, tier, run, link in tiers:
        if (host.accelerator, "network") in within_a_switch:
            survey.set_tier(host.site, tier, link)
        else:
            fits[host.accelerator, "network"] = run, link
    for (sheet, part), (run, link) in fits.items():
        change: dict[str, Any] = {part: link}
        survey.hosts |= {n: h._replace(**change) for n, h in survey.hosts.items() if h.accelerator == sheet}
        survey.assumed.append(f"The {part} that {run.source} measured is taken for all hosts of that kind.")


def _link(run: Collective, domains: int) -> Link:
    """The inverse of the cost model's ring, in which a domain's ranks pool their network cards."""
    rate = float(f"{run.bus_bandwidth / (run.ranks / domains if domains > 1 else 1):.4g}")
    latency = NETWORK_LATENCY if domains > 1 else INTERCONNECT_LATENCY
    if run.seconds is not None:
        one_pass, hops = run.seconds / run.passes, run.ranks - 1
        crossings = domains - 1 or hops
        usual = Constants.collective_seconds + hops * Constants.hop_seconds + (hops - crossings) * INTERCONNECT_LATENCY
        # NCCL's trees take fewer hops than a ring, and may leave nothing once the usual costs are taken off.
        latency = parse_seconds(f"{max((one_pass - usual) / crossings, one_pass / hops) * 1e6:.3g}us")
    return Link(min(latency, 3600), min(max(rate, 1), 1e16), measured=True)
