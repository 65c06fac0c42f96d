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

    for name in SITES.keys() - _sites.sites.keys():
        _sites.add_site(name, SITES[name], wait=False)
    until(lambda: {site.state for site in _sites.sites.values()} == {"running"}, limit=120)
    yield _sites
    _sites.cancel_all()
