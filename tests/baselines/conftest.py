from baselines.fixtures import *  # noqa: F403
from baselines.fixtures import IGNORED_TESTS

collect_ignore_glob = IGNORED_TESTS
