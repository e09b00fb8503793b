"""`report --log`: what a device's own log says of a model, beside the prediction."""
