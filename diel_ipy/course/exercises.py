"""One check for each notebook. It returns what was achieved, or raises `NotYet` with a hint."""

from __future__ import annotations

import random
from pathlib import Path

import numpy as np

from diel_ipy import jacobi
from diel_ipy.course import job_script
from diel_ipy.course.attempt import Attempt, NotYet, equal, pairs
from diel_ipy.errors import DeadlockError, ModuleError, counted
from diel_ipy.records import load_run


def mean_of_rolls(attempt: Attempt) -> str:
    # With a fixed seed, no wrong method is right by luck.
    results = pairs(attempt.run("dice", seed=1).results["dice"], "rolls, mean")
    try:
        rolls = [np.asarray(mine, float).ravel() for mine, _ in results]
    except (TypeError, ValueError):
        raise NotYet("Each rank must return its rolls first, and then the mean.") from None
    wanted, own = np.concatenate(rolls).mean(), [mine.mean() for mine in rolls]
    for rank, (_, mean) in enumerate(results):
        if equal(mean, wanted):
            continue
        if equal(mean, own[rank]):
            hint = "That is the mean of its own rolls. Which collective adds up over all ranks?"
        elif equal(mean, np.mean(own)):
            hint = "That is the mean of the means, but some ranks rolled more dice than others."
        elif mean is None:
            hint = "reduce and gather answer only the root. Which call answers every rank?"
        else:
            hint = "Divide the sum of all rolls by the number of all rolls."
        raise NotYet(f"The mean is {wanted:g}, but rank {rank} has {mean!s:.40}.\n{hint}")
    return f"All {len(results)} ranks know that the mean is {wanted:g}."


def exchange_by_hand(attempt: Attempt) -> str:
    n, steps = 25, 120
    start = np.zeros((n + 2, n + 2))
    start[:, 0] = 100.0
    run = attempt.run("by_hand", settings={"n": n, "steps": steps})
    if not (verdict := jacobi.check(run.results["by_hand"], start, steps=steps)):
        raise NotYet(f"{verdict}\nYour own outer rows are grid[1] and grid[-2].")
    return str(verdict)


def salad_and_serving(attempt: Attempt) -> str:
    attempt.need("shop", "season", "bread", "wash", "dress", "serve")
    salad = attempt.flow.groups.get("salad")
    if salad is None:
        raise NotYet("There is no group 'salad'. Declare it as 'soup' was, with %diel group.")
    if salad.modules != ("wash", "dress"):
        raise NotYet(f"The salad has {', '.join(salad.modules)}. It needs wash, and then dress.")
    groups = attempt.flow.plan().groups

    def done_by_the_end_of(number: int) -> set[str]:
        return set(groups[number].modules).union(*map(done_by_the_end_of, groups[number].after))

    def before(module: str) -> set[str]:
        number, group = next((n, g) for n, g in enumerate(groups) if module in g.modules)
        return done_by_the_end_of(number) - set(group.modules[group.modules.index(module) :])

    if "shop" not in before("wash"):
        raise NotYet("The salad could be washed before it is bought. It needs an --after.")
    if needless := before("wash") - {"shop"}:
        raise NotYet(f"The salad need not wait for {', '.join(sorted(needless))}.")
    if late := {"salt", "bake", "dress"} - before("serve"):
        raise NotYet(
            f"'serve' does not wait for {', '.join(sorted(late))}."
            "\nPut it in a group of its own. --after takes several groups."
        )
    [ring] = [ring for ring in attempt.run("serve").rings if ring.module == "wash"]
    return f"Dinner is served, and worker {ring.workers[0]} made the salad."


def collatz_farm(attempt: Attempt) -> str:
    attempt.need("collatz")
    numbers = random.sample(range(2, 10_000), 30)
    tasks = [("number", n) for n in [*numbers, *[None] * attempt.flow.modules["collatz"].size]]
    # The small space soon ends a farm that answers the same number for ever.
    left = attempt.run("collatz", tuples=tasks, tuple_memory=200_000).tuples
    if waiting := [n for n in numbers if ("number", n) in left]:
        raise NotYet(
            f"{len(waiting)} of the {len(numbers)} numbers are still on the board."
            '\nIn a loop, take("number", ...) until the number is None.'
        )
    answers = [fields[1:] for fields in left if len(fields) == 3 and str(fields[0]) == "turns"]
    for n in numbers:
        given = [turns for number, turns in answers if equal(number, n)]
        if len(given) != 1:
            raise NotYet(
                f"The number {n} has {counted(len(given), 'answer')}."
                '\nFor each that you take, put("turns", n, turns(n)) once.'
            )
        if not equal(given[0], _turns(n)):
            raise NotYet(f"{n} takes {_turns(n)} turns, and your answer is {given[0]!r:.40}.")
    return f"Each of the {len(numbers)} numbers was answered once, and rightly."


def _turns(n: int) -> int:
    return 0 if n == 1 else 1 + _turns(3 * n + 1 if n % 2 else n // 2)


def cold_hours(attempt: Attempt) -> str:
    attempt.need("study", "shiver")
    order = attempt.flow.groups["study"].modules
    if "shiver" not in order or "house" not in order[: order.index("shiver")]:
        raise NotYet("The group 'study' must run 'shiver', after 'house' has written its file.")
    counts = attempt.run("study").results["shiver"]
    for member, count in enumerate(counts):
        file = Path(f"member-{member}", "case-0", "hours.csv")
        if not file.is_file():
            raise NotYet(f"There is no {file}. Keep the sweeps, and --splitdir case.")
        outside, inside, _ = np.loadtxt(file, delimiter=",", skiprows=1).T
        if not equal(count, wanted := (inside < 18).sum()):
            mixed_up = equal(count, (outside < 18).sum())
            hint = "You counted those outside." if mixed_up else "See how 'energy' reads the file."
            raise NotYet(
                f"Member {member} has {wanted:,} cold hours, but 'shiver' gave {count!s:.40}."
                f"\n{hint}"
            )
    return f"The members have from {min(counts):,} to {max(counts):,} cold hours."


def cooling_wax(attempt: Attempt) -> str:
    n, k, loss, end = 15, 40.0, 30.0, 0.025
    try:
        run = attempt.run("metal", "wax", settings={"n": n, "loss": loss})
    except DeadlockError as error:
        raise NotYet(
            f"In each step, the wax must send its field and receive the metal's.\n\n{error}"
        ) from None
    x = np.arange(1, n + 1) / (n + 1)
    fields = np.array([run.field("metal"), run.field("wax")])

    def error_with(loss: float) -> float:
        rates, modes = np.linalg.eigh([[-5 * np.pi**2 - k, k], [k, -k - loss]])
        heights = modes @ (np.exp(rates * end) * modes[0])
        exact = np.einsum("f,i,j", heights, np.sin(np.pi * x), np.sin(2 * np.pi * x))
        return float(abs(fields - exact).max())

    if (worst := error_with(loss)) < 0.01:
        return f"Both fields are within {worst:.2g} of the exact ones, on {n} x {n} points."
    if error_with(0) < 0.01:
        raise NotYet("The coupling works, but this wax loses no heat. Use the setting 'loss'.")
    raise NotYet(
        f"The fields are up to {worst:.2g} from the exact ones."
        "\nDo you wait() for the metal's field? Is the new term negative, and multiplied by dt?"
    )


def safe_savings(attempt: Attempt) -> str:
    days = 100
    run = attempt.begin("savings", settings={"days": days})
    try:
        run.pause()
        for size in (2, 1, 3):
            if run.state == "paused":
                run.resize("savings", size)
            while run.state == "paused" and [len(ring.workers) for ring in run.rings] != [size]:
                run.step()
        run.resume()
        results = pairs(attempt.finish(run).results["savings"], 'calendar["days"], coins.gather()')
    except ModuleError as error:
        raise NotYet(
            "A resize broke it. Is the array carried? Is anything worked out before the loop that"
            f" depends on the size?\n\n{error}"
        ) from None
    finally:
        run.cancel()
    if not (sizes := [len(workers) for _, workers in run.rings[0].sizes]):
        raise NotYet("It could not be resized. Keep the loop over diel.steps(days).")
    for rank, (seen, _) in enumerate(results):
        if not equal(seen, days):
            raise NotYet(
                f"Rank {rank} counted {seen!s:.40} of the {days} days."
                "\nA rank that joins makes a new calendar, unless that is carried."
            )
    if not equal(coins := results[0][1], days * np.arange(1, 13)):
        raise NotYet(f"The savers should have {days}, {2 * days} ... coins, not {coins!s:.200}.")
    return f"It ran on {', '.join(map(str, sizes))} ranks in turn, and lost no coin and no day."


def placing(attempt: Attempt) -> str:
    rings = attempt.run("sea", "land", "weather").rings
    sites = {ring.module: ring.site for ring in rings}
    if sites["sea"] != sites["land"]:
        raise NotYet(
            f"'sea' ran on {sites['sea']} and 'land' on {sites['land']}, so every swap crossed the"
            " link.\nModules that talk at each step belong on one site."
        )
    if sites["weather"] == sites["sea"]:
        raise NotYet(f"All three ran on {sites['sea']}. They need four workers, and it has two.")
    return f"'sea' and 'land' talked within {sites['sea']}, and 'weather' had {sites['weather']}."


def broken_circle(attempt: Attempt) -> str:
    try:
        presents = attempt.run("circle", strict_sends=True).results["circle"]
    except DeadlockError as error:
        raise NotYet(
            f"If all ranks begin with the same wait, none can end it.\n\nDeadlockError: {error}"
        ) from None
    for rank, present in enumerate(presents):
        if str(present) != (wanted := f"from {(rank - 1) % len(presents)}"):
            raise NotYet(f"Rank {rank} should return {wanted!r}, not {present!r:.40}.")
    return "Each rank has its present, and no send relied on MPI to keep it."


def own_job(attempt: Attempt) -> str:
    script, record = Path("long.sh"), Path("long.h5")
    if (tasks := job_script.tasks(script)) != 4:
        raise NotYet(
            f"--ntasks={tasks} gives {counted(max(tasks - 1, 0), 'worker')}, and we want 3."
            "\nOne of the processes is the executive."
        )
    earlier = record.exists() and record.stat().st_mtime_ns
    job_script.play(script)
    if not record.exists() or record.stat().st_mtime_ns == earlier:
        raise NotYet(f"The job ran, but did not write {record}. See how job.sh keeps its record.")
    run = load_run(record)
    if (workers := len({worker for ring in run.rings for worker in ring.workers})) != 3:
        raise NotYet(f'It ran on {counted(workers, "worker")}. Keep mpiexec -n "$SLURM_NTASKS".')
    if not any(row.get("steps") == 900 for row in run.table()):
        raise NotYet("The walks did not have 900 steps. See how job.sh sets the number of walkers.")
    return f"After 900 steps, the walkers are {run.results['distance'][0]:.1f} from home."


EXERCISES = (
    mean_of_rolls,
    exchange_by_hand,
    salad_and_serving,
    collatz_farm,
    cold_hours,
    cooling_wax,
    safe_savings,
    placing,
    broken_circle,
    own_job,
)
