import pytest

from cuops.bench import catalog, recsys_workloads, serving_workloads
from cuops.bench.measure import measure
from cuops.bench.peers import installed_peers
from tests.closeness import cases

SMALL = {
    task.name: task
    for task in (full.at_most(1_000_000) for full in (*recsys_workloads.workloads(), *serving_workloads.workloads()))
}


@pytest.mark.only_on("cpu", "cuda")
@pytest.mark.parametrize("name", cases([*SMALL][:1], [*SMALL][1:]))
def test_every_contender_passes_its_check(device, name):
    peers = installed_peers(device.backend, None)
    found = measure(SMALL[name], device.backend, peers, rounds=1)
    assert found.errors == {}
    assert found.seconds.keys() == {"cuops", *(peer.name for peer in peers if peer.name in SMALL[name].peers)}


@pytest.mark.slow
@pytest.mark.only_on("simulator")
@pytest.mark.parametrize("name", SMALL)
def test_a_rehearsal_of_the_gpus_path(device, name):
    found = measure(SMALL[name].at_most(100_000), device.backend, [], rounds=1)
    assert (found.errors, list(found.seconds)) == ({}, ["cuops"])


def test_the_tuner_meets_every_recommender_kernel():
    families = {type(kernel).__name__ for task in SMALL.values() for kernel in task.kernels()}
    wanted = {"AlsConjugateGradients", "AlsCholesky", "Bpr", "PairDot", "SampleNegatives", "GatherSum"}
    assert families >= {f"{name}Kernel" for name in wanted}
    assert {task.op for task in SMALL.values()} <= {workload.op for workload in catalog.select()}
