"""The judge: checks each layer's output, given the inputs that the device itself had."""
