"""
pumice.as_onnxruntime puts this folder on PYTHONPATH, so every Python that the program starts runs this file
first. That may be any Python, with or without Pumice, so the file imports nothing of Pumice's and keeps to
old syntax.
"""

import importlib.util
import os
import sys

_here = os.path.split(__file__)[0]
_this_module = sys.modules.pop(__name__)
sys.path[:] = [each for each in sys.path if each != _here]
try:
    # The one that this file hides. It comes first, since it may be what makes Pumice importable.
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _this_module)
    _pumice = importlib.util.find_spec("pumice")
    for _folder in (_pumice and _pumice.submodule_search_locations) or ():
        _stand_in = _folder + os.sep + "_stand_in"
        if os.access(_stand_in, os.F_OK):
            sys.path.insert(0, _stand_in)
            break
