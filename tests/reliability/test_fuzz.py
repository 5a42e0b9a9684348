"""The fuzzer's seeds, deterministic mutations of them, and its regression inputs."""

import random

import pytest

from harness.fuzz_targets import REGRESSIONS, SEEDS, run_target


@pytest.mark.parametrize("name", SEEDS)
def test_targets_raise_only_pyschedd_errors(name):
    seeds, random_generator = SEEDS[name], random.Random(0)
    for data in (*seeds, *REGRESSIONS.get(name, ())):
        run_target(name, data)
    for _ in range(100):
        prefix_seed, suffix_seed = random_generator.choices(seeds, k=2)
        run_target(
            name,
            prefix_seed[: random_generator.randrange(len(prefix_seed))]
            + suffix_seed[random_generator.randrange(len(suffix_seed)) :],
        )
