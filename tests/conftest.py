import gc
import os

import matplotlib
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a seed simplifies nothing
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
matplotlib.use("Agg")

# The test processes, one for each core, inherit these. More threads would only contend.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ.setdefault(name, "1")


def pytest_collection_finish():
    """Spare the garbage collector from walking every imported module, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
