"""A fuzzer of whole optimisation problems: python -m fuzz. See docs/fuzzing.md.

Each problem is drawn in tame units, where every number is near 1. wdro_cvx gets it in random units,
through its public names only. The referee gets it as drawn, as a plain cvxpy program.

To add a generator, add one module to ``fuzz/generators``. It is found by its file name, and holds:

    WEIGHT = 3  # its share of the seeds; those of the core add up to about 100

    def generate(rng, units):
        model = Model(rng, units, size=2)
        risk = random_risk(rng, piecewise.maximum(rng, size=2))
        model.minimize(lambda s: s.risk(risk) + 0.1 * cp.norm1(s.x))
        model.at_most(lambda s: cp.abs(s.x), 1)
        return model.case()

Draw every number from ``rng`` and every unit from ``units``. A case then depends on the generator's
name and the seed alone. Keep it tiny: 60 ms with the referee. The shared tools, largest first:

- ``model.Model`` writes a problem once for both sides, and draws its units, method and solver.
  ``recipes`` adds ordinary constraints and regularisers to one.
- A new risk measure or kind of constraint subclasses ``risks.Risk``. A new loss subclasses
  ``risks.Loss``, and gets ``expectation``, ``cvar`` and label flips for free.
- ``balls.Ball`` is a ball in tame units, and ``Ball.stated`` the same ball in random ones.
- A problem that fits none of these returns its own ``case.Case``. ``referee.solve_tightly`` turns a
  cvxpy program into a ``Truth``; a closed form is ``Truth(value)``.
"""
