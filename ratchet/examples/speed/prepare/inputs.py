"""A fresh map for every seed, so that no answer can be remembered."""

import random

SIDE = 1_000_000
TOWNS, SHOPS, HOMES = 40, 6000, 6000


def make(seed):
    """Shops and homes as (x, y) in whole numbers: most in towns, and one in ten anywhere."""
    rng = random.Random(seed)
    towns = [(rng.randrange(SIDE), rng.randrange(SIDE)) for _ in range(TOWNS)]

    def place():
        if rng.random() < 0.1:
            return rng.randrange(SIDE), rng.randrange(SIDE)
        x, y = rng.choice(towns)
        return int(rng.gauss(x, SIDE / 50)) % SIDE, int(rng.gauss(y, SIDE / 50)) % SIDE

    return [place() for _ in range(SHOPS)], [place() for _ in range(HOMES)]
