from .api import fit as fit
from .api import load as load
from .api import score as score
from .model import AnomalyModel as AnomalyModel
from .results import Anomaly as Anomaly
