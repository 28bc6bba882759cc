"""Float models, in the forms that passes, calibration and emitters work on."""
