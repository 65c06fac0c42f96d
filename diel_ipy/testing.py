"""A pytest plugin for testing your own modules. In `conftest.py`, write:

pytest_plugins = ["diel_ipy.testing"]
"""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from diel_ipy.cluster import Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("diel_workers", "the size of the shared cluster; by default it grows as needed")


@pytest.fixture(scope="session")
def _diel_shared_cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    workers = pytestconfig.getini("diel_workers")
    with Cluster(int(workers) if workers else None) as cluster:
        yield cluster


@pytest.fixture
def diel_cluster(_diel_shared_cluster: Cluster) -> Iterator[Cluster]:
    """One cluster for all tests. Runs that a test leaves behind are cancelled."""
    yield _diel_shared_cluster.start()
    _diel_shared_cluster.cancel_all()
