"""The error of a step of delivery."""

from cyclops.toolkit import CyclopsError


class DeliveryError(CyclopsError):
    """A step on the way to a pull request failed. The message never holds a token."""
