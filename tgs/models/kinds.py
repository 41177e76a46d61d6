"""Every kind of Gaussian by name. A method is named after its moving kind."""

from tgs.models.arc import ArcGaussians
from tgs.models.gaussians import Gaussians
from tgs.models.seven import SevenDGaussians
from tgs.models.sharptime import SharpTimeGaussians
from tgs.models.static import StaticGaussians
from tgs.models.stg import SpacetimeGaussians
from tgs.models.tad import TadGaussians

KINDS: dict[str, type[Gaussians]] = {
    kind.name: kind
    for kind in (
        StaticGaussians,
        ArcGaussians,
        TadGaussians,
        SharpTimeGaussians,
        SevenDGaussians,
        SpacetimeGaussians,
    )
}
