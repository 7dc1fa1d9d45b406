"""Nature's distribution of the target, fitted to unlabelled events with a labelled simulation.

The simulation is trusted for how an event of a given target and class looks, and not for how
common each is. Nothing here trains a network.
"""
