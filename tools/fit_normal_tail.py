"""Print the coefficients of ``normal_tail`` in ``src/vector_math.pxd``.

With R(u) = pdf(u) / sf(u), the continued fraction R = u + 1 / (u + E) defines E(u), which falls
smoothly from sqrt(pi / 2) at zero to 2 / u. One rational function P / Q fits it on [0, inf).
"""

import mpmath as mp

DEGREE = 9  # of P; Q has one more
NODES = 300
ROUNDS = 8


def remainder(u: mp.mpf) -> mp.mpf:
    hazard = mp.npdf(u) / mp.ncdf(-u)
    return 1 / (hazard - u) - u


def main() -> None:
    mp.mp.dps = 120
    nodes = [4 * mp.tan(mp.pi * (k + 0.5) / (2 * NODES)) ** 2 for k in range(NODES)]
    values = [remainder(u) for u in nodes]
    denominators = [(1 + u / 4) ** (DEGREE + 1) for u in nodes]
    for _ in range(ROUNDS):
        # Minimise (P - E Q) / (E Q_previous), which tends to the relative error. Q is monic.
        rows, targets = [], []
        for u, value, previous in zip(nodes, values, denominators, strict=True):
            powers = [u**k / (value * previous) for k in range(DEGREE + 2)]
            rows.append(powers[:-1] + [-value * power for power in powers[:-1]])
            targets.append(value * powers[-1])
        solution = list(mp.qr_solve(mp.matrix(rows), mp.matrix(targets))[0])
        p, q = solution[DEGREE::-1], [1, *solution[:DEGREE:-1]]
        denominators = [mp.polyval(q, u) for u in nodes]
    errors = [
        abs(mp.polyval(p, u) / (denominator * value) - 1)
        for u, value, denominator in zip(nodes, values, denominators, strict=True)
    ]
    print("P, highest power first:", [float(c) for c in p])
    print("Q, highest power first:", [float(c) for c in q])
    print("largest relative error:", mp.nstr(max(errors), 3))


if __name__ == "__main__":
    main()
