def test_the_notebooks_cluster_can_be_had_as_an_object(shell, cluster):
    shell.cell("mine = %diel cluster")
    assert shell.user_ns["mine"] is cluster
