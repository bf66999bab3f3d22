"""Works out from an input's declaration where it has a picture's or a sound's axes."""

from dataclasses import dataclass

import numpy as np

from pumice._command.native import Declared
from pumice._command.scaling import FLOATS

PICTURE_TYPES = (*FLOATS, "uint8", "int8", "uint16", "int16", "int32", "int64")
SOUND_TYPES = (*FLOATS, "int16")
PICTURE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Layout:
    order: str
    """A letter for each axis: N for the batch, C for channels, H and W for height and width, T for time."""
    sizes: dict[str, int]
    """Of the axes that are fixed."""

    def arrange(self, values: np.ndarray, order: str) -> np.ndarray:
        """`values` has the axes `order`, and no batch. Each place in a batch gets a copy."""
        batch = np.broadcast_to(values, (self.sizes.get("N", 1), *values.shape))
        # An axis that this layout lacks has one element, so summing over it only drops it.
        return np.einsum(f"N{order}->{self.order}", batch).copy()


def layout_with(order: str, target: Declared) -> Layout:
    axes = zip(order, target.shape or [], strict=False)
    sizes = {letter: axis for letter, axis in axes if isinstance(axis, int)}
    return Layout(order, sizes if "C" in order else sizes | {"C": 1})


def picture_layout(target: Declared) -> Layout | None:
    if target.type not in PICTURE_TYPES or 0 in (target.shape or []):
        return None
    if target.shape is None:
        return Layout("NCHW", {})
    orders = {4: ("NCHW", "NHWC"), 3: ("CHW", "HWC")}.get(len(target.shape), ())
    channels = {order: target.shape[order.index("C")] for order in orders}
    fixed = [order for order, axis in channels.items() if axis in PICTURE_CHANNELS]
    dynamic = [order for order, axis in channels.items() if not isinstance(axis, int)]
    named = [order for order in dynamic if "channel" in str(channels[order]).lower()]
    if found := fixed or named or (dynamic if len(target.shape) == 4 else []):
        return layout_with(found[0], target)
    is_grey_batch = len(target.shape) == 3 and all(isinstance(axis, int) for axis in target.shape[1:])
    return layout_with("NHW", target) if is_grey_batch else None


def sound_layout(target: Declared) -> Layout | None:
    """An input with two long axes takes features, such as a spectrogram, and not samples."""
    if target.type not in SOUND_TYPES or 0 in (target.shape or []):
        return None
    if target.shape is None:
        return Layout("NT", {"C": 1})
    for order in {1: ["T"], 2: ["NT", "TC"], 3: ["NCT", "NTC"]}.get(len(target.shape), []):
        axes = dict(zip(order, target.shape, strict=True))
        channels = axes.get("C", 1)
        if axes["T"] not in (1, 2) and (channels in (1, 2) or "channel" in str(channels).lower()):
            return layout_with(order, target)
    return None
