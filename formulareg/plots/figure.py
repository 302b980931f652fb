"""A figure that shows once in a notebook. Importing this module loads matplotlib."""

from typing import NoReturn

import matplotlib.figure
import matplotlib.pyplot as plt


class Figure(matplotlib.figure.Figure):
    def _ipython_display_(self) -> NoReturn:
        """A cell shows its value, and then every open figure. So one that is shown is closed."""
        if "inline" in plt.get_backend():
            plt.close(self)
        raise NotImplementedError  # IPython then shows it as it does any figure.
