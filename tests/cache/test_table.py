import numpy as np

from switch_models.cache.requests import Action, make_requests
from switch_models.cache.serving import NO_KEY
from switch_models.cache.slots import Shape
from switch_models.cache.table import Table


def serve(table, keys, action=Action.ENTER):
    return table.serve(make_requests(np.array(keys), action=action))


def test_a_polled_hit_saves_a_flow_and_a_removal_frees_its_slot():
    table = Table(Shape(1, 2), "lru")
    assert serve(table, [7], Action.PASS)["slot"].tolist() == [-1]
    assert serve(table, [7, 8])["victim"].tolist() == [NO_KEY, NO_KEY]
    serve(table, [7], Action.POLLED)
    assert serve(table, [9])["victim"].tolist() == [8]
    serve(table, [7, 404], Action.REMOVE)
    assert len(table) == 1
    assert serve(table, [8])["victim"].tolist() == [NO_KEY]
