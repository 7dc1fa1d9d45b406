"""Finding the regions in which a target depends on the features in different ways."""
