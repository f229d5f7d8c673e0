"""Runs TFLite, ONNX, TOSA and Arm NN models.

net = ferrule.load("model.tflite")
outputs = net.run([picture])
"""

from ferrule._core import version as __version__
from ferrule._errors import Error
from ferrule._files import delegate_path
from ferrule._frames import Crop
from ferrule._inspect import Comparison, Profile
from ferrule._network import Event, Network, Runner, TensorInfo, export_tosa, load
from ferrule._quantise import evaluate, quantise
from ferrule._stand_in import stand_in

__all__ = [
    "Comparison",
    "Crop",
    "Error",
    "Event",
    "Network",
    "Profile",
    "Runner",
    "TensorInfo",
    "__version__",
    "delegate_path",
    "evaluate",
    "export_tosa",
    "load",
    "quantise",
    "stand_in",
]
