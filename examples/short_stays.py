"""An admission policy. Try: flowhelm slices simulate --policy examples/short_stays.py:ShortStays"""

from controller_apps.slicing.policy import Policy


class ShortStays(Policy):
    """Keeps the last fifth of the core's CPU for slices that will soon give it back."""

    def object_to(self, offer, substrate):
        left = substrate.free("core") - offer.footprint.get("core", 0)
        if left < 0.2 * substrate.capacity("core") and offer.demand.duration > 10:
            return "the core is nearly full, and takes only slices of up to 10 s"
        return None
