"""The last frame of a shown field, as one plain value and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from diel_ipy.executive.facts import Block, LaunchKey
from diel_ipy.executive.messages import Frame
from diel_ipy.records.frames import FieldFrame
from diel_ipy.serialise import Serialiser


def frame_row(frame: FieldFrame) -> dict[str, Any]:
    """A whole frame is stored assembled. Of a thinned one, which is all that a rank that was
    killed may leave, each block is stored.
    """
    return {
        "values": frame.assemble() if frame.whole else [part.values for part in frame.parts],
        "launch": tuple(frame.key[1:]),
        "final": frame.final,
        "step": frame.step,
        "numbers": frame.numbers,
        "history": {word: np.array(curve, float) for word, curve in frame.history.items()},
        "blocks": [
            {"rank": part.rank, "at": part.at, "shape": part.shape, "strides": part.strides}
            for part in frame.parts
        ],
    }


def frame_from(row: dict[str, Any], run: int, name: str) -> Frame:
    history = {word: list(map(tuple, curve.tolist())) for word, curve in row["history"].items()}
    step, blocks = row["step"], []
    numbers = {**row["numbers"], "step": step} if isinstance(step, float) else row["numbers"]
    for number, block in enumerate(row["blocks"]):
        at, shape = block["at"], block["shape"]
        place = tuple(slice(a, a + n) for a, n in zip(at, shape, strict=True))
        values = row["values"][number if isinstance(row["values"], list) else place]
        blocks.append(
            Block(
                rank=block["rank"],
                offer=0 if "step" in numbers else step,
                shape=shape,
                at=at,
                values=Serialiser().pack(np.ascontiguousarray(values)),
                strides=block["strides"],
                numbers=numbers,
                history=history,
            )
        )
    return Frame(LaunchKey(run, *row["launch"]), name, tuple(blocks), row["final"])
