from .api import fit as fit
from .api import measure as measure
from .api import progress as progress
from .model import SeverityModel as SeverityModel
from .model import load as load
from .results import Severity as Severity
