"""Finds each home's nearest shop, by searching a grid of cells in growing rings."""

import math
from collections import defaultdict

CELLS_PER_SIDE = 10  # tune: 2..400


def nearest(shops, homes):
    """For each home, the index of a shop at the least distance. Points are (x, y), and none is negative."""
    width = max(max(point) for point in shops + homes) // CELLS_PER_SIDE + 1
    grid = defaultdict(list)
    for index, (x, y) in enumerate(shops):
        grid[x // width, y // width].append(index)
    return [search(home, shops, grid, width) for home in homes]


def search(home, shops, grid, width):
    best, least = None, math.inf
    for radius in range(CELLS_PER_SIDE):
        # The home may lie at the edge of its cell, so a ring can be this near to it.
        if least < (radius - 1) * width:
            break
        for cell in ring(home[0] // width, home[1] // width, radius):
            for index in grid.get(cell, ()):
                distance = math.dist(home, shops[index])
                if distance < least:
                    best, least = index, distance
    return best


def ring(column, row, radius):
    steps = range(-radius, radius + 1)
    return [(column + dx, row + dy) for dx in steps for dy in steps if max(abs(dx), abs(dy)) == radius]
