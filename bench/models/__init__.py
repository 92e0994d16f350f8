"""The real folding models behind one interface, with random weights and a synthetic protein.

    model = models.load("boltz2", "cuda")
    features = model.features(384)
    with model.path("plain"):
        prediction = model.predict(features)

The weights are random, so the results are times and rounding errors, not structures.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from models.interface import Model

_CLASSES = {
    "openfold3": "openfold3_model:OpenFold3",
    "boltz2": "boltz_model:Boltz2",
    "protenix": "protenix_model:Protenix",
    "boltz1": "boltz_model:Boltz1",
    "protenix-v2": "protenix_model:ProtenixV2",
    "protenix-mini": "protenix_model:ProtenixMini",
}
NAMES = tuple(_CLASSES)
MAIN_NAMES = NAMES[:3]  # what each package's command line runs unless told otherwise


def load(name: str, device: str = "cpu", *, small: bool = False) -> "Model":
    """Builds the model, and imports only its own package.

    A `small` model has the real widths, but two blocks in each stack and a short prediction.
    """
    return pkgutil.resolve_name(f"models.{_CLASSES[name]}")(device, small)
