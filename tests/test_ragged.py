import numpy as np

from streamtok.ragged import places


def test_places_of_a_byte_at_every_length_and_density():
    rng = np.random.default_rng(0)
    for size in [*range(26), 1000]:
        for kinds in (1, 2, 50):
            values = rng.integers(0, kinds, size + 1, np.uint8)[1:]
            assert places(values, 0).tolist() == [at for at, value in enumerate(values) if value == 0]
