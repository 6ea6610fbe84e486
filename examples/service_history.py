"""A flow classifier of your own: expect of a service what it has sent so far.

flowhelm elephants evaluate examples/traffic.pcap.gz --policy examples/service_history.py:by_service
"""

from switch_models.flows import features


def by_service(heads):
    """One score for each flow, from 0 to 1. From 0.5 up, it counts as an elephant."""
    return features.compute(heads)[:, features.COLUMNS["service_elephants"]] / 255
