"""Matching hosts across files, which may name one by its address, or with or without its domain."""

from collections.abc import Collection, Iterable

from pyplan.io.clusters.facts import Facts


class HostFinder:
    """Finds the one among `hosts` that a name stands for. The `files` say which addresses go with which names."""

    def __init__(self, hosts: Collection[str], files: Iterable[Facts]) -> None:
        self._hosts = hosts
        self._short: dict[str, str | None] = {}
        for name in hosts:
            self._short[_short(name)] = None if _short(name) in self._short else name
        self._others: dict[str, list[str]] = {}
        for address, name in (alias for facts in files for alias in facts.aliases.items()):
            self._others.setdefault(address, []).append(name)
            self._others.setdefault(name, []).append(address)

    def find(self, name: str) -> str | None:
        if name in self._hosts:
            return name
        near = self._others.get(name, [])[:8]
        options = (name, *near, *(far for other in near for far in self._others[other][:8]))
        return next(filter(None, (o if o in self._hosts else self._short.get(_short(o)) for o in options)), None)


def _short(name: str) -> str:
    return name.lower() if name.replace(".", "").isdecimal() else name.lower().partition(".")[0]
