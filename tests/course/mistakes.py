"""By notebook: what students get wrong, as an edit of the solution, and what they must be told."""

UNSOLVED = {
    1: "the mean of its own rolls",
    2: "They part at seam 0",
    3: "no group 'salad'",
    4: "30 of the 30 numbers are still on the board",
    5: "must run 'shiver'",
    6: "must send its field",
    7: "Is the array carried?",
    8: "every swap crossed the link",
    9: "waits in recv",
    10: "--ntasks=3 gives 2 workers",
}

_MEAN = "diel.allreduce(rolls.sum()) / diel.allreduce(len(rolls))"
_SWAP = 'present = diel.comm.sendrecv(f"from {diel.rank}", dest=right, source=left)'

MISTAKES = {
    1: [
        (_MEAN, "diel.allreduce(rolls.mean()) / diel.size", "the mean of the means"),
        (_MEAN, "diel.comm.reduce(rolls.sum() / 100)", "answer only the root"),
        (_MEAN, "'three'", "rank 0 has three"),
        ("return rolls, mean", "return mean", "End main with: return rolls, mean"),
        ("rolls.sum()", "rols.sum()", "NameError: name 'rols'"),
        ("diel.allreduce(len(rolls))", "(diel.rank or diel.allreduce(1))", "DeadlockError"),
    ],
    2: [
        ("sendrecv(grid[-2]", "sendrecv(grid[-1]", "Your own outer rows are"),
        ("    return new", "", "Let main return its rows"),
    ],
    3: [
        ("wash dress --after shop", "dress wash --after shop", "wash, and then dress"),
        ("wash dress --after shop", "wash dress", "before it is bought"),
        ("wash dress --after shop", "wash dress --after bread", "need not wait for bake"),
        ("season bread salad", "soup bread salad", "does not wait for salt"),
    ],
    4: [
        ("tuples.take", "tuples.read", "ModuleError"),
        ('"number", ...', '"number", int', "DeadlockError"),
        ("n, turns(n))", "turns(n))", "has 0 answers"),
        ("n, turns(n))", "n, turns(n) + 1)", "and your answer is"),
    ],
    5: [
        ("hours[:, 1]", "hours[:, 0]", "You counted those outside"),
        ("house energy shiver", "shiver house", "after 'house' has written"),
    ],
    6: [
        ("- loss * wax.local", "", "loses no heat"),
        ("- loss * wax.local", "+ loss * wax.local", "Is the new term negative"),
    ],
    7: [
        ("[coins, calendar]", "[coins]", "makes a new calendar"),
        ("coins.indices[0] + 1", "1", "should have 100, 200"),
        ("--size 1:3", "--size 3", "has a fixed size"),
    ],
    8: [
        ("site=far", "site=local", "They need four workers"),
        ("site=far", "site=moon", "moon"),
    ],
    9: [
        (_SWAP, "diel.comm.send(0, right); present = diel.comm.recv()", "waits in send"),
        ("dest=right, source=left", "dest=left, source=right", "should return 'from 2'"),
    ],
    10: [
        ("#SBATCH --ntasks=4", "", "asks for no processes"),
        (" --save long.h5", "", "did not write long.h5"),
        (" --set steps=900", "", "did not have 900 steps"),
        ('mpiexec -n "$SLURM_NTASKS" diel run study', "diel run stduy", "ended with status 2"),
    ],
}
