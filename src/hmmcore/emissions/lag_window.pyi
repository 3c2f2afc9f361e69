CASES: tuple[tuple[float, float], ...]
