"""Arrays, conic programs, solvers and cvxpy's internals: nothing here is about WDRO."""
