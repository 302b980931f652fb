"""What every lesson shares: its data, and saving a plot."""

import sys

import matplotlib.pyplot as plt
import pandas as pd

import formulareg as fr

MEDIA = ["TV", "radio", "newspaper"]


def advertising():
    """The file named on the command line, or else the bundled data."""
    if len(sys.argv) < 2:
        print("Data: 200 simulated markets. For the real ones, pass the path of Advertising.csv.\n")
        return fr.load_dataset("advertising_simulated")
    # Copies of the file differ in letter case, and some start with a column of row numbers.
    names = {name.lower(): name for name in [*MEDIA, "sales"]}
    data = pd.read_csv(sys.argv[1]).rename(columns=lambda name: names.get(name.lower(), name))
    print(f"Data: {len(data)} markets from {sys.argv[1]}.\n")
    return data[list(names.values())]


def save(plot, name):
    """Write a figure, or that of some axes, to the current folder."""
    plot.figure.savefig(name)
    plt.close(plot.figure)
    print(f"Saved {name}")
