"""Container images, pulled and unpacked with no daemon, for the back ends that run on this machine."""

from innkeep.sandbox.images.puller import Puller
from innkeep.sandbox.images.unpacked import Image

__all__ = ["Image", "Puller"]
