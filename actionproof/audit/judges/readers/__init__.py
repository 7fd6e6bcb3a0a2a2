"""Load labelled samples from the simulator, from files of episodes and from tables."""

import random
from collections.abc import Callable, Iterable
from pathlib import Path

from actionproof.audit.judges.readers.episodes import is_episode_file, read_episode_samples
from actionproof.audit.judges.readers.simulator import simulate_samples
from actionproof.audit.judges.readers.tables import read_table_samples
from actionproof.audit.judges.samples import Labelled
from actionproof.audit.judges.spec import MAX_SAMPLES, CalibrationSpec
from actionproof.audit.judges.spec_fields import SIMULATOR_SOURCE
from actionproof.errors import InputError

type SampleLoader = Callable[[CalibrationSpec], Iterable[Labelled]]


def load_samples(spec: CalibrationSpec) -> list[Labelled]:
    """Load the samples of `spec.source`.

    Args:
        spec: The source and how to read it. If it has more than `spec.samples`, `spec.seed` draws that many.

    Raises:
        InputError: If the source cannot be read, or has over `MAX_SAMPLES` while `spec.samples` is None.
    """
    if spec.source == SIMULATOR_SOURCE:
        return simulate_samples(spec)
    path = Path(spec.source)
    read_samples = read_episode_samples if path.is_dir() or is_episode_file(path) else read_table_samples

    reservoir: list[Labelled] = []  # reservoir sampling, so that a large sweep need not fit in memory
    rng = random.Random(spec.seed)
    for index, labelled in enumerate(read_samples(path, spec)):
        if index < (spec.samples or MAX_SAMPLES):
            reservoir.append(labelled)
        elif not spec.samples:
            raise InputError(f"{path} holds over {MAX_SAMPLES:,} samples; say how many to draw with --samples")
        elif (reservoir_index := rng.randrange(index + 1)) < spec.samples:
            reservoir[reservoir_index] = labelled
    return reservoir


def load_calibration_samples(spec: CalibrationSpec, load: SampleLoader = load_samples) -> list[Labelled]:
    """Call `load` with `spec`, and check that an audit can use the samples.

    Raises:
        InputError: If one is not a `Labelled` with a boolean label, or both labels do not occur.
    """
    samples = list(load(spec))
    if not all(isinstance(labelled, Labelled) and labelled.label in (True, False) for labelled in samples):
        raise InputError("load must return Labelled(Sample(prompt, response), True or False) objects")
    if len({labelled.label for labelled in samples}) < 2:
        cause = f"all {len(samples):,} have the same label" if samples else "none has a label"
        raise InputError(f"an audit needs samples to flag and samples to pass, and in {spec.source} {cause}")
    return samples
