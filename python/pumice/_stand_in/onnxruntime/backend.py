from pumice.backend import *  # noqa: F403
from pumice.backend import run_model as run  # noqa: F401
