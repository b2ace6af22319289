"""scikit-learn estimators."""

from accel.estimators.autoencoder import Autoencoder
from accel.estimators.mlp import MLPClassifier, MLPRegressor
from accel.estimators.rbf import RBFClassifier, RBFRegressor
from accel.estimators.rprop import RpropClassifier, RpropRegressor
from accel.estimators.tabular import TabularClassifier, TabularRegressor

__all__ = [
    "Autoencoder",
    "MLPClassifier",
    "MLPRegressor",
    "RBFClassifier",
    "RBFRegressor",
    "RpropClassifier",
    "RpropRegressor",
    "TabularClassifier",
    "TabularRegressor",
]

# A pickle names a class by its module. This one is documented, and so will not move.
for _name in __all__:
    globals()[_name].__module__ = __name__
