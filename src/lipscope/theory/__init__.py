"""Random ReLU networks: ensembles, closed forms and predictions. Nothing here bounds a given network.

[D] is Dirksen, Finke, Geuchen, Stöger and Voigtlaender, "Near-optimal estimates for the l^p-Lipschitz constants of
deep random ReLU neural networks". [X] is Xia and Zhou, "The optimal condition number for ReLU function".
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
