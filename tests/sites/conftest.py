import pytest
from support import until

import diel_ipy as dl

SITES = {"second": 2, "third": 1}


@pytest.fixture(scope="package")
def _sites():
    with dl.Cluster(2) as cluster:
        yield cluster


@pytest.fixture
def sites(_sites):
    """A cluster of two workers, with the sites "second" (two) and "third" (one)."""

    def all_are_up():
        """A site of the last test's may still be on its way out."""
        found = _sites.sites
        for name in (lacking := SITES.keys() - found.keys()):
            _sites.add_site(name, SITES[name], wait=False)
        return not lacking and {site.state for site in found.values()} == {"running"}

    until(all_are_up, limit=120)
    yield _sites
    _sites.cancel_all()
