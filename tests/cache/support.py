import numpy as np

from switch_models.cache.policies import POLICIES
from switch_models.cache.requests import make_requests
from switch_models.cache.simulate import plan, play, simulate
from switch_models.cache.traces import Kind, Trace

ALL = list(POLICIES.built_in)
ONLINE = [name for name in ALL if name != "belady"]


def run_of(keys, size, ways=0, is_polled=False, kind=Kind.KEYS, **fields):
    trace = Trace("test", kind, make_requests(np.array(keys, np.int64), **fields), has_times="time" in fields)
    return plan(trace, [size], ways, is_polled)[0]


def outcomes_of(run, policy):
    return np.concatenate(list(play(run, policy)[1]))


def misses(policy, keys, size, **options):
    return simulate(run_of(keys, size, **options), policy).misses


def victims(policy, keys, size, **options):
    found = outcomes_of(run_of(keys, size, **options), policy)["victim"]
    return found[found >= 0].tolist()
