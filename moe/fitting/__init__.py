"""The procedures that train and calibrate an estimator's networks."""
